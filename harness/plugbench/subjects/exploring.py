"""A callable's first launch, beside its reference, shows which inputs it is meant to change."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap

from plugbench.cases.case import SweepCase
from plugbench.cases.case_arrays import CaseArrays
from plugbench.cases.draws import ORDINARY, key_of
from plugbench.core.errors import ReferenceFailed, UsageError, listing
from plugbench.core.finding import Fault, Note
from plugbench.core.judge import DECOY
from plugbench.core.plan import Array, Tensor
from plugbench.oracle.answer_key import AnswerKey
from plugbench.oracle.reference import Reference
from plugbench.oracle.reference_arguments import Effects
from plugbench.spec.options import Options
from plugbench.subjects import in_place, outputs
from plugbench.subjects.in_place import Meaning
from plugbench.subjects.launches import Observed
from plugbench.subjects.subject import Subject
from plugbench.verify.buffers import Draw

_LEFT_ALONE = (
    "The reference changes {0!r}, and the op does not. That was taken for scratch space. If it is "
    "a state, have the reference return it too."
)


class Explorer:
    def __init__(
        self,
        subject: Subject,
        options: Options,
        reference: Reference,
        launches: Callable[[SweepCase, CaseArrays, Sequence[Draw]], list[Observed]],
    ) -> None:
        self.meanings: dict[int, Meaning] = {}
        """Of each example, once it is known."""
        self.is_watching = False
        """Whether the reference is to report its effects on its inputs."""
        self.first: dict[SweepCase, Observed] = {}
        self._subject, self._options, self._reference = subject, options, reference
        self._launches, self._explored = launches, set[int]()

    def explore(
        self, case: SweepCase, answers: Callable[[bool], AnswerKey], *, is_guessed: bool
    ) -> None:
        """`is_guessed` says that its outputs are only the parameters that nothing else fills."""
        example, inputs, reference = (
            case.point.example,
            self._subject.inputs_of(case),
            self._reference,
        )
        if example in self._explored:
            return
        self.meanings.pop(example, None)
        shared, real, effects = answers(False), key_of(case.values), None
        try:
            results = [] if reference.is_own or reference.is_identity else shared.of(real).outputs
        except ReferenceFailed:
            if not ((effects := self._effects(answers)).returns_none and effects.changed):
                raise
            self.meanings[example] = Meaning(effects.changed)
            results = (shared := answers(True)).of(real).outputs
        given = shared.draws.of(real)
        decoys = given if case.has_plain_decoys else shared.draws.of(DECOY)
        buffers = self._buffers(case, shared, results)
        own = CaseArrays(inputs=inputs, outputs=buffers, values=given, decoys=decoys)
        launch = self._first_launch(
            case, own, is_guessed=bool(buffers) and is_guessed, are_expected=bool(results)
        )
        changed = [position for position, t in enumerate(inputs) if t.name in launch.changed]
        if not (self._options.in_place or reference.is_identity):
            count = len(buffers or launch.returned or ())
            is_needed = changed or not count or not self._explored
            effects = effects or (self._effects(answers) if is_needed else Effects())
            found = in_place.meaning(given, results, effects, count, changed)
            kept = {*found.states, *effects.returned}
            if not changed and (left := [n for n in effects.changed if n not in kept]):
                self._subject.notes = [Note("in-place", _LEFT_ALONE.format(inputs[left[0]].name))]
            if reference.is_own and not count:
                found = Meaning((), dict(enumerate(changed)))
            self.meanings[example] = found
            answers(bool(found.states))
        known = len(buffers) + len(self._subject.in_place(case))
        if buffers and len(results) > known:
            raise self._unfilled(f"the reference gives {len(results)}")
        self.first = {case: launch}
        if all(tensor.elements for tensor in inputs) or self._subject.in_place(case):
            self._explored.add(example)

    def _buffers(
        self, case: SweepCase, shared: AnswerKey, results: Sequence[Array]
    ) -> tuple[Tensor, ...]:
        """One for each of its parameters for outputs."""
        count, inputs = len(self._subject.output_parameters), self._subject.inputs_of(case)
        models = inputs if self._reference.is_identity else inputs[:1] * count
        found = self._subject.declared(case) or list(starmap(outputs.like, enumerate(models)))
        if count and results and not self._subject.declared(case):
            natural = shared.own_result_types
            meant = outputs.meant_types(case.input_types, results, natural)
            found = outputs.of_arrays(results, natural if case.has_wide_outputs else meant)
        if len(found) < count:
            raise self._unfilled(f"{len(found)} are expected")
        return tuple(found[:count])

    def _first_launch(
        self, case: SweepCase, own: CaseArrays, *, is_guessed: bool, are_expected: bool
    ) -> Observed:
        """A parameter that was only guessed to take an output may be a scalar's. Raises UsageError
        if the launch suggests that. `are_expected` says that a reference gives so many results."""
        try:
            (launch,) = self._launches(case, own, ["decoy"])
        except Fault as fault:
            if is_guessed and fault.finding.is_refusal:
                raise self._unfilled(fault.finding.symptom) from fault
            raise
        if is_guessed and launch.returned:
            filled = {one.tobytes() for one in launch.outputs}
            if any(one.tobytes() not in filled for one in launch.returned):
                raise self._unfilled("it returns other arrays")
        may_need_none = not are_expected or any(t.name in launch.changed for t in own.inputs)
        is_unwritten = any(t.elements and t.name not in launch.changed for t in own.outputs)
        if is_guessed and may_need_none and is_unwritten:
            raise self._unfilled("it does not write them all")
        return launch

    def _unfilled(self, why: str) -> UsageError:
        names = listing(self._subject.output_parameters)
        return UsageError(
            f"Nothing fills the op's parameters {names}, so they were taken for its outputs; but "
            f"{why[0].lower()}{why[1:].rstrip('.')}. Give each an --input, a --field or an "
            "--output."
        )

    def _effects(self, answers: Callable[[bool], AnswerKey]) -> Effects:
        if isinstance(self._options.reference, str | None):
            return Effects()
        self.is_watching = True
        try:
            shared = answers(True)
            point, values = shared.draws.point, shared.draws.of(ORDINARY)
            run = partial(self._reference.results, point, values, needs_types=False)
            effects = Effects.of(first := run())
            second = run() if effects.draws else first  # a class draws its weights only once
            if Effects.of(second).draws and any(
                one.tobytes() != other.tobytes() for one, other in zip(first, second, strict=True)
            ):
                raise UsageError(
                    "The reference's results are random, so it cannot judge an op. Make the random "
                    "numbers an input of both."
                )
            return effects
        finally:
            self.is_watching = False
            answers(True)
