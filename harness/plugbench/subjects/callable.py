"""A Python callable as the subject of a check."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.cases.case_arrays import CaseArrays
from plugbench.cases.point import Point
from plugbench.core import arrays
from plugbench.core.array_library import Library
from plugbench.core.dtypes import FP32
from plugbench.core.errors import CannotRun, UsageError, listing
from plugbench.core.finding import Fault
from plugbench.core.ops import Arguments, Invocation
from plugbench.core.plan import Array, Tensor
from plugbench.execute.workers import Worker
from plugbench.hosts import placing
from plugbench.oracle.answer_key import AnswerKey
from plugbench.oracle.reference import Reference
from plugbench.oracle.reference_arguments import Binding, size_from_axis
from plugbench.spec.options import Options
from plugbench.subjects import conventions, launches, outputs
from plugbench.subjects.conventions import Clues, Convention
from plugbench.subjects.exploring import Explorer
from plugbench.subjects.in_place import Meaning
from plugbench.subjects.launches import Observed
from plugbench.subjects.subject import Subject
from plugbench.verify.buffers import Draw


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
        self._explorer = Explorer(self, options, reference, self._launches)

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
            self._worker.portable(options.op),
            library if self.takes_arrays else None,
            replace(self.binding(point).arguments, outputs=self.output_parameters),
            self._worker.portable(options.reference) if self._shares_weights else None,
        )

    def binding(self, point: Point) -> Binding:
        plain = super().binding(point)
        names = self.output_parameters or plain.arguments.results
        return replace(
            plain,
            arguments=replace(plain.arguments, results=names, fits_weights=self._shares_weights),
            states=self._meaning(point).states,
            is_watched=self._explorer.is_watching,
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
        return (
            self._explorer.meanings.get(point.example, Meaning())
            if self.takes_arrays
            else Meaning()
        )

    def in_place(self, case: SweepCase) -> Mapping[int, int]:
        return self._options.in_place or self._meaning(case.point).aliases

    def explore(self, case: SweepCase, answers: Callable[[bool], AnswerKey]) -> None:
        if self.takes_arrays:
            self._explorer.explore(case, answers, is_guessed=self.convention.is_guessed)

    def first_results(self, case: SweepCase) -> list[Array] | None:
        launch = self._explorer.first.pop(case, None)
        return launch.outputs if launch and not (self.returns or self.in_place(case)) else None

    def results(self, case: SweepCase, own: CaseArrays, draws: Sequence[Draw]) -> list[list[Array]]:
        places = sorted(self.in_place(case).items())
        if self.returns:
            own = replace(own, outputs=tuple(own.inputs[position] for _, position in places))
        first = self._explorer.first.pop(case, None) if draws[0] == "decoy" and not places else None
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
