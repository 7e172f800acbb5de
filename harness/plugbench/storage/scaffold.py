"""The files that `plugbench init` writes."""

import contextlib
import json
import os
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.storage import new_files
from plugbench.storage.checkout import CHECKS_FOLDER, check_files

_BENCHMARKS = '''\
"""An asv class for each file in checks/."""

from plugbench.asv_glue import benchmark

globals().update(benchmark.classes_of_checks(__file__))
'''

_CHECK = """\
# One check. Paths are relative to this file, and its name starts the ids of its cases.
# `plugbench check` runs it, and so does `pytest`.
op = "example.py:double"
reference = "example.py:reference"
inputs = ["x:fp16,fp32:RxC"]

# For a TensorRT plugin, drop `op` and `device`, and give:
# library = "../build/libmine.so"
# build = "make -C .."    # for `plugbench compare --revisions`; it runs in this folder
# plugin = "Name"
# fields = { scale = 2 }
device = "cpu"
"""

_OP = '''\
"""An op and its reference, to be replaced with your own."""


def double(inputs, outputs, stream):
    outputs[0][...] = inputs[0] + inputs[0]


def reference(x):
    return 2 * x
'''

_WORKFLOW = """\
# Fails a pull request that makes a check's op faulty or slower.
name: plugbench
on: pull_request
permissions:
  contents: read
jobs:
  compare:
    # This line is no guard, since a fork can edit it. The guard is ../refuse-forks.sh.
    if: github.event.pull_request.head.repo.full_name == github.repository
    # A runner with a GPU, with plugbench on its PATH, and with all that your build needs.
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          submodules: recursive
          persist-credentials: false
      - name: Compare the merged code with its base
        working-directory: {folder}
        run: plugbench compare --revisions HEAD^1 HEAD --markdown >>"$GITHUB_STEP_SUMMARY"
"""

HOOK_SETUP = """\
A fork can edit any workflow, so only the runner can keep a fork's code off your machine. There:
    sudo install -m 755 refuse-forks.sh /opt/refuse-forks.sh
    echo ACTIONS_RUNNER_HOOK_JOB_STARTED=/opt/refuse-forks.sh >>RUNNER_FOLDER/.env
Then restart the runner."""

_HOOK = """\
#!/bin/bash
# A self-hosted runner's hook for the start of a job. It does nothing until it is installed.
{setup}

# With -I, Python imports nothing from the working folder. Any error refuses the job.
python3 -I - <<'PYTHON' && exit 0
import json, os, sys

name = os.environ["GITHUB_EVENT_NAME"]
# These run only what someone with write access has pushed or queued.
if name in ("push", "schedule", "workflow_dispatch", "release", "merge_group"):
    sys.exit(0)
with open(os.environ["GITHUB_EVENT_PATH"], encoding="utf-8") as file:
    event = json.load(file)
if name.startswith("pull_request"):
    origin = event["pull_request"]["head"]["repo"]
elif name == "workflow_run":
    origin = event["workflow_run"]["head_repository"]
else:
    sys.exit("The event " + name + " does not say whose code it runs.")
if not origin or origin["full_name"] != os.environ["GITHUB_REPOSITORY"]:
    sys.exit("The code is from a fork. Review it, and push it to a branch of this repository.")
PYTHON

echo "::error::This runner takes only jobs whose code is from the repository itself."
# After a failed hook the runner still runs steps with `if: always()`. So end this job's process.
if [ "$(cat "/proc/$PPID/comm")" = Runner.Worker ]; then
  kill -KILL "$PPID"
fi
exit 1
"""

_OF_TUTORIAL = ("pass_through.cpp", "make_models.py", "no_gpu/cuda_runtime_api.h")
_IGNORED = (".asv/", "__pycache__/", "/profiles/", "/site/", "*.nsys-rep")


def _files(folder: Path, *, with_workflow: bool) -> dict[str, str]:
    configuration = {
        "version": 1,
        "project": folder.name,
        "repo": _way_to_repository(folder),
        "branches": ["HEAD"],
        "environment_type": "existing",
        "plugins": [".plugbench.asv_glue.plugin"],  # with the dot, asv imports it by name
        "benchmark_dir": "benchmarks",
        "results_dir": "results",
        "env_dir": ".asv/env",
        "html_dir": ".asv/html",
    }
    files = {
        "asv.conf.json": json.dumps(configuration, indent=4) + "\n",
        "benchmarks/__init__.py": "",
        "benchmarks/bench_checks.py": _BENCHMARKS,
    }
    if not check_files(folder):
        files |= {f"{CHECKS_FOLDER}/example.toml": _CHECK, f"{CHECKS_FOLDER}/example.py": _OP}
    if with_workflow:
        top = _way_to_repository(folder)
        within = json.dumps(os.path.relpath(folder, folder / top), ensure_ascii=False)
        name = os.path.normpath(f"{top}/.github/workflows/plugbench.yml")
        files[name] = _WORKFLOW.format(folder=within)
        setup = textwrap.indent(HOOK_SETUP, "# ")
        files[os.path.normpath(f"{top}/.github/refuse-forks.sh")] = _HOOK.format(setup=setup)
    return files


def _way_to_repository(folder: Path) -> str:
    root = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
    return os.path.relpath(root, folder)


def write(folder: Path, *, with_workflow: bool = False) -> list[str]:
    """Gives the names of the files that it wrote or added to. It replaces none."""
    folder = folder.resolve()
    with _writing_in(folder):
        written = _write_new(folder, _files(folder, with_workflow=with_workflow))
        return [*written, ".gitignore"] if _ignore(folder / ".gitignore") else written


def write_tutorial(folder: Path) -> list[str]:
    source = Path(__file__).parents[1] / "tutorial"
    with _writing_in(folder):
        return _write_new(folder, {name: (source / name).read_text() for name in _OF_TUTORIAL})


@contextlib.contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write in {folder}: {error}. Give another folder.") from error


def _write_new(folder: Path, files: Mapping[str, str]) -> list[str]:
    there = [name for name in files if os.path.lexists(folder / name)]
    for name in there:
        if files[name] and (folder / name).read_bytes() != files[name].encode():
            raise UsageError(
                f"{folder / name} is there already, and differs; nothing was written. Give "
                "another folder of your repository, as in `plugbench init bench`."
            )
    written = [name for name in files if name not in there]
    new_files.add((folder / name, files[name].encode()) for name in written)
    return written


def _ignore(path: Path) -> bool:
    known = path.read_bytes() if path.exists() else b""
    missing = [line for line in _IGNORED if line.encode() not in known.splitlines()]
    if missing:
        with path.open("a") as file:
            start = "" if known[-1:] in (b"", b"\n") else "\n"
            file.write(start + "\n".join(missing) + "\n")
    return bool(missing)
