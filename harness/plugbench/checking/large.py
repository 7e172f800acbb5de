"""Runs an edge past 2³¹ on a GPU, as a small case that the device repeats along one size."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plugbench.cases import edges, free_sizes
from plugbench.cases.case import SweepCase
from plugbench.cases.generator import NONE_MADE
from plugbench.cases.point import Point
from plugbench.checking.attempts import BRIEF, Attempt
from plugbench.checking.examiner import Examiner
from plugbench.core import extents
from plugbench.core.errors import CannotRun, OpOutOfMemory, ReferenceFailed
from plugbench.core.finding import Fault, Finding, in_order
from plugbench.core.job import Job
from plugbench.core.plan import Array, Plan
from plugbench.core.result import Outcome
from plugbench.execute import executor, large
from plugbench.execute.large import Growth
from plugbench.oracle.case_judge import CaseJudge
from plugbench.properties.case_result import CheckResult, State
from plugbench.spec.options import MOST_EDGE_BYTES
from plugbench.spec.shapes import Limits
from plugbench.subjects.plugin import PluginSubject

LIMIT = 2**31
MOST_SECONDS = 1.5
"""Of one launch."""
_PRIMES = (31, 7, 3)
"""A repeat's length has one as a factor, so that no offset that wraps lands on an equal row."""
_SMALL_ELEMENTS, _MOST_ON_HOST = 1 << 19, 1 << 24
_STEP, _STEPS = 16, 3
_NOT_APART = "the reference is not seen to treat these rows independently"
_CHANGES = "the reference gives other results for the same rows in a larger tensor"


def examine(examiner: Examiner, case: SweepCase) -> CheckResult:
    """Raises ReferenceFailed."""
    try:
        return _Edge(examiner, case).result()
    except CannotRun as error:
        return examiner.skipped(case, str(error) if isinstance(error, OpOutOfMemory) else error)


class _Edge:
    def __init__(self, examiner: Examiner, case: SweepCase) -> None:
        self._examiner, self._options, self._case = examiner, examiner.options, case
        self._name = name = str(case.point.grown)
        self._limits = self._options.limits.get(name, Limits())
        for spec, terms in zip(case.point.inputs, case.point.terms, strict=True):
            own = [term for term in terms if name in extents.names(term)]
            is_offset = own and extents.at(own[0], {**case.point.sizes, name: 0})
            along = extents.names(*terms[-1:], *spec.bounds or ())
            is_ordered = name in along and (spec.is_sorted or (own and spec.is_distinct))
            if is_ordered or (
                own and (own[1:] or is_offset or spec.on_host or "distinct" in spec.order)
            ):
                raise CannotRun(f"'{spec.name}' cannot be repeated along {name}")
        if name in self._options.sizes_in_fields and (why := examiner.subject.why_one_shape):
            raise CannotRun(why)
        if isinstance(examiner.subject, PluginSubject) and case.point.edge == edges.PAST_ELEMENTS:
            releases = examiner.subject.offers.info.releases
            if self._options.host == "engine" or all(one.major < 10 for one in releases):
                raise CannotRun("an engine, and TensorRT before 10, take under 2³¹ elements")
        is_row = any(name in extents.names(*terms[-1:]) for terms in case.point.terms)
        divisor = free_sizes.unit_of(case.point, name, self._options)
        halves = [
            prime * self._limits.nearest(math.lcm(8 if is_row else 1, divisor)) for prime in _PRIMES
        ]
        fitting = (half for half in halves if self._at(2 * half).point.elements <= _SMALL_ELEMENTS)
        self._size = 2 * next(fitting, halves[-1])
        if self._at(self._size).point.nbytes > MOST_EDGE_BYTES:
            raise CannotRun(f"its inputs are large even with {name} at {self._size}")

    def _at(self, size: int) -> SweepCase:
        return replace(self._case, point=self._case.point.at({self._name: size}))

    def result(self) -> CheckResult:
        examiner, skip = self._examiner, {**BRIEF, "fences": ""}
        half = examiner.attempts.run(self._at(self._size // 2), skip)
        small = examiner.attempts.run(self._at(self._size), skip)
        for tried in (small, half):
            if tried.findings and not tried.findings[0].is_refusal:
                point = replace(tried.case.point, edge=edges.LARGER, grown=None)
                return examiner.stopped(replace(tried.case, point=point), tried.findings[0])
            if tried.findings or not tried.job or tried.outcome.verdict == "skipped":
                why = tried.findings[0].symptom if tried.findings else tried.outcome.reason
                raise CannotRun(f"it is built from {tried.case.point}, which does not run. {why}")
        assert small.job
        assert half.job
        plan = small.job.nominal_plan
        axes = _axes(plan, half.job.nominal_plan, self._name)
        steps = self._index_steps(small.case.point)
        unjudged = self._why_unjudged(small, axes, steps)
        self._require_generated(small, axes, is_apart=not (unjudged or steps))
        growth = Growth(
            times=self._times(plan, axes), axes=axes, index_steps=steps, judges_values=not unjudged
        )
        size, found = self._ramp(small.job, growth)
        if any(one.kind == "wrong-values" for one in found) and _changes_with_size(small, growth):
            found, unjudged = [one for one in found if one.kind != "wrong-values"], _CHANGES
        case = replace(small.case, point=self._at(size).point)
        found = list(in_order(examiner.attempts.unskipped(found, small.job)))
        if found and found[0].is_refusal:
            return examiner.stopped(case, found[0])
        nbytes = sum(growth.of(plan.tensor(name)).nbytes for name in plan.steps[0].outputs)
        outcome = Outcome(
            verdict="faulty" if found else examiner.reference.verdict,
            as_predicted=not found,
            findings=tuple(replace(finding, check="large") for finding in found),
            bytes_expected=nbytes,
            bytes_correct=0 if found or unjudged else nbytes,
            not_run={"values": unjudged} if unjudged else {},
        )
        checks: dict[str, State] = {"large": "failed" if found else "passed"}
        if unjudged:
            checks["values"] = "not run"
        return replace(examiner.result(case, outcome, checks), needs_sweep=True)

    def _require_generated(
        self, small: Attempt, axes: Mapping[str, int], *, is_apart: bool
    ) -> None:
        """Repeats of a generator's inputs are known to be valid only if all of them grow, and
        their rows are independent."""
        generator = self._examiner.attempts.jobs.generator
        if not (generator and generator.takes(self._name)):
            return
        point = small.case.point
        if not (
            is_apart and all(point.inputs[n].name in axes for n in generator.made(point) or ())
        ):
            raise CannotRun(f"the generator's inputs cannot be repeated along {self._name}")
        times = max(MOST_EDGE_BYTES // small.case.point.nbytes, 1)
        if generator.made(self._at(self._size * times).point) is None:
            raise CannotRun(NONE_MADE)

    def _times(self, plan: Plan, axes: Mapping[str, int]) -> int:
        """A whole repeat lies past the limit, in the largest tensor."""
        in_bytes = self._case.point.edge == edges.PAST_BYTES
        largest = max(t.nbytes if in_bytes else t.elements for t in map(plan.tensor, axes))
        times = math.ceil(LIMIT / largest) + 1
        if self._size * times > (self._limits.most or math.inf):
            raise CannotRun(f"it is past the stated limit of {self._name}")
        return times

    def _ramp(self, job: Job, growth: Growth) -> tuple[int, list[Finding]]:
        """Smaller sizes come first, to see that it will end in time. Gives the last size too."""
        worker, before = self._examiner.worker, math.inf
        allowed = executor.seconds_allowed(job, worker) + 10 * MOST_SECONDS
        for times in sorted({max(growth.times // _STEP**n, 1) for n in range(_STEPS + 1)}):
            own = replace(growth, times=times)
            try:
                if times == growth.times:
                    work = partial(large.run, job, own)
                    with contextlib.suppress(CannotRun):
                        worker.rehearse(work, allowed, job.judge)
                    return self._size * times, worker.call(work, allowed, judge=job.judge)
                seconds = worker.call(partial(large.seconds, job, own), allowed)
            except Fault as fault:
                if fault.finding.kind == "timeout" and times < growth.times:
                    raise CannotRun("it is too slow for such a size") from None
                if fault.finding.kind == "error":
                    executor.recover(worker)
                return self._size * times, [fault.finding]
            rate, before = min(max(seconds / before, _STEP), _STEP**2), seconds
            if seconds * rate > MOST_SECONDS:
                raise CannotRun(f"a launch would take over {MOST_SECONDS:g} s")
        raise AssertionError

    def _index_steps(self, point: Point) -> dict[str, int]:
        """Of the integer inputs whose stated range ends with the grown size."""
        none = {**point.sizes, self._name: 0}
        return {
            spec.name: extents.at(spec.bounds[1], point.sizes) - extents.at(spec.bounds[1], none)
            for spec, dtype in zip(point.inputs, point.dtypes, strict=True)
            if spec.bounds and self._name in extents.names(spec.bounds[1])
            if dtype.numpy.kind in "iu" and not spec.on_host
        }

    def _why_unjudged(
        self, small: Attempt, axes: Mapping[str, int], steps: Mapping[str, int]
    ) -> str | None:
        reference = self._examiner.reference
        if reference.is_identity and not (steps or self._options.canonical):
            return None
        if reference.is_own or not small.judge:
            return "there is no reference"
        if not small.judge.is_cut:
            with contextlib.suppress(ReferenceFailed):
                pairs = (
                    _looked_up(small.judge, axes, steps) if steps else _in_halves(small.judge, axes)
                )
                if (agree := [_are_close(*pair) for pair in pairs]) and all(agree):
                    return None
        return _NOT_APART


def _axes(plan: Plan, half: Plan, name: str) -> dict[str, int]:
    """Of each tensor that is twice as long as with half the size. Raises CannotRun."""
    axes = {}
    for tensor, other in zip(plan.tensors, half.tensors, strict=True):
        pairs = list(zip(tensor.shape, other.shape, strict=False))
        grown = [axis for axis, (size, less) in enumerate(pairs) if size != less]
        is_doubled = len(grown) == 1 and tensor.shape[grown[0]] == 2 * other.shape[grown[0]]
        if tensor.extents or len(tensor.shape) != len(other.shape) or (grown and not is_doubled):
            raise CannotRun(f"'{tensor.name}' does not grow in step with {name}")
        if grown:
            axes[tensor.name] = grown[0]
    return axes


def _results(judge: CaseJudge, inputs: Sequence[Array]) -> list[Array]:
    return judge.answers.reference.results(judge.draws.point, inputs, needs_types=False)


def _in_halves(judge: CaseJudge, axes: Mapping[str, int]) -> Iterator[tuple[Array, Array]]:
    """Each half of the results, with the reference's for that half of the inputs alone."""
    if not all(tensor.name in axes for tensor in judge.output_tensors):
        return
    given = list(zip(judge.input_tensors, judge.expected.to_compare.inputs, strict=True))
    for part in range(2):
        inputs = [np.split(x, 2, axes[t.name])[part] if t.name in axes else x for t, x in given]
        each = zip(
            judge.output_tensors, judge.expected.outputs, _results(judge, inputs), strict=False
        )
        for tensor, whole, own in each:
            yield np.split(whole.reshape(tensor.shape), 2, axes[tensor.name])[part], own


def _looked_up(
    judge: CaseJudge, axes: Mapping[str, int], steps: Mapping[str, int]
) -> Iterator[tuple[Array, Array]]:
    """The results, with those for indices into a second repeat, while the first one is all zero."""
    if any(tensor.name in axes for tensor in judge.output_tensors) or steps.keys() & axes.keys():
        return
    inputs = [
        np.concatenate([np.zeros_like(x), x], axes[t.name]) if t.name in axes else x
        for t, x in zip(judge.input_tensors, judge.expected.to_compare.inputs, strict=True)
    ]
    inputs = [
        x + steps[t.name] if t.name in steps else x
        for t, x in zip(judge.input_tensors, inputs, strict=True)
    ]
    yield from zip(judge.expected.outputs, _results(judge, inputs), strict=False)


def _changes_with_size(small: Attempt, growth: Growth) -> bool:
    """Whether the reference plainly does, with as many repeats as the host can afford."""
    judge, axes = small.judge, growth.axes
    if not judge or judge.answers.reference.is_own or growth.index_steps:
        return False
    largest = max(tensor.elements for tensor in (*judge.input_tensors, *judge.output_tensors))
    times = max(min(growth.times, _MOST_ON_HOST // largest), 1)
    inputs = [
        np.concatenate([x] * times, axes[t.name]) if t.name in axes else x
        for t, x in zip(judge.input_tensors, judge.expected.to_compare.inputs, strict=True)
    ]
    with contextlib.suppress(ReferenceFailed):
        each = zip(
            judge.output_tensors, judge.expected.outputs, _results(judge, inputs), strict=False
        )
        for tensor, short, long in each:
            if tensor.name in axes and long.size == times * short.size:
                shape = replace(growth, times=times).of(tensor).shape
                last = np.split(long.reshape(shape), times, axes[tensor.name])[-1]
                if not _are_close(short.reshape(tensor.shape), last, share=1e-2):
                    return True
    return False


def _are_close(one: Array, other: Array, share: float | None = None) -> bool:
    """Within that share of the largest value, or apart from the order of a reference's sums."""
    if one.shape != other.shape:
        return False
    first, second = one.astype(np.float64), other.astype(np.float64)
    usual = np.abs(first[np.isfinite(first)]).max(initial=0)
    share = share or (1e-9 if one.dtype == np.float64 else 1e-5)
    return bool(np.allclose(first, second, rtol=0, atol=share * usual, equal_nan=True))
