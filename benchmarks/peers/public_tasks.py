"""`plugbench check --task` on the examples of three public projects, whose solutions are right.

TASKS names a folder with checkouts of KernelBench, SOL-ExecBench and flashinfer-bench. JOBS checks
run at once, ONLY is a pattern for their names, and OUT a folder for their reports. Since they share
a GPU, the checks that need all of it are skipped.

An example's solution is its own if that is PyTorch or Triton, and otherwise `torch.compile`.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from common import Figure, at_most
from plugbench.core.errors import UsageError
from plugbench.device.discovery import DeviceInfo

_SKIPPED = "leaks,large,sanitizer,timing"
_PROBLEMS = {"level1": 13, "level2": 13, "level3": 4}
_PROBLEM_MIB = 32
"""Most problems have tensors of a GiB or more, and so run at smaller sizes."""
_MOST_SECONDS = 330
_COMPILED_MODEL = "\n\nclass ModelNew(Model):\n    forward = torch.compile(Model.forward)\n"
_COMPILED_RUN = "\n\nimport torch\n\nrun = torch.compile(run)\n"


class Check(NamedTuple):
    name: str
    task: Path
    solution: str
    """Its source."""
    entry: str
    options: tuple[str, ...] = ()


def _root() -> Path:
    if not (folder := os.environ.get("TASKS")):
        raise UsageError("Set TASKS to a folder with checkouts of the three projects.")
    return Path(folder).absolute()


def _definitions() -> Iterator[Check]:
    """With its own solution, if that needs only PyTorch and Triton; or else `torch.compile`."""
    sol, flashinfer = _root() / "SOL-ExecBench", _root() / "flashinfer-bench"
    found = [*sol.glob("examples/*/*/definition.json")]
    found += flashinfer.glob("examples/**/definitions/*.json")
    known = {path.parent.name for path in found}
    found += (
        p for p in sol.glob("tests/*/samples/*/definition.json") if p.parent.name not in known
    )
    for path in sorted(found):
        name = "-".join(path.parts[-3:-1]) if path.stem == "definition" else path.stem
        own = [json.loads(one.read_text()) for one in path.parent.glob("solution*.json")]
        if own and {*own[0]["spec"]["languages"]} <= {"pytorch", "triton"}:
            file, entry = own[0]["spec"]["entry_point"].split("::")
            inline = next(one.get("content") for one in own[0]["sources"] if one["path"] == file)
            yield Check(name, path, inline or (path.parent / file).read_text(), entry)
        else:
            source = json.loads(path.read_text())["reference"] + _COMPILED_RUN
            yield Check(f"{name}, compiled", path, source, "run")


def _problems() -> Iterator[Check]:
    for level, count in _PROBLEMS.items():
        every = sorted((_root() / "KernelBench" / "KernelBench" / level).glob("*.py"))
        for path in random.Random(0).sample(every, count):
            source, options = path.read_text() + _COMPILED_MODEL, ("--max-mib", str(_PROBLEM_MIB))
            yield Check(f"{level}-{path.stem}", path, source, "ModelNew", options)


def _run(device: str, check: Check) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "solution.py").write_text(check.solution)
        words = [f"{file}:{check.entry}", "--task", str(check.task), *check.options]
        words += ["--skip", _SKIPPED, "--device", device, "--json"]
        try:
            done = subprocess.run(
                [sys.executable, "-m", "plugbench", "check", *words],
                capture_output=True,
                text=True,
                timeout=_MOST_SECONDS,
            )
            report = json.loads(done.stdout or "null") or {"error": done.stderr[-3000:]}
        except subprocess.TimeoutExpired:
            report = {"error": f"It was stopped after {_MOST_SECONDS} s."}
    if out := os.environ.get("OUT"):
        (Path(out) / f"{check.name}.json").write_text(json.dumps(report))
    return report


def _verdict(report: dict[str, Any]) -> str:
    gaps = report.get("incomplete", ())
    if report.get("status") == "incomplete" and all("so it ran with" in gap for gap in gaps):
        return "passed at smaller sizes"
    kinds = dict.fromkeys(finding["kind"] for finding in report.get("findings", ()))
    return " ".join([report.get("status", "error"), *kinds])


def _figures(what: str, checks: list[Check], info: DeviceInfo) -> Iterator[Figure]:
    checks = [check for check in checks if re.search(os.environ.get("ONLY", ""), check.name)]
    run = partial(_run, str(info.ordinal) if info.is_gpu else "cpu")
    with ThreadPoolExecutor(int(os.environ.get("JOBS", "1"))) as pool:
        reports = list(pool.map(run, checks))
    for check, report in zip(checks, reports, strict=True):
        ran = sum(case["verdict"] != "skipped" for case in report.get("cases", ()))
        yield Figure(name=check.name, value=ran, unit="cases", detail=_verdict(report))
    counts = Counter(map(_verdict, reports))
    accused = sum(count for verdict, count in counts.items() if verdict.startswith("faulty"))
    told = "; ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    yield at_most(0, f"{what} accused, of {len(checks)}", accused, "", told)


def measure(info: DeviceInfo) -> Iterator[Figure]:
    return _figures("definitions", list(_definitions()), info)


def problems(info: DeviceInfo) -> Iterator[Figure]:
    return _figures("problems", list(_problems()), info)
