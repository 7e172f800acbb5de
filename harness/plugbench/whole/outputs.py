"""Holds one engine's tensors against another's.

The expected engine also runs on inputs that are moved by one rounding. From there on it rounds
otherwise in every layer, so what that does to a tensor is what rounding explains.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from plugbench.core import dtypes
from plugbench.core.plan import Array
from plugbench.graphs import evaluation
from plugbench.graphs.evaluation import FLOATS
from plugbench.graphs.flow import Flow
from plugbench.graphs.graph import Node
from plugbench.models.original import marks
from plugbench.models.original.marks import Marks
from plugbench.models.results import OutputError
from plugbench.models.running import divergence
from plugbench.spec import precision
from plugbench.trt.whole.recipe import ModelRecipe
from plugbench.whole.in_worker import Arrays

_MARGIN = 4
_LEAST_ROUNDINGS = 4
"""For a model whose inputs are integers, and cannot be moved."""
_SHAKES = 2


def rounding_of(recipe: ModelRecipe, flows: Sequence[Flow]) -> float:
    """Of the coarsest arithmetic that the builder may choose. int8 counts as bf16."""
    types = {dtypes.parse(FLOATS[number]) for flow in flows for number in flow.float_types}
    types |= {dtypes.BF16 if one == dtypes.INT8 else one for one in recipe.precisions}
    own = precision.implied_by(types)
    return max(own.rounding, own.approximation, precision.TF32.rounding if recipe.has_tf32 else 0)


def shaken(inputs: Arrays, rounding: float) -> list[Arrays]:
    """Whole numbers are exact, and masks are made of them."""
    rng = np.random.default_rng(0)

    def moved(array: Array) -> Array:
        wide = array.astype(np.float32)
        shares = rng.uniform(-2 * rounding, 2 * rounding, min(wide.size, 65_521)).astype(np.float32)
        return np.asarray(wide * (1 + np.resize(shares, wide.shape) * (wide != np.round(wide))))

    return [
        {name: moved(one) if evaluation.is_float(one) else one for name, one in inputs.items()}
        for _ in range(_SHAKES)
    ]


class ExpectedTensors:
    def __init__(self, results: Sequence[Arrays], rounding: float) -> None:
        """The results on the inputs, and then on the shaken ones."""
        self.tensors, *self._shaken = results
        self._noise = functools.cache(self._noise_of)
        self._least = _LEAST_ROUNDINGS * rounding

    def _noise_of(self, name: str) -> float:
        return max(divergence.error(own[name], self.tensors[name]) for own in self._shaken)

    def error(self, name: str, got: Array, theirs: str) -> OutputError:
        expected = self.tensors[theirs]
        noise = self._noise(theirs)
        allowed = _MARGIN * max(noise, self._least if evaluation.is_float(expected) else 0)
        got = (
            got.reshape(expected.shape)
            if np.squeeze(got).shape == np.squeeze(expected).shape
            else got
        )
        return OutputError(
            name, divergence.error(got, expected), max(allowed, np.finfo(float).tiny)
        )

    def errors(self, got: Arrays, names: Mapping[str, str]) -> list[OutputError]:
        """`names` go from those of `got` to its own."""
        return [self.error(ours, got[ours], theirs) for ours, theirs in names.items()]

    def first_differing(self, got: Arrays, flow: Flow) -> tuple[Node, str] | None:
        """A tensor that it lacks may only be a step that its model takes in another way. So one
        counts only if some way from it to an output differs throughout."""
        own = Marks({name: marks.of(array) for name, array in self.tensors.items()})
        nodes, is_lost = flow.needed_for(flow.graph.outputs), dict[str, bool]()

        def candidates(name: str) -> Iterator[str]:
            yield from [name] if name in self.tensors else []
            yield from own.nearest(marks.of(got[name]), 1)

        def has_like(name: str) -> bool:
            each = (self.error(name, got[name], theirs) for theirs in candidates(name))
            return any(one.error <= one.allowed for one in each)

        for name in (name for node in reversed(nodes) for name in node.outputs if name):
            later = (n for node in flow.readers[name] for n in node.outputs if n in is_lost)
            leads_on = [is_lost[n] for n in later if not flow.are_free([n])]
            is_due = any(leads_on) or name in flow.graph.outputs
            is_lost[name] = is_due and not (name in got and has_like(name))
        each = ((node, name) for node in nodes for name in node.outputs)
        return next((one for one in each if one[1] in got and is_lost[one[1]]), None)
