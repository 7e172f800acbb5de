"""Works out which inputs an op is meant to change, from what it and its reference do."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from plugbench.core import arrays
from plugbench.core.plan import Array
from plugbench.oracle.reference_arguments import Effects


class Meaning(NamedTuple):
    states: tuple[int, ...] = ()
    """The inputs that follow the reference's results, as it leaves them."""
    aliases: dict[int, int] = {}  # noqa: RUF012
    """From an output's position to that of the input whose memory it is."""


def meaning(
    inputs: Sequence[Array],
    results: Sequence[Array],
    effects: Effects,
    given: int,
    changed: Collection[int],
) -> Meaning:
    """The op has `given` so many results, and `changed` those inputs.

    A reference that returns results may use its inputs as scratch space. So what it leaves in them
    counts only if the op changes one of them too.
    """
    if effects.returns_none:
        is_functional = given and not {*changed} & {*effects.changed}
        return Meaning(effects.changed, {} if is_functional else dict(enumerate(effects.changed)))
    aliases = {}
    if changed or effects.returned:
        aliases = dict(enumerate(_fitting(inputs, results[given:], changed), given))
    states = tuple(position for position in effects.changed if position not in aliases.values())
    if not {*states} & {*changed}:
        states = ()
    return Meaning(states, aliases | dict(enumerate(states, len(results))))


def _fitting(
    inputs: Sequence[Array], results: Sequence[Array], changed: Collection[int]
) -> tuple[int, ...]:
    """An input for each result, or none. Those that the op changed come first, and then those that
    have most in common with their result, as a cache has with its next state."""
    scores: list[dict[int, float]] = [{} for _ in results]
    for own, result in zip(scores, results, strict=True):
        for position, x in enumerate(inputs):
            is_alike = arrays.dtype_of(x).is_float == arrays.dtype_of(result).is_float
            if is_alike and x.shape == result.shape and x.size:
                share = float(np.mean(x == arrays.convert(result, arrays.dtype_of(x))))
                # An input that is all like the result may as well be its source.
                own[position] = 2 * (position in changed) + round(share % 1, 1)
    ways = (way for way in itertools.product(*scores) if len({*way}) == len(way))
    return max(ways, key=lambda way: sum(map(dict.__getitem__, scores, way)), default=())
