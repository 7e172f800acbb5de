"""From a variation, which is small, to the trial that holds its arrays."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from plugbench import formats
from plugbench.checking import elements, expecting, launching, sweep
from plugbench.checking.forms import Form, Forms
from plugbench.checking.ops.base import Question, Survey, in_forms
from plugbench.checking.request import IDENTITY, Request
from plugbench.checking.sandboxes import Sandbox
from plugbench.checking.sweep import Point
from plugbench.checking.trial import Trial
from plugbench.checking.trial_builds import TrialBuilds
from plugbench.dtypes import FP32, INT8
from plugbench.errors import CannotRun, ReferenceFailed, UsageError
from plugbench.plan import Array, Profile, Tensor
from plugbench.result import Finding, Suspect
from plugbench.units import format_bytes

_FEW_BYTES = 32
"""Two draws of so little noise may be equal."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Variation:
    point: Point
    forms: Forms | None = None
    """What is forced on a plugin; None for a callable."""
    after: Point | None = None
    """What the same instance is launched at first."""
    is_dense: bool = False
    """Whether strided arrays are made contiguous."""

    @property
    def kind(self) -> Forms:
        return self.forms or tuple(map(Form, self.point.dtypes))


class Found(Exception):
    """A fault that shows before there is a trial to run."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Preparer:
    def __init__(self, request: Request, sandbox: Sandbox) -> None:
        self._request, self._sandbox = request, sandbox
        self._reference = expecting.callable_of(request)
        self._builds = TrialBuilds(sandbox)
        self._surveyed: tuple[Point, Survey] | None = None
        self._latest: tuple[object, tuple[Array, ...], list[Array] | None] | None = None

    def survey(self, point: Point, only: Forms | None) -> Survey:
        """Raises Found or CannotRun."""
        inputs = tuple(self.inputs_of(Variation(point=point)))
        question = Question(inputs=inputs, in_place=self._request.in_place, only=only)
        answer = self._sandbox.ask(launching.survey, question)
        if isinstance(answer, Finding):
            raise Found(answer)
        count = len(inputs) + len(answer.outputs)
        if only and len(only) != count:
            raise UsageError(f"--only needs {count} entries: one for each input, then each output.")
        if answer.to_build and not only:
            answer = self._builds.completed(question, answer)
        self._surveyed = point, answer
        return answer

    def inputs_of(self, variation: Variation) -> list[Tensor]:
        point, tensors = variation.point, []
        keeps_strides = self._request.target.host == "callable" and not variation.is_dense
        for source, form, shape in zip(point.sources, variation.kind, point.shapes, strict=False):
            tensor = Tensor(
                name=source.name, dtype=form.dtype, format=form.format, shape=shape, direction="in"
            )
            array = source.array
            if (
                keeps_strides
                and array is not None
                and not array.flags.c_contiguous
                and tensor.elements
            ):
                tensor = replace(
                    tensor, strides=tuple(abs(s) // array.itemsize for s in array.strides)
                )
            tensors.append(tensor)
        return tensors

    def trial(self, variation: Variation, yardstick: Variation | None = None) -> Trial:
        """With no reference, the op's result in the yardstick is expected; or else its own.

        Raises Found, CannotRun or ReferenceFailed.
        """
        own = self._alone(variation, yardstick)
        if not variation.after:
            return own
        before = self._alone(replace(variation, point=variation.after), None)
        if [len(t.shape) for t in own.tensors] != [len(t.shape) for t in before.tensors]:
            raise CannotRun("its outputs change their rank with the shape")
        profiles = []
        for pair in zip(own.tensors, before.tensors, strict=True):
            least, most = (tuple(map(pick, pair[0].shape, pair[1].shape)) for pick in (min, max))
            profiles.append(Profile(least, most, most))
        return replace(_within(own, profiles), before=_within(before, profiles)).with_room()

    def _alone(self, variation: Variation, yardstick: Variation | None) -> Trial:
        request, inputs = self._request, tuple(self.inputs_of(variation))
        declared = self._declared(variation)
        moved = declared or [_output(n, t) for n, t in enumerate(inputs)]
        if request.moves_noise and _are_alike(inputs, moved):
            return Trial(inputs=inputs, outputs=tuple(moved), values=None)
        self._require_room(variation.point, [*inputs, *(declared or ())])
        values, results = self._values_and_results(variation, inputs)
        backwards = {
            tensor.name: tuple(axis for axis, step in enumerate(source.array.strides) if step < 0)
            for tensor, source in zip(inputs, variation.point.sources, strict=True)
            if tensor.strides and source.array is not None and not request.on_gpu
        }
        drawn = frozenset(one.name for one in variation.point.sources if one.array is None)
        trial = Trial(inputs=inputs, outputs=(), values=values, backwards=backwards, drawn=drawn)
        if results is None:
            outputs = declared or self._asked_outputs(variation.point, inputs)
            results = self._own_results(
                replace(trial, outputs=self._placed(inputs, outputs)), yardstick
            )
        elif declared:
            results = results[: len(declared)] if request.reference == IDENTITY else results
            outputs = declared
            _require_match(declared, results)
        else:
            outputs = [
                Tensor(
                    name=f"output{n}",
                    dtype=elements.of_array(r, ""),
                    shape=r.shape,
                    direction="out",
                )
                for n, r in enumerate(results)
            ]
            self._require_room(variation.point, outputs)
        is_move = request.reference == IDENTITY
        return replace(
            trial,
            outputs=self._placed(inputs, outputs),
            expected=tuple(
                elements.convert(r, t.dtype).reshape(t.shape)
                for r, t in zip(results, outputs, strict=True)
            ),
            tolerances=tuple(
                expecting.tolerance(
                    request, r, t.dtype, values, is_move=is_move and t.dtype == inputs[n].dtype
                )
                for n, (r, t) in enumerate(zip(results, outputs, strict=True))
            ),
        )

    def _declared(self, variation: Variation) -> list[Tensor] | None:
        if not variation.forms:
            return None
        known = self._surveyed
        survey = (
            known[1]
            if known and known[0] is variation.point
            else self.survey(variation.point, variation.forms)
        )
        return in_forms(survey.outputs, variation.forms[len(variation.point.sources) :])

    def _require_room(self, point: Point, tensors: Sequence[Tensor]) -> None:
        usual = 4 * sweep.MOST_EDGE_BYTES if point.edge else sweep.MOST_TENSOR_BYTES
        limit, largest = (
            self._request.max_tensor_bytes or usual,
            max(tensors, key=lambda t: t.nbytes),
        )
        if largest.nbytes > limit:
            raise CannotRun(
                f"a tensor is over the limit of {format_bytes(limit)}; --max-mib raises it"
            )

    def _values_and_results(
        self, variation: Variation, inputs: Sequence[Tensor]
    ) -> tuple[tuple[Array, ...], list[Array] | None]:
        """Formats of the same types share them."""
        point = variation.point
        key = point, [tensor.dtype for tensor in inputs]
        if not self._latest or self._latest[0] != key:
            self._latest = None
            seed = self._request.seed
            values = tuple(
                expecting.values_of(point, n, t.dtype, seed) for n, t in enumerate(inputs)
            )
            self._latest = key, values, self._results(variation, values)
        return self._latest[1:]

    def _results(self, variation: Variation, values: Sequence[Array]) -> list[Array] | None:
        # A plugin's reference works in fp32, on the rounded numbers that the plugin is given.
        wide = [
            elements.convert(array, FP32) if variation.forms and elements.is_float(dtype) else array
            for array, dtype in zip(values, variation.point.dtypes, strict=True)
        ]
        return (
            expecting.results_of(self._reference, variation.point, wide)
            if self._reference
            else None
        )

    def differs_on_decoys(self, variation: Variation, trial: Trial) -> bool:
        """Whether the reference is known to give other results for them."""
        if trial.values is None:
            return trial.nbytes > _FEW_BYTES
        with contextlib.suppress(ReferenceFailed):
            results = self._results(variation, list(map(trial.decoys, trial.inputs, trial.values)))
            return any(map(expecting.is_far, results or (), trial.expected, trial.tolerances))
        return False

    def _asked_outputs(self, point: Point, inputs: Sequence[Tensor]) -> list[Tensor]:
        first = inputs[0]
        return [
            Tensor(
                name=f"output{number}",
                dtype=first.dtype if first.dtype in source.dtypes else source.dtypes[0],
                shape=tuple(max(term.at(point.sizes), 0) for term in source.shapes[0]),
                direction="out",
            )
            for number, source in enumerate(self._request.outputs)
        ] or [_output(0, inputs[self._request.in_place.get(0, 0)])]

    def _placed(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        placed = list(outputs)
        for output, position in self._request.in_place.items():
            if output >= len(outputs):
                raise UsageError(f"in_place names output {output}, and there are {len(outputs)}.")
            shared, own = inputs[position], outputs[output]
            if (shared.shape, shared.type_and_format) != (own.shape, own.type_and_format):
                raise UsageError(f"{own} cannot be in place in {shared}. They must be alike.")
            placed[output] = shared
        return tuple(placed)

    def _own_results(self, trial: Trial, yardstick: Variation | None) -> list[Array]:
        """From a plugin as it was created, so that what a clone or a reload loses shows."""
        if yardstick and trial.values:
            inputs = tuple(self.inputs_of(yardstick))
            outputs = self._declared(yardstick) or self._asked_outputs(yardstick.point, inputs)
            values = tuple(map(elements.convert, trial.values, (t.dtype for t in inputs)))
            trial = replace(
                trial, inputs=inputs, outputs=self._placed(inputs, outputs), values=values
            )
        trial = trial.with_room()
        is_driven = self._request.target.host == "plugin"
        for one in [replace(trial, life="created")] * is_driven + [trial]:
            answer = self._sandbox.ask(launching.results_of, one, nbytes=one.nbytes, risky=True)
            if not isinstance(answer, Finding):
                return answer
            if answer.kind == "timeout":
                break
        assert isinstance(answer, Finding)
        raise Found(answer)


def _output(number: int, like: Tensor) -> Tensor:
    return replace(like, name=f"output{number}", direction="out", strides=None)


def _are_alike(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
    def told(tensors: Sequence[Tensor]) -> list[object]:
        return [(tensor.dtype, tensor.format, tensor.elements) for tensor in tensors]

    return told(inputs) == told(outputs) and all(t.format == formats.LINEAR for t in inputs)


def _within(trial: Trial, profiles: Sequence[Profile]) -> Trial:
    tensors = tuple(replace(t, profile=p) for t, p in zip(trial.tensors, profiles, strict=True))
    return replace(trial, inputs=tensors[: len(trial.inputs)], outputs=tensors[len(trial.inputs) :])


def _require_match(declared: Sequence[Tensor], results: Sequence[Array]) -> None:
    def mismatch(message: str, cause: Suspect | None, tensor: str | None = None) -> Found:
        return Found(Finding(kind="error", message=message, cause=cause, tensor=tensor))

    if len(declared) != len(results):
        raise mismatch(
            f"It declares {len(declared)} outputs, and the reference gives {len(results)}.", None
        )
    for tensor, result in zip(declared, results, strict=True):
        dtype = elements.of_array(result, "")
        told = f"It declares {tensor}, and the reference gives {dtype.name} {list(result.shape)}."
        if tensor.elements != result.size:
            raise mismatch(told, "dimensions", tensor.name)
        if (
            elements.is_float(dtype)
            and not elements.is_float(tensor.dtype)
            and tensor.dtype != INT8
        ):
            raise mismatch(told, "formats", tensor.name)
