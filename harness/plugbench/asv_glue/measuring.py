"""Feeds asv from one long-lived worker, in place of a process for every figure of every case."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import asv.commands.run
import asv.runner
from asv.benchmarks import Benchmarks
from asv.console import log
from asv_runner.discovery import get_benchmark_from_name

from plugbench.asv_glue.benchmark import Family, NoFigure, label
from plugbench.core.case import Case
from plugbench.core.errors import UsageError
from plugbench.core.job import Settings
from plugbench.core.result import Result
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.suite import Suite
from plugbench.report.progress import run_with_progress
from plugbench.suite import catalog

JUST_DISCOVER = ["just-discover"]
_MOST_IN_TABLES = 100
"""Cases. All of the suite's would fill thousands of lines."""

_asv_describe = asv.runner.format_benchmark_result
_asv_discover = Benchmarks.discover
_asv_run_benchmark = asv.runner.run_benchmark


@contextlib.contextmanager
def measured_by(
    suite: Suite, device: DeviceInfo, settings: Settings, stored: Sequence[Result]
) -> Iterator[list[Result]]:
    """Within this, asv's run goes through the suite. Gives the list that its results join."""
    results: list[Result] = []
    cases = {repr(label(case)): case for case in suite.cases()}
    has_result = {result.case for result in stored if result.outcome.is_news}

    def run_benchmarks(benchmarks: Any, *arguments: Any, **options: Any) -> Any:
        selection = benchmarks.benchmark_selection
        ours = {name: b["params"][0] for name, b in benchmarks.items() if b.get("plugbench")}
        wanted = {params[index] for name, params in ours.items() for index in selection[name]}
        log.info(f"Verifying and timing {len(wanted)} cases on {device.name}")
        log.flush()
        fresh = run_with_progress(
            suite, [cases[key] for key in cases if key in wanted], device, settings
        )
        results.extend(fresh)

        # asv keeps the stored figures of a case that is not selected; a skip must not erase them.
        keep = {r.case for r in fresh if not r.outcome.is_news} & has_result
        for name, params in ours.items():
            selection[name] = [i for i in selection[name] if cases[params[i]] not in keep]
        describe = _asv_describe
        if len(wanted) > _MOST_IN_TABLES and not log.is_debug_enabled():
            log.info("For a table of each figure, give -v, or choose fewer cases with -b")
            describe = _without_our_tables
        with (
            mock.patch.object(Family, "outcomes", {label(r.case): r.outcome for r in fresh}),
            mock.patch.object(asv.runner, "format_benchmark_result", describe),
        ):
            return asv.runner.run_benchmarks(benchmarks, *arguments, **options)

    discover = partial(_discover, [*cases.values()])
    with (
        mock.patch.object(Benchmarks, "discover", staticmethod(discover)),
        mock.patch.object(asv.commands.run, "run_benchmarks", run_benchmarks),
        mock.patch.object(asv.runner, "run_benchmark", _run_benchmark),
    ):
        yield results


def _without_our_tables(results: Any, benchmark: Any) -> tuple[str, str | None]:
    status, table = _asv_describe(results, benchmark)
    return status, None if benchmark.get("plugbench") else table


def _discover(cases: Sequence[Case], *arguments: Any, regex: list[str] | None) -> Any:
    """`-b` also selects whatever the same pattern would in `plugbench run`."""
    if not regex or regex == JUST_DISCOVER:
        return _asv_discover(*arguments, regex=regex)
    patterns = [catalog.compile_pattern(pattern) for pattern in regex]
    labels = [repr(label(case)) for case in cases if any(p.search(case.id) for p in patterns)]
    # As one pattern: asv searches with each in turn, and `re` keeps only 512 compiled.
    named = ["|".join(map(re.escape, labels))] if labels else []
    found = _asv_discover(*arguments, regex=[*regex, *named])
    if not found:
        raise UsageError(catalog.no_match_message("|".join(regex), cases))
    return found


def _run_benchmark(benchmark: Any, spawner: Any, **options: Any) -> Any:
    if not benchmark.get("plugbench"):
        return _asv_run_benchmark(benchmark, spawner, **options)
    loaded = get_benchmark_from_name(spawner.benchmark_dir, benchmark["name"])
    count = len(benchmark["params"][0])
    values: list[Any] = [math.nan] * count
    samples: list[Any] = [None] * count
    numbers: list[Any] = [None] * count
    failures = []
    for index in options["selected_idx"]:
        loaded.set_param_idx(index)
        try:
            value = loaded.do_run()
        except NoFigure as failure:
            value = None
            failures.append(str(failure))
        if isinstance(value, dict):
            samples[index], numbers[index] = value["samples"], value["number"]
            value = True  # asv puts the samples' median here
        values[index] = value
    return asv.runner.BenchmarkResult(
        result=values,
        samples=samples,
        number=numbers,
        errcode=int(bool(failures)),
        stderr="\n".join(failures),
        profile=None,
    )
