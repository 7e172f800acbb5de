"""A check file as pytest's collector, and each of its case groups as a test."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pytest

from plugbench.api import Report
from plugbench.cases import case_groups, sweep
from plugbench.cases.case_groups import CaseGroup
from plugbench.checking import arguments, runner
from plugbench.checking.results import ReportData
from plugbench.checking.sweep_run import SweepRun
from plugbench.checking.tree import ReportGroup
from plugbench.core.errors import CannotRun, HarnessError, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.pytest_plugin import devices
from plugbench.pytest_plugin.devices import NoGpu
from plugbench.pytest_plugin.notes import NOTE
from plugbench.report import known_findings
from plugbench.spec import check_file
from plugbench.trt.loader.missing import Lacking


class CheckFile(pytest.File):
    """Its tests share one worker, so the op is loaded once and meets one type after another."""

    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        self._life = contextlib.ExitStack()
        self._run: SweepRun | ReportData | None = None
        self._reports: dict[str, Report | None] = {}
        self.add_marker("plugbench")

    def collect(self) -> Iterator[pytest.Item]:
        try:
            options = arguments.options_of(**self._read(), must_exist=False)
            groups = case_groups.of(options, sweep.points(options))
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        for group in groups:
            self._reports[group.name] = None
            yield GroupTest.from_parent(self, name=group.name, file=self, group=group)

    def _read(self) -> dict[str, Any]:
        settings = check_file.read(self.path)
        if not ("op" in settings or settings.get("plugin")):
            raise UsageError('It names no plugin. Give one, as in plugin = "Name".')
        if self.config.getoption("plugbench_strict"):
            settings["strict"] = True
        return settings

    def load(self) -> SweepRun | ReportData:
        """A report if it is unloadable. Raises NoGpu, CannotRun, HarnessError or UsageError."""
        if self._run:
            return self._run
        options, self.device = devices.choose(
            self._read(),
            self.config.getoption("plugbench_device") or self.config.getini("plugbench_device"),
            requires_gpu=self.config.getoption("plugbench_require_gpu"),
            is_parallel=hasattr(self.config, "workerinput"),  # which xdist gives its workers
        )
        options = replace(
            options, op=arguments.op_of(options.op), folder=self.config.invocation_params.dir
        )
        try:
            examiner = self._life.enter_context(
                runner.examiner_for(options, self.device, Settings())
            )
        except Fault as fault:
            self._run = runner.unloaded(options.op, options.host, self.device, fault)
            return self._run
        except CannotRun as error:
            if self.device.is_gpu or isinstance(error, Lacking):
                raise
            raise NoGpu(str(error)) from error
        examiner = examiner.at_sizes_taken()
        self._run = SweepRun(examiner, examiner.points())
        return self._run

    def to_drop(self, group: str, report: Report) -> list[str]:
        """Only once every group has run is an accepted finding known to be gone."""
        self._reports[group] = report
        done = [one for one in self._reports.values() if one is not None]
        is_last = len(done) == len(self._reports)
        return known_findings.to_drop(ReportGroup(children=done)) if is_last else []

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """An error ends the test with no traceback, and the worker, which may be in mid-answer."""
        try:
            yield
        except BaseException as error:
            self._run = None
            self._life.__exit__(type(error), error, error.__traceback__)
            if isinstance(error, NoGpu) and not self.config.getoption("plugbench_require_gpu"):
                _skip(str(error))
            if isinstance(error, (NoGpu, CannotRun, HarnessError, UsageError)):
                _fail(f"The check could not run. {error}")
            raise

    def teardown(self) -> None:
        self._run = None
        self._life.close()


class GroupTest(pytest.Item):
    def __init__(self, *, file: CheckFile, group: CaseGroup, **details: Any) -> None:
        super().__init__(**details)
        self._file, self._group = file, group

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name} [{self.name}]"

    def setup(self) -> None:
        with self._file.in_use():
            self._file.load()

    def runtest(self) -> None:
        with self._file.in_use():
            run = self._file.load()
            report = Report(**vars(run.report(self._group) if isinstance(run, SweepRun) else run))
        if not isinstance(run, SweepRun) and self.name == "other-types":
            _skip("Its library is unloadable.")
        self.user_properties.append(("plugbench_device", report.environment.device))
        self.user_properties += [(NOTE, f"{note.kind}: {note.message}") for note in report.notes]
        self.user_properties += [(NOTE, told) for told in self._file.to_drop(self.name, report)]
        if not report.ok:
            whole = f"\n\nTo repeat the whole check:\n    {self._command(report)}"
            _fail(str(report) if report.failures else f"{report}{whole}")
        if report.accepted and report.cases:
            pytest.xfail(" ".join(known_findings.lines(report.accepted)))
        if not report.cases:
            _skip("The plugin took no types besides those that its file names.")
        if all(case.outcome.verdict == "skipped" for case in report.cases):
            _skip(f"None of its cases ran: {report.cases[0].outcome.reason}.")
        self.add_report_section("call", "plugbench", report.to_text(verbose=True))

    def _command(self, report: Report) -> str:
        path = os.path.relpath(self.path, self.config.invocation_params.dir)
        words = ["plugbench", "check", path, "--device", self._file.device.choice]
        return shlex.join([*words, "--strict"] if report.strict else words)


def _fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(message, pytrace=False) from None


def _skip(reason: str) -> NoReturn:
    """`pytest.skip` would give this line as the place, and not the check's file."""
    raise pytest.skip.Exception(reason, _use_item_location=True) from None
