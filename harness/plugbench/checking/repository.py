"""A user's own repository, whose checks take the place of plugbench's families."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.cases.generator import InputGenerator
from plugbench.cases.point import Point
from plugbench.checking import arguments, runner, status, stored, suspects
from plugbench.checking.examiner import Examiner
from plugbench.checking.trials import SweepTrials
from plugbench.core import functions
from plugbench.core.case import Case
from plugbench.core.errors import CannotRun, MachineLimit, ReferenceFailed, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.core.ops import Function, Op, Plugin, name_of
from plugbench.core.result import Outcome, Result
from plugbench.device.discovery import DeviceInfo
from plugbench.execute import judging
from plugbench.execute.sidecar import Sidecar
from plugbench.execute.suite import Suite
from plugbench.properties.case_result import CheckResult
from plugbench.spec import check_file, shapes
from plugbench.spec.options import SELF
from plugbench.storage import checkout, paths, provenance, recognition
from plugbench.suite import catalog
from plugbench.suite.families import Families
from plugbench.trt import fields

_NO_REFERENCE = (
    'No reference judged its values. Give its file `reference = "FILE.py:FUNCTION"`, or '
    '`reference = "self"` to hold it only against its own fp32'
)


def suite_at(folder: Path) -> Suite:
    if not (root := checkout.repository_containing(folder)):
        return Families()
    return Repository.at(root)


def suite_of(checks: Mapping[str, Mapping[str, Any]], folder: Path) -> Suite:
    """Of the checks that these settings of files describe; or with none, the folder's suite."""
    return Repository(itertools.starmap(_named, checks.items())) if checks else suite_at(folder)


def _named(name: str, settings: Mapping[str, Any]) -> "_CheckFile":
    op = arguments.op_of(settings.get("op"), settings)  # says if it is missing
    host = settings.get("host") or ("plugin" if isinstance(op, Plugin) else None)
    check = _CheckFile(Path(name), {**settings, "host": host})
    check.lone_op = op
    return check


class Repository(Suite):
    @classmethod
    def at(cls, root: Path) -> "Repository":
        folder = root / checkout.CHECKS_FOLDER
        return cls(_CheckFile.read(path, folder) for path in checkout.check_files(root))

    def __init__(self, checks: Iterable["_CheckFile"]) -> None:
        super().__init__()
        self._checks: dict[str, _CheckFile] = {}
        for check in checks:
            path = check.path
            if (other := self._checks.setdefault(check.name, check)) is not check:
                raise UsageError(
                    f"{os.path.relpath(other.path, path.parent)} and {path.name} in {path.parent} "
                    f"would both be stored as {check.name}. Rename one of them."
                )
            self.code_files.update(check.code_files())
            self.files_used.update(check.array_files())

    def cases(self) -> list[Case]:
        return [case for check in self._checks.values() for case in check.points]

    def run(
        self, cases: Sequence[Case], device: DeviceInfo, settings: Settings
    ) -> Generator[Result, None, None]:
        environment = provenance.environment(device, self.code_files)
        settings = replace(settings, times_kernels=not settings.quick)
        # Each check has a worker of its own: two builds of one library must not meet.
        for (name, host), group in itertools.groupby(cases, lambda c: (c.family, c.host)):
            check = self._checks[name]
            if check.lone_op:
                environment = provenance.environment(device, op=check.lone_op)
            with contextlib.ExitStack() as life:
                examiner: Examiner | Outcome
                try:
                    examiner = check.open(host, device, settings, life, self.files_used)
                except (CannotRun, UsageError) as error:
                    examiner = _not_run(error)
                except Fault as fault:
                    found = (fault.finding,)
                    examiner = Outcome(verdict="faulty", as_predicted=False, findings=found)
                for case in group:
                    outcome = (
                        examiner if isinstance(examiner, Outcome) else check.run(case, examiner)
                    )
                    yield Result(case=case, outcome=outcome, environment=environment)


def _not_run(error: CannotRun | UsageError) -> Outcome:
    """What this machine cannot run is passed over. A check that is itself at fault is broken."""
    outcome = judging.skipped(f"{str(error).rstrip('.')}.")
    return replace(outcome, as_predicted=not isinstance(error, (MachineLimit, UsageError)))


class _CheckFile:
    """Its cases are those that `check` would time, in the linear format."""

    lone_op: Op | None = None
    """One that a command named, and that is no part of a repository's suite."""

    @classmethod
    def read(cls, path: Path, folder: Path) -> "_CheckFile":
        given = check_file.read(path)
        try:
            check = cls(path, given, recognition.name_of(path, folder))
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error
        if check.name in catalog.all_families():
            raise UsageError(f"{path} has the name of one of plugbench's families. Rename it.")
        return check

    def __init__(self, path: Path, given: dict[str, Any], name: str = "") -> None:
        self.path, self.name = path, re.sub(r"\W", "_", name or path.stem)
        self._device = str(given.pop("device", "")).strip().lower()
        host, self._stated = given.pop("host", None), set(given)
        # The op need not be built yet for its cases to be listed.
        options = self._options = arguments.options_of(**given, must_exist=False)
        with contextlib.closing(Sidecar(Settings())) as sidecar:
            generator = InputGenerator.of(options, sidecar)
            points = [point for point in sweep.points(options, generator) if point.is_timed]
        hosts = (
            [host]
            if host
            else ["plugin", "engine"]
            if isinstance(options.op, Plugin)
            else [options.host]
        )
        self.points = {self._case(one, point): point for one in hosts for point in points}

    def _case(self, host: str, point: Point) -> Case:
        def joined(names: Sequence[str]) -> str:
            return "+".join(names if len(set(names)) > 1 else names[:1])

        return Case(
            family=self.name,
            variant=re.sub(r"[^\w.-]", "_", name_of(self._options.op)),
            host=host,
            dtype=joined([dtype.name for dtype in point.dtypes]),
            shape=joined(list(map(shapes.text_of, point.shapes))),
            role="corrected",
        )

    def code_files(self) -> Iterator[Path]:
        own = self._options
        for code in (own.op, own.reference, own.canonical, own.generator):
            place = code.place if isinstance(code, Function) else getattr(code, "library", "")
            if str(place).endswith(".py"):
                yield Path(str(place))

    def array_files(self) -> Iterator[Path]:
        yield from (
            one.file.path
            for example in self._options.examples
            for one in example.inputs
            if one.file
        )
        yield from filter(None, (self._options.task, self._options.workloads))
        given = getattr(self._options.op, "fields", None) or self._options.fields
        yield from (file.path for file in map(fields.file_of, given.values()) if file)

    def open(
        self,
        host: str,
        device: DeviceInfo,
        settings: Settings,
        life: contextlib.ExitStack,
        used: set[Path],
    ) -> Examiner:
        """As `life` ends, so does the worker, and `used` gains the files that were imported."""
        if self._device and device.is_gpu == (self._device == "cpu"):
            raise CannotRun(f"Its file asks for {'cpu' if device.is_gpu else 'a GPU'}.")
        op = arguments.op_of(self._options.op)
        chosen = arguments.host_of(op, host)
        if chosen == "engine" and not device.is_gpu:
            raise CannotRun("Only a GPU runs a TensorRT engine.")
        if chosen == "engine" and (self._options.in_place or self._options.tactic is not None):
            raise CannotRun("An engine takes no in_place and no tactic.")
        options = replace(self._options, op=op, host=chosen, on_gpu=device.is_gpu)
        # What the file leaves unsaid is the command's.
        if "seed" not in self._stated:
            options = replace(options, seed=settings.seed)
        if "timeout" not in self._stated:
            options = replace(options, timeout_seconds=settings.timeout_seconds)
        if settings.traced and not options.reference:  # a profile only asks where the time goes
            options = replace(options, reference=SELF)
        examiner = life.enter_context(runner.examiner_for(options, device, settings))

        @life.callback
        def note_imports() -> None:
            with contextlib.suppress(CannotRun, Fault, UsageError):
                used.update(functions.imported_files(), examiner.worker.sidecar.imported_files())
                used.update(examiner.worker.call(functions.imported_files))

        self._trials = None if settings.traced else SweepTrials(examiner, [*self.points.values()])
        return examiner

    def run(self, case: Case, examiner: Examiner) -> Outcome:
        swept = SweepCase(point=self.points[case], values=self._options.values)
        try:
            if reason := sweep.why_left_out(examiner.options, swept.point):
                raise CannotRun(reason)
            each = _as_asked(examiner, swept)
            results = [examiner.examine(one, {}, name=case) for one in each]
            if self._trials:
                results = self._trials.late(list(map(self._trials.early, results)))
            result = _worst_or_fastest(suspects.explained(results))
        except Fault as fault:
            result = examiner.stopped(swept, fault.finding)
        except ReferenceFailed as error:
            return _not_run(CannotRun(error) if swept.point.edge else error)
        except (CannotRun, UsageError) as error:
            return _not_run(error)
        outcome = stored.outcome_of(result)
        notes = (replace(one, message=paths.without_folders(one.message)) for one in outcome.notes)
        outcome = replace(outcome, notes=tuple(notes))
        if result.findings:
            return replace(outcome, reason="It has findings.")
        if self._options.strict and (result.notes or result.left_out_by == "op"):
            told = " ".join(map(str, result.notes)) or f"{outcome.reason}."
            reason = f"It has notes, and its check is strict. {told}"
            return replace(outcome, as_predicted=False, reason=reason, timings={}, metrics={})
        if examiner.reference.verdict == "unjudged" and outcome.verdict != "skipped":
            return _not_run(UsageError(_NO_REFERENCE))
        if outcome.is_clean and outcome.unmet:
            return _not_run(UsageError(status.unmet([result])[0]))
        is_short = (result.is_unjudged or outcome.unmet) and not swept.point.edge
        return replace(outcome, as_predicted=False) if is_short else outcome


def _as_asked(examiner: Examiner, case: SweepCase) -> Sequence[SweepCase]:
    """One for each tactic."""
    each = examiner.subject.cases_like(case)
    own = [
        one
        for one in each
        if examiner.options.only or one.formats[: len(case.formats)] == case.formats
    ]
    if not own:
        raise CannotRun("The plugin does not accept these types in the linear format.")
    return [one for one in own if one.formats == own[0].formats]


def _worst_or_fastest(results: Sequence[CheckResult]) -> CheckResult:
    """A builder may choose any tactic, and tries for the fastest."""
    failed = (one for one in results if one.findings or one.outcome.unmet)
    return next(failed, None) or min(
        results, key=lambda one: one.outcome.seconds("cold") or math.inf
    )
