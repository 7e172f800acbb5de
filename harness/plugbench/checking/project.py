"""A user's own repository, whose checks take the place of the suite's families."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from plugbench import dtypes
from plugbench.case import Case
from plugbench.checking import asking, files, shapes, suspects, sweep
from plugbench.checking.examining import Examiner, skipped, stopped
from plugbench.checking.preparing import Found, Variation
from plugbench.checking.request import Host, Request
from plugbench.checking.sandboxes import InWorker
from plugbench.checking.sweep import Point
from plugbench.checkout import CHECKS_FOLDER, project_containing
from plugbench.errors import CannotRun, ReferenceFailed, UsageError
from plugbench.families import catalog
from plugbench.families.base import Family, Prediction
from plugbench.plan import Plan
from plugbench.result import Outcome
from plugbench.runner import Runner


def activate(folder: Path) -> Path | None:
    """If the folder is in such a repository, the catalog offers its checks. Gives its root."""
    root = project_containing(folder)
    if root:
        catalog.offer(_families(root))
    return root


@functools.cache
def _families(root: Path) -> list[Family]:
    return [_Check(path).family() for path in sorted((root / CHECKS_FOLDER).glob("*.toml"))]


class _Check:
    """Its cases are those that `check` would time, in the linear format."""

    def __init__(self, path: Path) -> None:
        self._name = re.sub(r"\W", "_", path.stem)
        if self._name in catalog.all_families():
            raise UsageError(f"{path} has the name of one of plugbench's families. Rename it.")
        arguments = files.arguments(files.read(path))
        self._device = str(arguments.pop("device", "")).strip().lower()
        host, self._stated = arguments.pop("host", None), set(arguments)
        try:
            # The library need not be built yet for its cases to be listed.
            self._request = asking.request_of(**arguments, must_exist=False)
            points = [
                p for p in sweep.points(self._request) if p.edge in (None, sweep.PAST_THREADS)
            ]
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
        self._points = {_labels(point): point for point in points}
        self._hosts: Sequence[Host] = ["callable"]
        if self._request.target.host != "callable":
            self._hosts = [host] if host else ["plugin", "engine"]
        self._examiners: dict[tuple[Runner, str], Examiner | str] = {}

    def family(self) -> Family:
        return Family(
            name=self._name,
            variants={re.sub(r"[^\w.-]", "_", self._request.target.name): "corrected"},
            hosts=tuple(self._hosts),
            grid=tuple((replace(dtypes.INT8, name=dtype), shape) for dtype, shape in self._points),
            plan=_no_plan,
            predict=lambda _, plan: Prediction(bytes_correct=plan.bytes_written()),
            reported=".",
            run=self._run,
        )

    def _run(self, case: Case, runner: Runner) -> Outcome:
        variation = Variation(point=self._points[case.dtype, case.shape])
        examiner = sweep.why_left_out(self._request, variation.point) or self._examiner(
            runner, case.host
        )
        if isinstance(examiner, str):
            return skipped(variation, examiner).outcome
        try:
            if case.host != "callable":
                variation = self._as_asked(examiner, variation)
        except Found as found:
            return stopped(variation, found.finding).outcome
        except CannotRun as error:
            return skipped(variation, f"{error}.").outcome
        try:
            outcome = suspects.explained([examiner.examine(variation, {}, name=case.id)])[0].outcome
        except ReferenceFailed as error:
            if not variation.point.edge:
                raise
            return skipped(variation, str(error)).outcome
        return replace(outcome, reason="It has findings.") if outcome.findings else outcome

    def _examiner(self, runner: Runner, host: str) -> Examiner | str:
        """Or the reason why there is none."""
        if (runner, host) not in self._examiners:
            try:
                self._examiners[runner, host] = self._open(runner, host)
            except UsageError as error:
                self._examiners[runner, host] = str(error)
        return self._examiners[runner, host]

    def _open(self, runner: Runner, host: str) -> Examiner:
        on_gpu = runner.device.is_gpu
        if self._device and on_gpu == (self._device == "cpu"):
            raise UsageError(f"Its file asks for {'cpu' if on_gpu else 'a GPU'}.")
        if host == "engine" and not on_gpu:
            raise UsageError("Only a GPU runs a TensorRT engine.")
        target = asking.target_of(self._request.target.op, host)
        request: Request = replace(self._request, target=target, on_gpu=on_gpu)
        # What the file leaves unsaid is the command's.
        if "seed" not in self._stated:
            request = replace(request, seed=runner.settings.seed)
        if "timeout" not in self._stated:
            request = replace(request, timeout_seconds=runner.settings.timeout_seconds)
        sandbox = InWorker(target, runner, request.timeout_seconds)
        sandbox.renew()  # two builds of one library, or two files' neighbours, must not meet
        sandbox.load()
        return Examiner(request, sandbox)

    def _as_asked(self, examiner: Examiner, variation: Variation) -> Variation:
        accepted = examiner.preparer.survey(variation.point, self._request.only).accepted
        asked = variation.kind
        for forms in accepted:
            if self._request.only or forms[: len(asked)] == asked:
                return replace(variation, forms=forms)
        raise CannotRun("The plugin does not accept these types in the linear format")


def _labels(point: Point) -> tuple[str, str]:
    def joined(names: Sequence[str]) -> str:
        return "+".join(names if len(set(names)) > 1 else names[:1])

    return joined([d.name for d in point.dtypes]), joined(list(map(shapes.text_of, point.shapes)))


def _no_plan(*_: object) -> Plan:
    raise CannotRun("A check has no plan until its reference has run.")
