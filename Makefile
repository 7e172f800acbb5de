# make bench                      set up, then `asv run`; ARGS="-b tuned" goes to asv
# make test                       set up, then the tests; ARGS="-k asv" goes to pytest
# make bench PYTHON=/path/python  use that environment, and keep its tensorrt and torch
# make bench TENSORRT=10.3        choose the TensorRT of the environment made here
# make bench TENSORRT_ROOT=/path  build the C++ plugin with the headers there

ifdef PYTHON
python := "$(if $(filter ~/%,$(PYTHON)),$(HOME)$(PYTHON:~%=%),$(PYTHON))"
existing := --existing
else
python := .venv/bin/python
environment := .venv/bin/pip
models := --extra onnx
endif
install := $(python) scripts/bootstrap.py $(existing) $(models) --tensorrt "$(TENSORRT)"

.PHONY: bench test lint targets

bench: $(environment)
	@$(install)
	$(python) -m asv run $(ARGS)

test: $(environment)
	@$(install) --extra test
	$(python) -m pytest --numprocesses auto --dist worksteal $(ARGS)

lint: $(environment)
	@$(install) --extra test --extra lint
	$(python) -m ruff check .
	$(python) -m ruff format --check .
	$(python) -m mypy
	$(python) -c "from clang_format import clang_format; clang_format()" --dry-run --Werror \
		$$(find plugin_src benchmarks examples tests -regex '.*\.\(cpp\|cu\|cuh\|h\)')

# The figures of docs/performance.md. Its parts need a GPU, TensorRT, nsys and Chromium.
targets: $(environment)
	@$(install) --extra peers
	$(python) benchmarks/peers/targets.py $(ARGS)

# On a Jetson, TensorRT is among the system's packages.
.venv/bin/pip:
	python3 -m venv $(if $(wildcard /etc/nv_tegra_release),--system-site-packages) .venv
