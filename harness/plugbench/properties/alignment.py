"""Runs a callable on tensors that start one element past a multiple of 256, as a view's may."""

import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from plugbench.core.errors import CannotRun
from plugbench.core.finding import Finding, Note, in_order
from plugbench.core.job import Job
from plugbench.core.ops import Invocation
from plugbench.core.plan import Plan, Terms
from plugbench.execute import executor
from plugbench.execute.workers import Worker
from plugbench.properties import library_kernels, sanitizer
from plugbench.properties.sanitizer_report import Hazard
from plugbench.properties.specimen import Seen, Specimen

_ADVICE = "If its callers never give it such views, `--skip alignment` leaves this out."


def _shifted(plan_of: Callable[[Terms], Plan], names: Collection[str], terms: Terms) -> Plan:
    plan = plan_of(terms)
    tensors = (replace(t, shift_bytes=t.dtype.itemsize * (t.name in names)) for t in plan.tensors)
    return replace(plan, tensors=tuple(tensors))


def trial(specimen: Specimen) -> Seen:
    job, worker, kernels = specimen.job(), specimen.worker, specimen.outcome.kernels
    plan = job.nominal_plan
    _require_safe(worker, kernels)
    (step,) = plan.steps
    given = (
        step.inputs
        if isinstance(job.op, Invocation) and job.op.returns
        else step.inputs + step.outputs
    )
    first, *rest = dict.fromkeys(given)
    # An op may look at one pointer, and take the others to be like it.
    ways = {"its tensors": [first, *rest], f"all its tensors but '{first}'": rest}
    for which, names in ways.items() if rest else list(ways.items())[:1]:
        own = replace(job, plan=partial(_shifted, job.plan, names), wide_guards=True)
        outcome = executor.execute(own.brief(), worker).outcome
        if outcome.verdict == "skipped":
            raise outcome.unmet.get("runs") or CannotRun(outcome.reason)
        if found := in_order(specimen.reported(outcome.findings, job)):
            when = f"With {which} one element past an aligned address"
            return _judged(specimen, own, replace(found[0], symptom=f"{when}: {found[0].symptom}"))
    return Seen()


def _require_safe(worker: Worker, kernels: frozenset[str] | None) -> None:
    """PyTorch's attention in fp32 crashes here, which would be worth no more than a note."""
    if worker.device.is_gpu and not worker.survives_crashes:
        is_risky = (
            "torch" in sys.modules
            if kernels is None
            else any(map(library_kernels.may_need_alignment, kernels))
        )
        if is_risky:
            raise CannotRun("a library's kernel may crash on it; name the op as file.py:function")


def blame_on_library(kernels: frozenset[str], report: Hazard | None, *, is_crash: bool) -> str:
    """A sentence if the failure may not be the op's own. cuDNN's attention fails with no crash."""
    is_suspect = library_kernels.is_library if is_crash else library_kernels.may_need_alignment
    if not (report.is_of_library if report else any(map(is_suspect, kernels))):
        return ""
    is_certain = report or not library_kernels.own(kernels)
    return f"The kernel at fault {'is' if is_certain else 'may be'} a library's."


def _judged(specimen: Specimen, job: Job, found: Finding) -> Seen:
    kernels = specimen.outcome.kernels
    if found.is_refusal:
        return Seen(notes=[Note("alignment", f"{found.symptom} {_ADVICE}")])
    is_crash, report = found.kind == "crash", None
    may_be_own = kernels is None or library_kernels.own(kernels)
    if is_crash and may_be_own and "sanitizer" not in specimen.skip:
        report = sanitizer.illegal_access(job, specimen.worker, kernels)
        found = sanitizer.located(found, report)
    if excuse := blame_on_library(kernels or frozenset(), report, is_crash=is_crash):
        return Seen(notes=[Note("alignment", f"{found.symptom} {excuse} {_ADVICE}")])
    why = f"it takes its tensors to be aligned, and does not check that. {_ADVICE.rstrip('.')}"
    return Seen([replace(found.because(None, why), check="alignment")])
