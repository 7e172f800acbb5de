"""What is said when a part of TensorRT is missing or broken."""

import json
import sys
from types import SimpleNamespace

import pytest

from commands import plugbench
from plugbench.core.errors import CannotRun
from plugbench.device import abi
from plugbench.trt import adapter, loading
from scripted import run_variant


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("raise ModuleNotFoundError(name='tensorrt')", "not installed. `pip install"),
        ("import tensorrt_libs_that_are_missing", "does not load: No module named 'tensorrt_libs"),
        ("import ctypes; ctypes.CDLL('libnvinfer.so.0')", "libnvinfer.so.0: .*LD_LIBRARY_PATH"),
        ("", "tensorrt.py is not TensorRT 8.5 or later"),
    ],
)
def test_an_import_that_fails_names_the_cause_and_the_fix(tmp_path, monkeypatch, source, words):
    (tmp_path / "tensorrt.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorrt", None)  # so that it is put back
    monkeypatch.delitem(sys.modules, "tensorrt")
    with pytest.raises(CannotRun, match=words):
        loading.import_bindings()


def test_a_library_with_no_adapter_says_how_to_get_one():
    with pytest.raises(CannotRun, match=r"without TensorRT's headers. Set TENSORRT_ROOT"):
        adapter.require_headers(SimpleNamespace())


def test_an_engine_case_on_cpu_is_skipped_and_no_pass(cpu):
    outcome = run_variant(cpu, "corrected", "fp16", "1x1x4096", "engine.weak")
    assert (outcome.verdict, outcome.reason) == ("skipped", "Only a GPU runs a TensorRT engine.")
    done = plugbench("run", r"/engine\.strong/")
    assert done.returncode == 1
    assert "Skipped (126): Only a GPU" in done.stdout
    assert "variant  " not in done.stdout


def test_doctor_tries_the_adapter_or_says_how_to_get_it():
    items = {item["name"]: item for item in json.loads(plugbench("doctor", "--json").stdout)}
    version = adapter.headers(abi.library("cpu"))
    assert items["C++ plugin"]["found"] == bool(version)
    assert (version or "Set TENSORRT_ROOT") in items["C++ plugin"]["detail"]
    assert not items["TensorRT engine"]["found"]
