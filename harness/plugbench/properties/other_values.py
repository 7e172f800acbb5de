"""Runs a case that has passed on other kinds of values."""

import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from plugbench.cases.case import SweepCase
from plugbench.cases.draws import key_of, mix_of
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Fault, Finding, Note, NoteKind
from plugbench.core.job import Job
from plugbench.core.judge import DrawKey
from plugbench.execute import executor, fences, pipeline
from plugbench.execute.workers import Worker
from plugbench.oracle import explanations, tolerance
from plugbench.oracle.case_judge import CaseJudge
from plugbench.oracle.numerics import coupling
from plugbench.oracle.numerics.expectation import is_float
from plugbench.spec import values
from plugbench.spec.options import IDENTITY, Options
from plugbench.spec.values import Mix, ValueKind

_SMALL_ELEMENTS = 1 << 15
"""A larger case gives its rows different kinds, and so needs few draws."""
_LARGE_WORKLOAD_BYTES = 8 << 20
"""Where a task is swept, its small ordinary shape shows as much as such a workload."""
_STATE_A_RANGE = "If it is not meant for those, state the input's range, as in `x:fp16:BxH:-8..8`."
_NO_EMPTY_SEGMENT = "If no segment may be empty, end the offsets with `:offsets:distinct`."

FailedMix = tuple[Mix, list[Finding]]


def apply_to(case: SweepCase, options: Options) -> bool:
    """Within stated ranges there are only thresholds, whose values are not judged."""
    return are_tried(case, options) and any(
        spec.array is None and (spec.is_sorted or not spec.bounds) for spec in case.point.inputs
    )


def are_tried(case: SweepCase, options: Options) -> bool:
    """Copies are exact whatever the values, and edges are there for their shapes."""
    is_plain = not (case.point.edge or case.after or case.values or options.values)
    is_swept_task = options.task and options.examples[1:] and not options.examples[-1].sizes
    is_large = case.point.nbytes > max(_LARGE_WORKLOAD_BYTES, options.task_weight_bytes)
    is_plain &= not (is_swept_task and is_large)
    return is_plain and options.reference != IDENTITY


@dataclass
class OtherValues:
    job: Job
    judge: CaseJudge
    worker: Worker
    may_fork: bool
    notes: list[Note]
    """It adds to these."""
    known: Collection[str] = ()
    """The kinds of finding that the case has on any values, and that are accepted."""

    def failures(self, *, with_notes: bool) -> Iterator[FailedMix]:
        """Raises CannotRun if no kind applies."""
        if not self.judge.has_reference:
            raise CannotRun("there is no reference")
        if not (mixes := list(self._mixes(with_notes))):
            raise CannotRun("no input is free to take them")
        awkward = list(filter(values.is_awkward, mixes))
        for mix, found in self._failures(mixes):
            if mix in awkward:
                awkward.remove(mix)
            if values.is_awkward(mix) and (unsafe := list(filter(_is_unsafe, found))):
                yield mix, unsafe
            elif any(kind.role == "note" for kind in mix):
                self._note(mix[0].note, mix, found[0])
            elif mix[1:]:
                yield from self._of_mix(mix, found)
            elif failure := self._of_kind(mix, found):
                yield failure
        tried = [mix for mix in awkward if key_of(mix) in self.judge.comparisons]
        if self.may_fork and "out-of-bounds" not in self.known:
            each = self._failures(tried, fences.on_other_values)
            yield from ((mix, found) for mix, found in each if _is_unsafe(found[0]))
        if not (self.judge.kinds_passed or self.notes or tried):
            raise CannotRun("the reference fails on all of them, or changes its results' shapes")

    def _of_mix(self, mix: Mix, found: list[Finding]) -> Iterator[FailedMix]:
        """Each kind alone names the fault, and small values alone get a second opinion."""
        kinds = set[str]()
        for single, own in self._failures([(kind,) for kind in mix]):
            if failure := self._of_kind(single, own):
                kinds |= {finding.kind for finding in own}
                yield failure
        if kinds >= {finding.kind for finding in found}:
            return
        is_small = found[0].kind == "wrong-values" and values.SMALL & set(mix)
        if not (found[0].is_refusal or is_small):
            yield mix, found
        else:
            self.judge.comparisons.pop(key_of(mix), None)

    def _of_kind(self, kind: Mix, found: list[Finding]) -> FailedMix | None:
        first = found[0]
        if first.is_refusal:
            advice = _NO_EMPTY_SEGMENT if kind[0] in values.SEGMENTS else _STATE_A_RANGE
            self._note("declined", kind, first, advice)
        elif kind == (values.INTEGERS,) and first.kind not in ("wrong-values", "unwritten"):
            self._note(
                "declined", kind, first, "If they are indices or lengths, state their range."
            )
        else:
            return kind, found
        return None

    def _note(self, kind: NoteKind, mix: Mix, finding: Finding, advice: str = "") -> None:
        if kind == "declined" and any(note.kind == kind for note in self.notes):
            return  # one range would spare it all of them
        self.notes.append(
            Note(kind, f"On {values.words_for(mix)}: {finding.symptom} {advice}".strip())
        )

    def _mixes(self, with_notes: bool) -> Iterator[Mix]:
        draws, own = self.judge.draws, self.judge.tolerance.precision
        kinds = [
            kind
            for kind in values.SWEPT
            if draws.applies(kind) and self._is_of_use(kind, with_notes)
        ]
        shared = [kind for kind in kinds if kind.rows and kind.goes_to in ("first", "alike", "all")]
        room = 1
        if draws.main_floats and draws.point.elements > _SMALL_ELEMENTS:
            first = draws.main_floats[0]
            room = values.count_rows(draws.point.shapes[first])
            if not self.judge.tolerance.ordinary.once(
                coupling.keeps_rows_apart, first, len(shared)
            ):
                shared = [kind for kind in shared if not kind.is_easily_hidden]
        for role in ("ordinary", "extreme", "note"):
            alike = [kind for kind in kinds if tolerance.role_of(kind, own) == role]
            floats = [kind for kind in alike if kind in shared]
            yield from (tuple(floats[n : n + room]) for n in range(0, len(floats), room))
            yield from ((kind,) for kind in alike if kind not in floats)

    def _is_of_use(self, kind: ValueKind, with_notes: bool) -> bool:
        if kind == values.TIES and all(map(is_float, self.judge.expected.to_compare.results)):
            return False
        if kind == values.MINUS_ONE and not (self.worker.can_restart or self.may_fork):
            return False  # it is likely to crash, and that is worth no more than a note
        if kind == values.UNREAD:
            return with_notes and bool(self.judge.answers.unread)
        return with_notes or kind.role != "note"

    def _failures(
        self, mixes: Sequence[Mix], launch: Callable[..., list[Finding]] = pipeline.on_other_values
    ) -> Iterator[FailedMix]:
        names: list[DrawKey] = list(map(key_of, mixes))
        job = replace(self.job, wide_guards=False)
        while names:
            self.judge.latest_draw = names[0]
            work = partial(launch, job, names)
            try:
                found = executor.call_once(work, job, self.worker, risky=self.may_fork)
            except Fault as fault:
                found = [fault.finding]
            if not found:
                return
            if "inputs" in self.job.skip:
                found = [one for one in found if one.kind != "input-modified"]
            found = [one for one in found if one.kind not in self.known]
            draw = self.judge.latest_draw
            names = names[names.index(draw) + 1 :]
            if found:
                yield mix_of(draw), explanations.of_judge(self.judge, found, draw)


def _is_unsafe(finding: Finding) -> bool:
    """On awkward values. An abort is taken for a refusal, and a wrong value is an invalid index."""
    if finding.kind == "crash":
        return finding.signal != signal.SIGABRT
    return finding.kind in ("out-of-bounds", "input-modified", "wrong-values")


def marked(findings: Sequence[Finding], mix: Mix) -> tuple[Finding, ...]:
    """Each says which values it takes. Ordinary ones pass, so sizes and types are not at fault."""
    on = f"On {values.words_for(mix)} (`--values {values.name_of(mix)}`)"
    return tuple(
        replace(
            finding.because(None, None),
            symptom=f"{on}: {finding.symptom}",
            values=values.name_of(mix),
            is_numeric=True,
        )
        for finding in findings
    )
