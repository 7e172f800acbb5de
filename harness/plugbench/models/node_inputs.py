"""A plugin node's inputs as a check takes them: types, shapes to sweep, and real values."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from plugbench.core.array_files import ArrayFile
from plugbench.core.errors import CannotRun
from plugbench.models import shape_terms
from plugbench.models.dimensions import Assignment, Dimensions
from plugbench.models.inference import Inference
from plugbench.models.node_plugin import MOST_TOLD_APART, NodePlugin, Unshaped
from plugbench.models.probes import Probes, distinct
from plugbench.models.standard_ops import MOST_COMPUTED, Known
from plugbench.models.supplied import Supplied
from plugbench.spec import shapes
from plugbench.spec.inputs import Input, Listed
from plugbench.spec.shapes import Limits, Shape, SymbolicShape, Term

_MOST_ADDED_ELEMENTS = 1 << 25


class NodeInputs(NamedTuple):
    settings: dict[str, Any]
    """They take the place of the model's. None for those that the node does not need."""
    likeness: object
    """The same for nodes whose inputs differ in their names and their weights alone."""
    where: str = ""
    """The model's sizes, if the node needs a check for each set of them."""


class InputMaker:
    def __init__(
        self,
        inference: Inference,
        dimensions: Dimensions,
        supplied: Mapping[str, Supplied],
        on_host: Collection[str],
    ) -> None:
        self._inference, self._dimensions = inference, dimensions
        self._supplied, self._on_host = supplied, on_host
        self.probes = Probes(dimensions, inference)

    def of(self, own: NodePlugin) -> Iterator[NodeInputs]:
        """Raises CannotRun."""
        if not own.tensor_inputs:
            raise CannotRun("it has no input, and a check needs one")
        if self._has_varying_integers(own):
            for one in self._examples(own, self.probes.together):
                where = ", ".join(f"{name}={one[name]}" for name in self.probes.names)
                yield self._made(own, one, [self._fixed(own, one)], {})._replace(where=where)
        elif named := self._named(own):
            profile = self.probes.of_profile() if not self._given_shapes(own) else []
            is_swept = any(term.symbol for terms in named.terms for term in terms)
            turns = [self._fixed(own, one) for one in profile if is_swept]
            yield self._made(own, self.probes.usual, [*turns, named.terms], named.sizes)
        else:
            examples = self._examples(own, self.probes.all)
            yield self._made(own, examples[0], [self._fixed(own, one) for one in examples], {})

    def _known(self, own: NodePlugin, at: Assignment) -> list[Known]:
        found = self._inference.at(at)
        return [found[name] for name in own.node.inputs]

    def _shapes(self, own: NodePlugin, at: Assignment) -> list[Shape]:
        """Raises Unshaped."""
        known, found = self._known(own, at), []
        for position in own.tensor_inputs:
            if (shape := known[position].whole_shape) is None:
                raise self._unshaped(own.node.inputs[position], known[position])
            found.append(shape)
        return found

    def _unshaped(self, name: str, known: Known) -> Unshaped:
        what = "shape" if known.element_type else "type and shape"
        names = self.probes.names if self._inference.rejecting(self.probes.usual) else ()
        hint = (
            f" The model may need other sizes: `--size` sets {', '.join(names)}." if names else ""
        )
        return Unshaped(
            f"the {what} of its input {name!r} cannot be inferred.{hint} Give it as in "
            f"`--input {name}:fp16:Bx64`; or its real values, as in `--input {name}:values.npy`"
        )

    def _fixed(self, own: NodePlugin, at: Assignment) -> list[SymbolicShape]:
        return [tuple(map(Term, shape)) for shape in self._shapes(own, at)]

    def _given_shapes(self, own: NodePlugin) -> dict[int, Shape]:
        """Of the arrays that the user gives, by position among the tensor inputs."""
        each = (self._supplied.get(own.node.inputs[position]) for position in own.tensor_inputs)
        found = enumerate(one.known.whole_shape if one else None for one in each)
        return {number: shape for number, shape in found if shape is not None}

    def _has_varying_integers(self, own: NodePlugin) -> bool:
        """Such as lengths that the model takes from its shapes. Random ones would be wrong."""
        columns = zip(*(self._known(own, one) for one in self.probes.all), strict=True)
        for position, column in enumerate(columns):
            computed = [
                one for one in column if one.read and not one.file and one.whole_shape is not None
            ]
            is_given = own.node.inputs[position] in self._supplied
            is_integer = computed and not own.dtype_at(position, computed[0]).is_float
            if is_integer and not is_given and _differ(computed):
                return True
        return False

    def _named(self, own: NodePlugin) -> shape_terms.NamedShapes | None:
        if not all(map(self.probes.is_taken, self.probes.all)):
            return None
        try:
            each = list(zip(*(self._shapes(own, one) for one in self.probes.all), strict=True))
        except Unshaped:  # the model does not take every size
            return None
        found = shape_terms.named(self.probes.all, each, self._dimensions)
        return found and shape_terms.pinned(found, self._given_shapes(own))

    def _examples(self, own: NodePlugin, more: Sequence[Assignment]) -> list[Assignment]:
        """Those that were asked for, and those of `more` that are sound. Raises CannotRun."""
        pins, given = self._pins(own), self._given_shapes(own)
        asked, added = ([{**one, **pins} for one in each] for each in (self.probes.asked(), more))
        found = distinct([*asked, *(one for one in added if self._is_sound(own, one))])
        each = [self._shapes(own, one) for one in found]
        unlike = [[n for n, shape in given.items() if seen[n] != shape] for seen in each]
        if all(unlike):
            number = unlike[0][0]
            raise CannotRun(
                f"the array for {own.node.inputs[own.tensor_inputs[number]]!r} is "
                f"{shapes.text_of(given[number])}, where the model has "
                f"{shapes.text_of(each[0][number])}. Give another array, or with `--size` the "
                "sizes that this one was recorded at"
            )
        return [one for one, wrong in zip(found, unlike, strict=True) if not wrong]

    def _is_sound(self, own: NodePlugin, at: Assignment) -> bool:
        """The model takes them, and dimensions that agree at both round sizes agree there too."""
        try:
            *round_ones, these = (self._shapes(own, one) for one in (*self.probes.together[:2], at))
        except Unshaped:
            return False
        if max(map(math.prod, these)) > _MOST_ADDED_ELEMENTS or not self.probes.is_taken(at):
            return False
        axes = [(n, axis) for n, shape in enumerate(these) for axis in range(len(shape))]
        usual = [tuple(one[n][axis : axis + 1] for one in round_ones) for n, axis in axes]
        actual = [these[n][axis] for n, axis in axes]
        return len({*usual}) == len({*zip(usual, actual, strict=True)})

    def _pins(self, own: NodePlugin) -> dict[str, int]:
        """The model's sizes that can be read off the arrays given."""
        found = {}
        for number, shape in self._given_shapes(own).items():
            name = own.node.inputs[own.tensor_inputs[number]]
            each = [self._inference.at(one)[name].shape or () for one in self.probes.all]
            for axis, size in enumerate(shape):
                for symbol in self.probes.names:
                    pairs = zip(each, self.probes.all, strict=True)
                    if all(
                        seen[axis : axis + 1] in ((one[symbol],), (None,), ())
                        for seen, one in pairs
                    ):
                        found[symbol] = size
        return found

    def _made(
        self,
        own: NodePlugin,
        at: Assignment,
        turns: Sequence[Sequence[SymbolicShape]],
        sizes: Mapping[str, tuple[int, ...] | Limits],
    ) -> NodeInputs:
        known, turns = self._known(own, at), list(dict.fromkeys(map(tuple, turns)))
        tensors = [own.node.inputs[position] for position in own.tensor_inputs]
        names, made, likeness = input_names(tensors), [], []
        for number, position in enumerate(own.tensor_inputs):
            each = [turn[number] for turn in turns]
            each = each if len({*each}) > 1 else each[:1]
            one, values = self._input(own, position, names[number], each, known[position])
            made.append(one)
            likeness.append((str(one.dtype), tuple(each), values))
        settings = {
            "inputs": made,
            "sizes": sizes,
            "shape_inputs": own.shape_values(known),
            "host_inputs": [n for n, t in zip(names, tensors, strict=True) if t in self._on_host],
        }
        places = tuple(tensor in self._on_host for tensor in tensors)
        alike = (*likeness, places, repr(settings["sizes"]), repr(settings["shape_inputs"]))
        return NodeInputs({key: value or None for key, value in settings.items()}, alike)

    def _input(
        self, own: NodePlugin, position: int, name: str, shape: list[SymbolicShape], known: Known
    ) -> tuple[Input, object]:
        """With what tells its values from those of a like node's input."""
        tensor, dtype = own.node.inputs[position], own.dtype_at(position, known)
        supplied = self._supplied.get(tensor)
        types = (supplied and supplied.given.dtype) or dtype
        if supplied and supplied.given.values is not None:
            values = supplied.given.values
            is_whole = isinstance(values, ArrayFile) and supplied.given.shape is None
            return Input(name, types, None if is_whole else shape, values), tensor
        is_setting = not dtype.is_float and math.prod(known.whole_shape or ()) <= MOST_TOLD_APART
        told_apart = known.identity(MOST_TOLD_APART) if is_setting else "weights"
        if known.file:
            return Input(name, types, None, known.file), told_apart if known.is_weights else tensor
        values = known.values()
        column = (self._known(own, one)[position] for one in self.probes.all)
        if values is None or (dtype.is_float and _differ(column)):
            return Input(name, types, shape), None
        numbers = told_apart if dtype.is_float else tuple(values.ravel().tolist())
        return Input(name, types, shape, Listed(values)), numbers


def _differ(tensors: Iterable[Known]) -> bool:
    return len({one.identity(MOST_COMPUTED) for one in tensors}) > 1


def input_names(tensors: Sequence[str]) -> list[str]:
    """As a check takes them.

    >>> input_names(["/layer.0/Add_output_0", "x:0", "x:0", "output0", "workspace", "/"])
    ['layer.0_Add_output_0', 'x_0', 'x_0_2', 'output0_3', 'workspace_4', '_5']
    """
    found: list[str] = []
    for position, tensor in enumerate(tensors):
        name = re.sub(r"[^\w.-]+", "_", tensor).strip("_.-")[-80:].lstrip(".-")
        while name in found or re.fullmatch(r"|workspace|output\d+", name):
            name += f"_{position}"
        found.append(name)
    return found
