"""Puts each right variant through the trials, at one small shape of each dtype.

That is on the `direct` and `plugin` hosts, and for `sanitizer` on `direct` alone.
"""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace

from plugbench.core import setups
from plugbench.core.case import Case
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Finding
from plugbench.core.job import Job
from plugbench.core.plan import Plan
from plugbench.core.result import Result
from plugbench.execute import judging
from plugbench.execute.workers import Worker
from plugbench.properties import dispatch, sanitizer
from plugbench.suite import catalog

_MOST_BYTES = 16 << 20
_HOSTS = ("direct", "plugin")
"""An engine would run the same code of the variant's."""


def _plan(case: Case) -> Plan:
    return catalog.plan(case, setups.of(case.host).terms)


def _is_small(case: Case) -> bool:
    plan = _plan(case)
    nbytes = sum(tensor.nbytes for tensor in plan.tensors)
    return (
        nbytes <= _MOST_BYTES
        and bool(plan.bytes_written())
        and not (plan.invalid or plan.uses_graphs)
    )


class FamilyTrials:
    def __init__(self, cases: Sequence[Case], worker: Worker) -> None:
        self._worker = worker
        chosen: dict[object, Case] = {}
        for case in () if worker.settings.traced else cases:
            key = case.family, case.variant, case.host, case.dtype
            is_right = case.role not in ("faulty", "baseline") and not catalog.needs_peer(case)
            if key not in chosen and is_right and case.host in _HOSTS and _is_small(case):
                chosen[key] = case
        self._cases = list(chosen.values())

    def _job(self, case: Case) -> Job:
        job = catalog.job(case, self._worker.settings, on_gpu=self._worker.device.is_gpu)
        if case.host != "direct":  # there a plugin is built for one shape
            return job
        grid, names = (
            catalog.all_families()[case.family].grid,
            [t.name for t in _plan(case).tensors],
        )
        others = (
            replace(case, shape=s) for d, s in grid if d.name == case.dtype and s != case.shape
        )
        alike = (c for c in others if _is_small(c) and [t.name for t in _plan(c).tensors] == names)
        other = next(alike, None)
        return replace(job, other=functools.partial(catalog.plan, other) if other else None)

    @functools.cached_property
    def _races(self) -> dict[Case, list[Finding]]:
        """All at once, since the sanitizer takes seconds to start."""
        cases = [c for c in self._cases if c.host == "direct" and "torch" not in c.variant]
        with contextlib.suppress(CannotRun):
            seen = sanitizer.races(list(map(self._job, cases)), self._worker) if cases else []
            return {c: own for c, own in zip(cases, seen, strict=True) if isinstance(own, list)}
        return {}

    def after(self, result: Result) -> Result:
        """A case with a finding loses its time."""
        case, outcome = result.case, result.outcome
        if case not in self._cases or outcome.verdict != "correct":
            return result
        found, job = self._races.get(case, []), self._job(case)
        for name in dispatch.IN_A_WORKER:
            with contextlib.suppress(CannotRun):
                found = found or dispatch.attempt(name, job, self._worker)
        if not found:
            return result
        reason = f"Predicted no finding, but its {found[0].check} check failed."
        return replace(result, outcome=judging.faulty(outcome, found, reason))
