"""Holds one engine's tensors against another's.

The expected engine also runs on inputs that are moved by one rounding. From there on it rounds
otherwise in every layer, so what that does to a tensor is what rounding explains.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
_MARGIN_OF_ONE = 8
"""One element may be off by so many times what a whole tensor may."""
_LEAST_ROUNDINGS = 4
_SHAKES = 2
CHOOSING = {*divergence.CHOOSING.split(), "Ceil", "Floor", "Round", "Sign"}


@dataclass(frozen=True, kw_only=True)
class EngineTolerance:
    rounding: float
    """Of the coarsest arithmetic that the builder or a plugin may use."""
    relative: float
    absolute: float = 0.0
    """These two count as noise, however little the moved inputs change."""
    is_smooth: bool = True
    """Whether rounding can tip no choice, which would move some elements by any amount."""

    @classmethod
    def of(
        cls, recipe: ModelRecipe, flows: Sequence[Flow], inputs: Arrays, stated: Mapping[str, Any]
    ) -> "EngineTolerance":
        """`stated` has the user's `precision`, `rtol` and `atol`. int8 counts as bf16."""
        types = {dtypes.parse(FLOATS[number]) for flow in flows for number in flow.float_types}
        types |= {dtypes.BF16 if one == dtypes.INT8 else one for one in recipe.precisions}
        kinds = [precision.implied_by(types), stated.get("precision")]
        kinds += [precision.TF32] if recipe.has_tf32 else []
        rounding = max(max(one.rounding, one.approximation) for one in kinds if one)
        nodes = [n for flow in flows for n in flow.graph.nodes if not flow.are_free(n.inputs)]
        # Whole numbers cannot be moved. What follows from them gathers errors as a random walk.
        walked = math.sqrt(len(nodes) / len(flows)) / 2
        is_moved = all(evaluation.is_float(one) and np.any(one % 1) for one in inputs.values())
        roundings = max(_LEAST_ROUNDINGS, 0 if is_moved else walked)

        def largest(key: str) -> float:
            return max((one for t, one in stated.get(key, {}).items() if t in types), default=0.0)

        return cls(
            rounding=rounding,
            relative=max(roundings * rounding, largest("rtol")),
            absolute=largest("atol"),
            is_smooth=all(node.op_type not in CHOOSING for node in nodes),
        )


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


def _size(array: Array) -> float:
    """The root mean square of its finite elements, or else 1."""
    finite = array[np.isfinite(array)].astype(np.float64)
    return float(np.linalg.norm(finite) / math.sqrt(finite.size or 1)) or 1.0


def _of_each(got: Array, expected: Array) -> Array:
    """Each element's error, as a share of its own size and the tensor's together."""
    with np.errstate(all="ignore"):
        wide = expected.astype(np.float32)
        apart = np.abs(got.astype(np.float32) - wide) / (np.abs(wide) + _size(wide))
    return np.where(np.isfinite(apart), apart, 0)


def _count_lost(array: Array) -> int:
    return array.size - int(np.count_nonzero(np.isfinite(array)))


def _shaped_as(got: Array, expected: Array) -> Array:
    is_alike = np.squeeze(got).shape == np.squeeze(expected).shape
    return got.reshape(expected.shape) if is_alike else got


class ExpectedTensors:
    def __init__(self, results: Sequence[Arrays], tolerance: EngineTolerance) -> None:
        """The results on the inputs, and then on the shaken ones."""
        self._unshaken, *self._shaken = results
        self.tensors, self._tolerance = dict(self._unshaken), tolerance
        self._allowed = functools.cache(self._allowed_in)

    def _allowed_in(self, name: str) -> float:
        own, tolerance = self._unshaken[name], self._tolerance
        noise = max(divergence.error(one[name], own) for one in self._shaken)
        if not evaluation.is_float(own):
            return _MARGIN * noise
        absolute = tolerance.absolute and tolerance.absolute / _size(own)
        return _MARGIN * max(noise, tolerance.relative + absolute)

    def error(self, name: str, got: Array, theirs: str) -> OutputError:
        """Of the whole tensor; or of its worst element, if only that is too large. Elements
        whose expected value is not finite are left out."""
        expected = self.tensors[theirs]
        got, is_float = _shaped_as(got, expected), evaluation.is_float(expected)
        if is_float and got.shape == expected.shape and not np.isfinite(expected).all():
            got = np.where(np.isfinite(expected), got, expected)
        whole = OutputError(name, divergence.error(got, expected), self._allowed(theirs))
        if not (
            is_float and self._tolerance.is_smooth and 0 < whole.error <= whole.allowed < math.inf
        ):
            return whole
        worst, allowed = float(_of_each(got, expected).max(initial=0)), whole.allowed
        if worst > _MARGIN_OF_ONE * allowed:
            each = (_of_each(one[theirs], self._unshaken[theirs]) for one in self._shaken)
            allowed = max(allowed, *(_MARGIN * float(one.max()) for one in each))
        allowed *= _MARGIN_OF_ONE
        return OutputError(name, worst, allowed) if worst > allowed else whole

    def is_doubted(self, got: Array, theirs: str) -> bool:
        own = self.error(theirs, got, theirs)
        return own.error > own.allowed or _count_lost(got) < _count_lost(self.tensors[theirs])

    def amend(self, theirs: str, exact: Array, got: Array) -> bool:
        """Gives whether the exact values are now expected, where either engine has a finite one:
        if `got` has those, or the expected engine has lost some."""
        own = self.tensors[theirs]
        if not np.shape(exact) == own.shape == (got := _shaped_as(got, own)).shape:
            return False
        self.tensors[theirs] = np.where(np.isfinite(own) | np.isfinite(got), exact, own)
        if self.is_doubted(got, theirs) and _count_lost(own) <= _count_lost(self.tensors[theirs]):
            self.tensors[theirs] = own
        return self.tensors[theirs] is not own

    def difference(self, wrong: OutputError, got: Array, theirs: str) -> str:
        """In words that follow "it differs"."""
        expected = self.tensors[theirs]
        if (got := _shaped_as(got, expected)).shape != expected.shape:
            return f"in its shape: it is {list(got.shape)}, and not {list(expected.shape)}"
        how, is_off = "", np.isfinite(expected) & ~np.isfinite(got)
        if is_off.any():
            how = ": they are not finite"
        elif evaluation.is_float(expected):
            how = f", by {wrong.error:.2g} of its size where rounding explains {wrong.allowed:.2g}"
            is_off = _of_each(got, expected) > wrong.allowed / 2
        else:
            is_off = got != expected
        count, first = np.count_nonzero(is_off), np.unravel_index(np.argmax(is_off), got.shape)
        where = f"in {count:,} of {got.size:,} elements, first at {[*map(int, first)]}"
        return where + how if count else how.removeprefix(", ")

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
