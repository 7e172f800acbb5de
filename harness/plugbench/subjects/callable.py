"""A Python callable as the subject of a check."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any, cast

from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.cases.case_arrays import CaseArrays
from plugbench.cases.draws import ORDINARY, key_of
from plugbench.cases.point import Point
from plugbench.core import arrays
from plugbench.core.array_library import Library
from plugbench.core.dtypes import FP32
from plugbench.core.errors import CannotRun, ReferenceFailed, UsageError, listing
from plugbench.core.finding import Fault, Note
from plugbench.core.judge import DECOY
from plugbench.core.ops import Arguments, Invocation
from plugbench.core.plan import Array, Tensor
from plugbench.execute.workers import Worker
from plugbench.hosts import placing
from plugbench.oracle.answer_key import AnswerKey
from plugbench.oracle.reference import Reference
from plugbench.oracle.reference_arguments import Binding, Effects, size_from_axis
from plugbench.spec.options import Options
from plugbench.subjects import conventions, in_place, launches, outputs
from plugbench.subjects.conventions import Clues, Convention
from plugbench.subjects.in_place import Meaning
from plugbench.subjects.launches import Observed
from plugbench.subjects.subject import Subject
from plugbench.verify.buffers import Draw

_LEFT_ALONE = (
    "The reference changes {0!r}, and the op does not. That was taken for scratch space. If it is "
    "a state, have the reference return it too."
)


class CallableSubject(Subject):
    promises_capture = False

    def __init__(self, options: Options, worker: Worker, reference: Reference) -> None:
        """The reference's code hints at how it is to be called."""
        super().__init__(options, worker)
        self.guess: bool | None = None
        """Whether it takes arrays, once launches have shown what its signature does not."""
        self._is_ambiguous = False
        self._reference = reference
        self._library: Library | None = None
        self._meanings: dict[int, Meaning] = {}
        """Of each example, once it is known."""
        self._explored: set[int] = set()
        self._is_watching = False
        self._first: dict[SweepCase, Observed] = {}

    @functools.cached_property
    def convention(self) -> Convention:
        options, example, reference = self._options, self._options.examples[0], self._reference
        used = {*reference.libraries}
        hint: Library | None = used.pop() if len(used) == 1 else None
        if options.task or any(spec.expression for spec in example.inputs):
            hint = "torch" if options.task or options.has_torch_examples else "numpy"
        fields = list(options.keywords)
        given = placing.given_with(
            Arguments(inputs=[spec.name for spec in example.inputs], scalars=example.scalars),
            example.inputs,
            fields,
        )
        clues = Clues(
            inputs=[name for name, _ in given],
            fields=fields,
            outputs=[spec.name for spec in options.outputs],
            of_reference=reference.parameters,
            library=hint,
            returns=options.returns,
        )
        found = self._worker.call(partial(conventions.of, cast(Any, options.op), clues))
        both = found.outline, reference.outline
        if unused := [name for name in fields if not any(one.takes(name) for one in both)]:
            raise UsageError(
                f"Nothing takes the field {unused[0]!r}. The op's parameters are: "
                f"{listing(both[0].names)}. The reference's are: {listing(both[1].names)}."
            )
        self._is_ambiguous = found.takes_arrays is None
        return found

    @property
    def could_be_either(self) -> bool:
        """Whether neither its signature nor a launch has shown how to call it."""
        return self._is_ambiguous and self.guess is None

    @property
    def takes_arrays(self) -> bool:
        return bool(self.convention.takes_arrays or self.guess)

    @property
    def output_parameters(self) -> Sequence[str]:
        return self.convention.outputs if self.takes_arrays else ()

    @property
    def returns(self) -> bool:
        return self.takes_arrays and not self.output_parameters

    @property
    def is_torch(self) -> bool:
        return self.takes_arrays and self.convention.libraries[0] == "torch"

    @functools.cached_property
    def why_one_shape(self) -> str | None:
        options, names = self._options, self._options.sizes_in_fields
        if any(one.scalars != options.examples[0].scalars for one in options.examples):
            return "its examples have different scalars"
        with contextlib.suppress(Fault):  # each case reports an op that cannot be loaded
            if names and (self.convention.outline.is_class or self._reference.outline.is_class):
                return "its instance may be made for one shape"
        each = (size_from_axis(one, name) for name in names for one in sweep.points(options))
        is_fixed = any(isinstance(size, int) for size in each)
        return "a field has a size that no axis gives" if is_fixed else None

    @property
    def _shares_weights(self) -> bool:
        both = self.convention.outline, self._reference.outline
        return all(one.is_module for one in both) and any(one.is_class for one in both)

    def op_for(self, case: SweepCase) -> Invocation:
        options, point = self._options, case.point
        library = self._library or self.convention.libraries[0]
        return Invocation(
            cast(Any, options.op),
            library if self.takes_arrays else None,
            replace(self.binding(point).arguments, outputs=self.output_parameters),
            cast(Any, options.reference) if self._shares_weights else None,
        )

    def binding(self, point: Point) -> Binding:
        plain = super().binding(point)
        names = self.output_parameters or plain.arguments.results
        return replace(
            plain,
            arguments=replace(plain.arguments, results=names, fits_weights=self._shares_weights),
            states=self._meaning(point).states,
            is_watched=self._is_watching,
        )

    def cases_like(self, plain: SweepCase) -> Sequence[SweepCase]:
        return [plain]

    def in_fp32(self, case: SweepCase) -> SweepCase:
        point = case.point
        wide = tuple(FP32 if dtype.is_float else dtype for dtype in point.dtypes)
        is_listed = all(dtype in one.dtypes for dtype, one in zip(wide, point.inputs, strict=True))
        return SweepCase(point=replace(point, dtypes=wide) if is_listed else point)

    def inputs_of(self, case: SweepCase) -> tuple[Tensor, ...]:
        may_be_torch = self.takes_arrays and "torch" in self.convention.libraries
        may_flip = not (self._worker.device.is_gpu or may_be_torch)
        return tuple(case.input_tensors(keeps_strides=True, may_flip=may_flip))

    def declared(self, case: SweepCase) -> Sequence[Tensor]:
        inputs = self.inputs_of(case)
        asked = outputs.asked_for(self._options.outputs, case.point, inputs[0])
        for tensor in asked:
            tensor.in_whole_bytes()  # raises CannotRun
        found = [] if self.returns else asked
        aliases = sorted(self._meaning(case.point).aliases.items()) if found else []
        return found + [outputs.like(number, inputs[position]) for number, position in aliases]

    def _meaning(self, point: Point) -> Meaning:
        return self._meanings.get(point.example, Meaning()) if self.takes_arrays else Meaning()

    def in_place(self, case: SweepCase) -> Mapping[int, int]:
        return self._options.in_place or self._meaning(case.point).aliases

    def explore(self, case: SweepCase, answers: Callable[[bool], AnswerKey]) -> None:
        """Whose arrays it takes, and which inputs it is meant to change."""
        example, inputs, reference = case.point.example, self.inputs_of(case), self._reference
        if not self.takes_arrays or example in self._explored:
            return
        self._meanings.pop(example, None)
        shared, real, effects = answers(False), key_of(case.values), None
        try:
            results = [] if reference.is_own or reference.is_identity else shared.of(real).outputs
        except ReferenceFailed:
            if not ((effects := self._effects(answers)).returns_none and effects.changed):
                raise
            self._meanings[example] = Meaning(effects.changed)
            results = (shared := answers(True)).of(real).outputs
        given = shared.draws.of(real)
        decoys = given if case.has_plain_decoys else shared.draws.of(DECOY)
        buffers = self._buffers(case, shared, results)
        own = CaseArrays(inputs=inputs, outputs=buffers, values=given, decoys=decoys)
        launch = self._exploring(case, own, are_expected=bool(results))
        changed = [position for position, t in enumerate(inputs) if t.name in launch.changed]
        if not (self._options.in_place or reference.is_identity):
            count = len(buffers or launch.returned or ())
            is_needed = changed or not count or not self._explored
            effects = effects or (self._effects(answers) if is_needed else Effects())
            found = in_place.meaning(given, results, effects, count, changed)
            if left := [
                n
                for n in effects.changed
                if n not in (*found.states, *effects.returned) and not changed
            ]:
                self.notes = [Note("in-place", _LEFT_ALONE.format(inputs[left[0]].name))]
            if reference.is_own and not count:
                found = Meaning((), dict(enumerate(changed)))
            self._meanings[example] = found
            answers(bool(found.states))
        known = len(buffers) + len(self.in_place(case))
        if buffers and len(results) > known:
            raise self._unfilled(f"the reference gives {len(results)}")
        self._first = {case: launch}
        if all(tensor.elements for tensor in inputs) or self.in_place(case):
            self._explored.add(example)

    def _buffers(
        self, case: SweepCase, shared: AnswerKey, results: Sequence[Array]
    ) -> tuple[Tensor, ...]:
        """One for each of its parameters for outputs."""
        count, inputs = len(self.output_parameters), self.inputs_of(case)
        models = inputs if self._reference.is_identity else inputs[:1] * count
        found = self.declared(case) or list(starmap(outputs.like, enumerate(models)))
        if count and results and not self.declared(case):
            natural = shared.own_result_types
            meant = outputs.meant_types(case.input_types, results, natural)
            found = outputs.of_arrays(results, natural if case.has_wide_outputs else meant)
        if len(found) < count:
            raise self._unfilled(f"{len(found)} are expected")
        return tuple(found[:count])

    def _exploring(self, case: SweepCase, own: CaseArrays, *, are_expected: bool) -> Observed:
        """A parameter that was only guessed to take an output may be a scalar's. Raises UsageError
        if the launch suggests that. `are_expected` says that a reference gives so many results."""
        is_guessed = own.outputs and self.convention.is_guessed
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
        return UsageError(
            f"Nothing fills the op's parameters {listing(self.output_parameters)}, so they were "
            f"taken for its outputs; but {why[0].lower()}{why[1:].rstrip('.')}. Give each an "
            "--input, a --field or an --output."
        )

    def _effects(self, answers: Callable[[bool], AnswerKey]) -> Effects:
        if isinstance(self._options.reference, str | None):
            return Effects()
        self._is_watching = True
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
            self._is_watching = False
            answers(True)

    def first_results(self, case: SweepCase) -> list[Array] | None:
        launch = self._first.pop(case, None)
        return launch.outputs if launch and not (self.returns or self.in_place(case)) else None

    def results(self, case: SweepCase, own: CaseArrays, draws: Sequence[Draw]) -> list[list[Array]]:
        places = sorted(self.in_place(case).items())
        if self.returns:
            own = replace(own, outputs=tuple(own.inputs[position] for _, position in places))
        first = self._first.pop(case, None) if draws[0] == "decoy" and not places else None
        rest = draws[1:] if first else draws
        each = [*filter(None, [first]), *(self._launches(case, own, rest) if rest else ())]
        return [self._returned(one, own, places) if self.returns else one.outputs for one in each]

    def _returned(
        self, launch: Observed, own: CaseArrays, places: Sequence[tuple[int, int]]
    ) -> list[Array]:
        """With those that are in place, where it does not return them."""
        if launch.returned is None and not places:
            raise CannotRun(
                "it returned None. Have it return its results; or, if it changes an input in "
                f"place, say which, as in `--in-place 0={own.inputs[0].name}`"
            )
        stated = [spec.dtypes[0] for spec in self._options.outputs]
        found = arrays.each_read_as(launch.returned or (), stated)
        if not self._options.in_place:
            found = found[: places[0][0]] if places else found
        elif places[-1][0] < len(found):
            return found
        for (number, _), array in zip(places, launch.outputs, strict=True):
            found.insert(number, array)
        return found

    def _launches(self, case: SweepCase, own: CaseArrays, draws: Sequence[Draw]) -> list[Observed]:
        """The first call finds out whose arrays it takes."""
        job = self.job(case, own)
        if self._library or not self.takes_arrays:
            return launches.observed(job, draws, self._worker)
        faults: list[Fault] = []
        for library in self.convention.libraries:
            op = replace(self.op_for(case), library=library)
            try:
                found = launches.observed(replace(job, op=op), draws, self._worker)
            except Fault as fault:
                if not fault.finding.is_refusal:
                    raise
                faults.append(fault)
            except CannotRun:
                if not faults:
                    raise
            else:
                self._library = library
                return found
        raise faults[0]
