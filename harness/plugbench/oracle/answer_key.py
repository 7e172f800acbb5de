"""What is expected of each draw of one point. All formats of the same input types share it."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plugbench.cases import integers
from plugbench.cases.draws import ORDINARY, Draws, Values, mix_of
from plugbench.core.dtypes import DType
from plugbench.core.errors import ReferenceFailed
from plugbench.core.judge import DrawKey
from plugbench.core.plan import Array
from plugbench.oracle import reach, thresholds
from plugbench.oracle.canonical import Canonical
from plugbench.oracle.numerics.expectation import Evaluate, Expectation, is_float, sample
from plugbench.oracle.reference import Reference, Way
from plugbench.spec import values

_SMALL_BYTES = 64 << 10
"""Up to this size, every draw's answer is kept."""


class Answer(NamedTuple):
    outputs: list[Array]
    """As the reference gives them."""
    to_compare: Expectation
    """In their canonical form."""


@dataclass(kw_only=True, eq=False)
class AnswerKey:
    draws: Draws
    reference: Reference
    canonical: Canonical | None = None
    needs_types: bool = False
    """Whether the outputs take their types from the reference."""
    keeps_all: bool = False
    """Whether another case will need the draws other than the ordinary one."""

    def __post_init__(self) -> None:
        self.stand_ins: dict[object, Answer] = {}
        """With no reference: the op's own results in fp32."""
        self._known: dict[DrawKey, Answer | ReferenceFailed] = {}

    @property
    def own_result_types(self) -> tuple[DType, ...] | None:
        """What the reference gives for the op's own types."""
        return self.reference.settled(self.draws.point, self.draws.types).own_results

    @property
    def _may_skip_inputs(self) -> bool:
        """Whether integers or a mask could have the reference pass over some floats."""
        return self.reference.takes_any_integers and any(
            t.numpy.kind in "iub" for t in self.draws.types
        )

    @functools.cached_property
    def unread(self) -> dict[int, Array]:
        """Masks of what the reference never reads, by the input's position."""
        takers = self.draws.takers(values.UNREAD) if self._may_skip_inputs else []
        return reach.unread(self.of(ORDINARY).to_compare, takers)

    @functools.cached_property
    def _near_thresholds(self) -> dict[int, Array]:
        takers = self.draws.takers(values.THRESHOLDS)
        return thresholds.planted(self.of(ORDINARY).to_compare, takers)

    @functools.cached_property
    def idle(self) -> int | None:
        """The position of an input that the ordinary integers hardly exercise."""
        ordinary = self.of(ORDINARY).to_compare
        return reach.idle(ordinary) if self._may_skip_inputs and ordinary.evaluate else None

    def of(self, draw: DrawKey) -> Answer:
        """Raises ReferenceFailed."""
        if draw not in self._known:
            if not self.keeps_all and self.draws.point.nbytes > _SMALL_BYTES:
                self._known = {n: one for n, one in self._known.items() if n == ORDINARY}
            try:
                self._known[draw] = self._ordinary() if draw == ORDINARY else self._other(draw)
            except ReferenceFailed as error:
                self._known[draw] = error
        if isinstance(found := self._known[draw], ReferenceFailed):
            raise found
        return found

    def _ordinary(self) -> Answer:
        first = self._evaluated(self.draws.of(ORDINARY))
        if self.reference.is_identity or all(map(has_finite, first.outputs)):
            return first
        usual = self.draws.recipe
        for recipe in self.draws.other_recipes():
            self.draws.recipe = recipe
            with contextlib.suppress(ReferenceFailed):
                other = self._evaluated(self.draws.of(ORDINARY))
                if all(map(has_finite, other.outputs)):
                    return other
        self.draws.recipe = usual
        return first

    def _other(self, draw: DrawKey) -> Answer:
        self.of(ORDINARY)  # which settles the recipe
        inputs, mix = self.draws.of(draw), mix_of(draw)
        if values.UNREAD in mix:
            inputs = tuple(
                np.where(self.unread[n], x.dtype.type(np.nan), x) if n in self.unread else x
                for n, x in enumerate(inputs)
            )
        if values.THRESHOLDS in mix:
            if not (near := self._near_thresholds):
                raise ReferenceFailed("No threshold was found at which the reference jumps.")
            inputs = tuple(near.get(n, x) for n, x in enumerate(inputs))
        if {values.INTEGERS, values.POSITIONS, values.MINUS_ONE, *integers.FEW} & set(mix):
            # Small steps first: an integer may be a count of things for the reference to make.
            sooner = [x % 2**16 if x.dtype.kind in "iu" and x.itemsize > 2 else x for x in inputs]
            shapes = [one.shape for one in self.of(ORDINARY).outputs]
            for trial in [sooner] * (values.INTEGERS in mix) + [list(inputs)]:
                if [
                    one.shape for one in self.reference.on_host(self.draws.point, trial) or ()
                ] != shapes:
                    raise ReferenceFailed("The reference does not take such integers.")
        return self._evaluated(inputs, is_swept=bool(mix))

    def _evaluated(self, inputs: Values, *, is_swept: bool = False) -> Answer:
        reference, point = self.reference, self.draws.point
        outputs = reference.results(point, inputs, needs_types=self.needs_types)
        settled = reference.settled(point, self.draws.types)

        def attempt(way: Way) -> Evaluate:
            return functools.partial(reference.attempt, point, way)

        # In a type as coarse as fp8, a probe would be rounded away.
        can_probe = all(t.itemsize > 1 or not t.is_float for t in settled.widest.types)
        expected = self.expecting(outputs, inputs, attempt(settled.widest) if can_probe else None)
        expected.to_compare.in_own_types = self._canonically(attempt(settled.own))
        expected.to_compare.in_fp32 = self._canonically(attempt(settled.in_fp32))
        expected.to_compare.rounded_inside = lambda seed: self._canonically(
            attempt(settled.widest._replace(rounding_seed=seed))
        )
        if reference.outline.has_weights:
            expected.to_compare.with_shaken_weights = lambda *shake: self._canonically(
                attempt(settled.widest._replace(shake=shake))
            )
        expected.to_compare.is_swept = is_swept
        return expected

    def expecting(self, outputs: list[Array], inputs: Values, evaluate: Evaluate | None) -> Answer:
        point = self.draws.point
        expectation = Expectation(
            inputs=inputs,
            results=self.canonical(outputs, inputs) if self.canonical else outputs,
            evaluate=evaluate and self._canonically(evaluate),
            bounds=[point.bounds(position) for position in range(len(inputs))],
        )
        return Answer(outputs, expectation)

    def _canonically(self, evaluate: Evaluate) -> Evaluate:
        if not (canonical := self.canonical):
            return evaluate

        def evaluated(inputs: Sequence[Array]) -> list[Array] | None:
            with contextlib.suppress(ReferenceFailed):
                outputs = evaluate(inputs)
                return outputs and canonical(outputs, inputs)
            return None

        return evaluated


def has_finite(result: Array) -> bool:
    if not (result.size and is_float(result)) or np.isfinite(sample(result)).any():
        return True
    return bool(np.isfinite(result).any())
