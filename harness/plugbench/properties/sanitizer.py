"""Launches jobs under NVIDIA's compute-sanitizer, in processes of their own."""

import contextlib
import functools
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from plugbench.core import progress
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Job
from plugbench.device import locks
from plugbench.execute.workers import ProcessWorker, Worker
from plugbench.properties import library_kernels, sanitizer_child, sanitizer_report
from plugbench.properties.sanitizer_report import Hazard
from plugbench.properties.specimen import Seen, Specimen
from plugbench.storage import git
from plugbench.verify.verifier import NEEDS_GPU

Kernels = frozenset[str] | None
"""The mangled names of those that a job launches, if they are known."""

_START_SECONDS = 30
_ENOUGH_CASES, _SMALL_ELEMENTS = 64, 1 << 16
_HARNESS_KERNELS = "kns=kernelENS_4Task"
_OPTIONS = {
    "racecheck": ["--print-limit", "0"],
    "synccheck": [],
    "memcheck": ["--padding", "1024", "--report-api-errors", "no"],
}
_COMPLAINT = re.compile(
    r"={9} (?=Error|Warning|Fatal|Internal|Unable|Incompat|Device not)(?:Error: )?(.*)"
)
_OF_THE_OP = re.compile("Race reported|hazard|process didn't terminate|application returned")


class _Run(NamedTuple):
    outputs: list[str]
    """Of each job that began."""
    ending: str
    """Why a job that did not end did not."""
    failure: str | None
    """A failure of the tool itself, after which its silence about any job means nothing."""


def program() -> str | None:
    roots = (os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH"))
    folders = [f"{root}/bin" for root in (*roots, "/usr/local/cuda") if root]
    return shutil.which("compute-sanitizer", path=os.pathsep.join([*os.get_exec_path(), *folders]))


def require(worker: Worker) -> ProcessWorker:
    if not worker.device.is_gpu:
        raise CannotRun(NEEDS_GPU)
    if not isinstance(worker := worker.understudy or worker, ProcessWorker):
        raise CannotRun("it needs a worker; name the op as file.py:function")
    if not program():
        raise CannotRun("compute-sanitizer is not on PATH; it comes with the CUDA toolkit")
    return worker


def survey(specimens: Sequence[Specimen]) -> Mapping[Specimen, Seen | CannotRun]:
    """Of a few of them, all at once, since the sanitizer takes seconds to start."""
    worker = require(specimens[0].worker)
    try:
        chosen = _chosen(specimens, worker.call(library_kernels.of_triton))
    except Fault as fault:
        raise CannotRun(fault.finding.symptom) from None
    jobs = [one.job() for one in chosen]
    with progress.step(f"sanitizer, on {len(jobs)} of the cases at once"):
        each = races(jobs, worker, [one.outcome.kernels for one in chosen])
    return {
        one: own if isinstance(own, CannotRun) else Seen(own)
        for one, own in zip(chosen, each, strict=True)
    }


def _chosen(specimens: Sequence[Specimen], of_triton: set[str]) -> list[Specimen]:
    """The smallest case of each kernel first, and then other small ones."""
    firsts, others, seen, has_own = [], [], set[object](), False
    for one in sorted(specimens, key=lambda one: (one.is_edge, one.elements)):
        names = one.outcome.kernels
        own_names = {""} if names is None else library_kernels.own(names) - of_triton
        own = {(one.kernel, name) for name in own_names}
        has_own |= bool(own)
        if own - seen and (not one.is_edge or one.elements <= 8 * _SMALL_ELEMENTS):
            firsts.append(one)
            seen |= own
        elif own and one.elements <= _SMALL_ELEMENTS:
            others.append(one)
    if has_own and not firsts:
        raise CannotRun("its own kernels ran only at large edges; give a small shape that has them")
    if not firsts:
        raise CannotRun("it launches no kernel, or only libraries' and Triton's")
    return firsts + others[: max(_ENOUGH_CASES - len(firsts), 0)]


def races(
    jobs: Sequence[Job], worker: Worker, kernels: Sequence[Kernels] = ()
) -> list[list[Finding] | CannotRun]:
    """For each job, what racecheck and synccheck find in the op's own kernels."""
    tools = ("racecheck", "synccheck")
    with locks.turn(worker.device), ThreadPoolExecutor(len(tools)) as threads:
        runs = list(threads.map(functools.partial(_under, jobs, require(worker)), tools))
    results: list[list[Finding] | CannotRun] = []
    for number, names in zip_longest(range(len(jobs)), kernels):
        outputs = ["".join(run.outputs[number : number + 1]) for run in runs]
        found = [
            Finding(kind="race", symptom=f"compute-sanitizer's {tool}: {own}", check="sanitizer")
            for tool, output in zip(tools, outputs, strict=True)
            if (own := _first_own(output, names))
        ]
        endings = [run.failure for run in runs if run.failure] + [
            r.ending for r, o in zip(runs, outputs, strict=True) if sanitizer_child.END not in o
        ]
        results.append(CannotRun(endings[0]) if endings and not found else found)
    return results


def _first_own(output: str, kernels: Kernels) -> str | None:
    """With line numbers, racecheck names an inlined function, which may well be one of CUB's."""
    own = sorted(map(library_kernels.demangled, library_kernels.own(kernels or ())))
    are_all_own = bool(kernels) and len(own) == len(kernels or ())
    names = set(map(library_kernels.bare, own))
    for hazard in sanitizer_report.hazards(output, kernels or ()):
        is_own_kernel = library_kernels.bare(hazard.place.kernel) in names
        is_inlined = bool(hazard.place.line and own) and not is_own_kernel
        if not (hazard.is_of_triton or (hazard.is_of_library and not (is_inlined and are_all_own))):
            called = f" That is called by {' or '.join(f'`{name}`' for name in own[:3])}."
            return hazard.text + called if is_inlined else hazard.text
    return None


def illegal_access(job: Job, worker: Worker, kernels: Kernels = None) -> Hazard | None:
    """The first that memcheck sees; None also where it cannot run."""
    with contextlib.suppress(CannotRun), locks.turn(worker.device):
        output = "".join(_under([job], require(worker), "memcheck").outputs)
        return next(sanitizer_report.hazards(output, kernels or ()), None)
    return None


def located(finding: Finding, report: Hazard | None) -> Finding:
    told = f" compute-sanitizer's memcheck: {report.text}" if report else ""
    return replace(finding, symptom=finding.symptom + told)


def _under(jobs: Sequence[Job], worker: ProcessWorker, tool: str) -> _Run:
    seconds = _START_SECONDS + worker.settings.timeout_seconds
    command = [str(program()), "--tool", tool, _exclusion(), _HARNESS_KERNELS]
    with tempfile.TemporaryFile() as orders, tempfile.TemporaryFile() as log:
        pickle.dump((Path.cwd(), worker.device, worker.settings, worker.load, jobs), orders)
        orders.seek(0)
        process = subprocess.Popen(
            [*command, *_OPTIONS[tool], sys.executable, "-m", sanitizer_child.__name__],
            env=git.clean_environment(),
            stdin=orders,
            stdout=log,
            stderr=subprocess.STDOUT,
            cwd="/",  # `-m` would import from the user's folder
            start_new_session=True,
        )
        try:
            process.wait(seconds)
            ending = None
        except subprocess.TimeoutExpired:
            ending = f"it takes over {seconds:g} s under {tool}; give a smaller shape"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = log.read().decode(errors="replace")
    said = [one for one in _COMPLAINT.findall(output) if not _OF_THE_OP.search(one)]
    if process.returncode and not ending and output.count(sanitizer_child.END) == len(jobs):
        said.append(f"it ended with status {process.returncode}")
    failure = f"compute-sanitizer's {tool} failed: {said[0].strip(' .')}" if said else None
    return _Run(output.split(sanitizer_child.BEGIN)[1:], ending or _ending(tool, output), failure)


def _exclusion() -> str:
    """CUDA 12.1 and 12.2 have the option under an earlier name."""
    usage = subprocess.run([str(program()), "--help"], capture_output=True, check=False).stdout
    is_old = b"--kernel-regex-exclude" in usage and b"--kernel-name-exclude" not in usage
    return "--kernel-regex-exclude" if is_old else "--kernel-name-exclude"


def _ending(tool: str, output: str) -> str:
    """In the words of the watched process, or else of the tool, which may refuse to start."""
    said = re.search(rf"{re.escape(sanitizer_child.FAILED)} (.*)", output)
    said = said or re.search(r"(Target application.*|\A[^=[\s].*)", output)
    return f"it does not run under {tool}" + (f": {said[1].strip(' .')}" if said else "")
