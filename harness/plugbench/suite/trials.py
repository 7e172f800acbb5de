"""Puts each right variant through the trials, at one small shape of each dtype.

That is on the `direct` and `plugin` hosts, and for `sanitizer` on `direct` alone.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from plugbench.core.case import Case
from plugbench.core.errors import CannotRun
from plugbench.core.job import Job
from plugbench.core.result import Result
from plugbench.execute import judging
from plugbench.execute.workers import Worker
from plugbench.properties.scheduler import Scheduler
from plugbench.properties.specimen import Specimen
from plugbench.suite import catalog

_MOST_BYTES = 16 << 20
_HOSTS = ("direct", "plugin")
"""An engine would run the same code of the variant's."""


def _is_small(case: Case) -> bool:
    plan = catalog.plan(case)
    nbytes = sum(tensor.nbytes for tensor in plan.tensors)
    is_plain = not (plan.invalid or plan.uses_graphs)
    return is_plain and nbytes <= _MOST_BYTES and plan.bytes_written() > 0


class _VariantSpecimen(Specimen):
    def job(self) -> Job:
        return catalog.job(self.case, self.worker.settings, on_gpu=self.worker.device.is_gpu)

    def pair(self, *, swapped: bool = False) -> tuple[Job, str]:
        case = self.case
        if case.host == "direct" and not swapped:  # elsewhere a plugin is built for one shape
            for dtype, shape in catalog.all_families()[case.family].grid:
                other = replace(case, shape=shape)
                is_other = dtype.name == case.dtype and other != case
                if is_other and _is_small(other) and _names(other) == _names(case):
                    return replace(self.job(), other=functools.partial(catalog.plan, other)), shape
        raise CannotRun("it has no other shape")


def _names(case: Case) -> list[str]:
    return [tensor.name for tensor in catalog.plan(case).tensors]


class FamilyTrials:
    def __init__(self, cases: Sequence[Case], worker: Worker) -> None:
        self._scheduler = Scheduler()
        chosen: dict[object, Case] = {}
        for case in () if worker.settings.traced else cases:
            key = case.family, case.variant, case.host, case.dtype
            is_right = case.role not in ("faulty", "baseline") and not catalog.needs_peer(case)
            if key not in chosen and is_right and case.host in _HOSTS and _is_small(case):
                chosen[key] = case
        self._waiting = {
            case: _VariantSpecimen(
                case=case,
                outcome=judging.skipped("It is yet to run."),
                worker=worker,
                kernel=key,
                group=key,
                is_variant=True,
                skip=frozenset(() if case.host == "direct" else ["sanitizer"]),
            )
            for key, case in chosen.items()
        }

    def after(self, result: Result) -> Result:
        """A case with a finding loses its time."""
        specimen = self._waiting.pop(result.case, None)
        if not (specimen and result.outcome.is_clean):
            return result
        specimen.outcome = result.outcome
        self._scheduler.early(specimen)
        self._scheduler.late([specimen], [one for one in self._waiting.values() if not one.skip])
        outcome = specimen.outcome
        if specimen.failed_in:
            reason = f"Predicted no finding, but its {specimen.failed_in} check failed."
            outcome = replace(outcome, reason=reason)
        return replace(result, outcome=outcome)
