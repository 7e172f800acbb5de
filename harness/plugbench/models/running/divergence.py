"""How far a model with its plugins is from the original, and how far rounding would take it.

Beside the run with the real plugins goes one with their references, and one in which every result
is moved by a few roundings. What that last one does to a tensor is what rounding explains there.
So is all that comes of plugins which have passed, such as a tie that falls the other way.
"""

from collections.abc import Iterator

import numpy as np

from plugbench.core import dtypes
from plugbench.core.finding import Finding
from plugbench.core.plan import Array
from plugbench.graphs import evaluation
from plugbench.graphs.evaluation import FLOATS, Value
from plugbench.graphs.flow import only_moves
from plugbench.graphs.graph import Node
from plugbench.graphs.tracks import Tracks
from plugbench.models.original import marks
from plugbench.models.original.marks import Mark
from plugbench.models.original.recorded import Original
from plugbench.models.results import OutputError
from plugbench.spec import precision

_ROUNDINGS = 8
"""So many go into the noise, which then moves whatever rounding could move past a threshold."""
_MARGIN = 4
_OF_FP32 = 2**-20
"""Two exports may sum in another order, or fold other constants."""
_UNSTEADY = 0.5
_LEAST_SIZE = 1e-6
CHOOSING = "ArgMax ArgMin Greater GreaterOrEqual Less LessOrEqual NonMaxSuppression TopK"


def error(got: Value, expected: Value) -> float:
    """The root mean square of their difference, as a share of the expected one's."""
    if not isinstance(got, np.ndarray) or np.shape(expected) != got.shape:
        return np.inf
    with np.errstate(all="ignore"):
        if got.dtype == expected.dtype == np.float32:  # ten times as quick, where that holds them
            apart, size = np.linalg.norm(got - expected), np.linalg.norm(expected)
            if np.isfinite(apart) and _LEAST_SIZE < size < np.inf:
                return float(apart / size)
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        is_same = (got == expected) | (np.isnan(got) & np.isnan(expected))
        apart = np.linalg.norm(np.where(is_same, 0, got - expected))
        size = np.linalg.norm(expected[np.isfinite(expected)])
    return float(np.nan_to_num(apart / (size or 1), nan=np.inf, posinf=np.inf))


class Divergence:
    def __init__(self, original: Original, tracks: Tracks) -> None:
        self._original, self._flow = original, tracks.flow
        self._true, self._real, self._noisy = tracks.each
        self._rng = np.random.default_rng(0)
        types = self._flow.float_types | original.flow.float_types
        coarsest = precision.implied_by(dtypes.parse(FLOATS[number]) for number in types)
        self._step = _OF_FP32 if original.rounds_alike else _ROUNDINGS * coarsest.rounding
        self._seen: dict[str, tuple[Node, Mark, float]] = {}
        """Each tensor of the run with the references, and what rounding explains of it."""
        self._diverged: set[str] = set()
        """Those of the plugins' outputs that are further from their references' than that."""
        self._doubted: set[str] = set()
        """All that is computed from a plugin that has not passed."""
        self._lacks_references = False

    def allowed(self, tensor: str) -> float:
        passed = 0 if tensor in self._doubted else error(self._real.get(tensor), self._true[tensor])
        return self._of_noise(tensor) + passed

    def _of_noise(self, tensor: str) -> float:
        return _MARGIN * (error(self._noisy.get(tensor), self._true[tensor]) + self._step)

    def _is_off(self, tensor: str) -> bool:
        true = self._true.get(tensor)
        return true is not None and error(self._real.get(tensor), true) > self._of_noise(tensor)

    def after_plugin(self, node: Node, rounding: float, *, has_passed: bool | None) -> None:
        """`rounding` is the share by which its results may be off. None has no reference."""
        self._lacks_references |= has_passed is None
        self.after(node, _ROUNDINGS * rounding)
        off = {name for name in node.outputs if self._is_off(name)}
        is_smooth = all(evaluation.is_float(self._true.get(n)) for n in node.outputs if n)
        if has_passed is False or (off and is_smooth and not any(map(self._is_off, node.inputs))):
            self._doubted.update(filter(None, node.outputs))
            self._diverged |= off

    def after(self, node: Node, step: float = 0) -> None:
        if not self._doubted.isdisjoint(node.inputs):
            self._doubted.update(filter(None, node.outputs))
        for name in (n for n in node.outputs if isinstance(self._true.get(n), np.ndarray)):
            if name in self._flow.sized or only_moves(node):
                continue
            if evaluation.is_float(self._noisy.get(name)):
                self._noisy[name] = self._shaken(self._noisy[name], max(self._step, step))
            mark, noisy = marks.of(self._true[name]), self._noisy.get(name)
            noise = 1 if noisy is None else marks.apart(mark, marks.of(noisy))
            self._seen[name] = node, mark, _MARGIN * (noise + self._step)

    def _shaken(self, array: Array, step: float) -> Array:
        """Whole numbers are exact, and masks and indices are made of them."""
        shares = self._rng.uniform(-step, step, min(array.size, 65_521)).astype(array.dtype)
        return np.asarray(array * (1 + np.resize(shares, array.shape) * (array != np.round(array))))

    def of_outputs(self) -> Iterator[OutputError]:
        """Those that both models have reached, and that are the same thing in both."""
        for ours, theirs in self._original.outputs.items():
            expected = self._original.results.get(theirs)
            if not (isinstance(expected, np.ndarray) and ours in self._real and ours in self._true):
                continue
            if self._lacks_references and np.shape(self._true[ours]) != expected.shape:
                continue
            own = OutputError(ours, error(self._real[ours], expected), self.allowed(ours))
            is_tied = np.inf > own.error > own.allowed and self._is_a_tie(ours)
            yield own._replace(allowed=max(own.error, _UNSTEADY)) if is_tied else own

    def _is_a_tie(self, output: str) -> bool:
        """Whether weights that are rounded otherwise have changed a choice, and nothing before."""
        if self._step < precision.FP16.rounding or output in self._doubted:
            return False
        if node := self._first_diverging(output):
            return node.kind == "standard" and node.op_type in CHOOSING.split()
        return not evaluation.is_float(self._true[output])

    def finding(self, worst: OutputError) -> Finding:
        told = in_words(worst, "With its plugins, the model's output", self._original.name)
        if node := self._first_diverging(worst.name):
            told += f" The first node that diverges is the {node.op_type} node {node.name}."
        return Finding(
            kind="wrong-values", symptom=told, tensor=worst.name, node=node.name if node else None
        )

    def _first_diverging(self, output: str) -> Node | None:
        """A tensor that the original lacks may only be a step that it takes in another way. So it
        counts if all that is computed from it is lacking too."""
        flow, lost = self._flow, set[str]()
        made = [name for node in flow.needed_for([output]) for name in node.outputs if name]
        computed = set(made) - flow.sized - flow.constants
        for name in (name for name in reversed(made) if name in computed):
            later = computed.intersection(n for node in flow.readers[name] for n in node.outputs)
            seen = self._seen.get(name)
            if later <= lost and not (seen and self._original.marks.nearest(*seen[1:])):
                lost.add(name)
        suspects = computed & (lost | self._diverged)
        return next((own[0] for name, own in self._seen.items() if name in suspects), None)


def is_unsteady(own: OutputError) -> bool:
    """Whether rounding alone changes it, so that its difference says nothing."""
    return own.allowed >= _UNSTEADY and own.error > _OF_FP32


def in_words(worst: OutputError, whose: str, original: str) -> str:
    how = f"by {worst.error:.2g} of its size"
    how = how if np.isfinite(worst.error) else "in its shape, or in where it is finite"
    told = f"{whose} {worst.name!r} differs from that of {original} {how}."
    return f"{told} Rounding explains {worst.allowed:.2g}."
