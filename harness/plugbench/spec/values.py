"""The kinds of values that a sweep tries, and how each is drawn.

To save time, a tensor of over 32,768 elements gets several kinds at once, each in a run of its
rows. If the reference mixes rows, a kind that this would hide fills the whole tensor.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from plugbench.core import arrays, blocks, dtypes
from plugbench.core.dtypes import DType
from plugbench.core.errors import UsageError
from plugbench.core.finding import NoteKind
from plugbench.core.plan import Array
from plugbench.spec import precision

_SEGMENT = 256
_POOL = 262_147
"""A larger tensor repeats this many random numbers. It is a prime, so no stride lines up."""

Rows = Callable[[Array, Array, DType], Array]
"""Makes rows from uniform numbers between -1 and 1, and a column that counts the rows."""


@dataclass(frozen=True)
class ValueKind:
    name: str
    words: str
    """They follow "On"."""
    rows: Rows | None = None
    """None for a kind that keeps the floats that check draws."""
    role: Literal["ordinary", "extreme", "note"] = "extreme"
    """Extreme values are after gross faults, and get more room. The last only give notes."""
    goes_to: Literal["first", "rest", "alike", "weights", "all", "around zero"] = "first"
    """Which float inputs: the first activation, the rest of its shape, all of its shape, those of
    other shapes, or all. Two that are large at once would multiply to what no model has. The last
    is all, and also an activation whose stated range has zero inside it."""
    is_easily_hidden: bool = False
    """Whether it shows nothing in a sum or a maximum that also takes in other kinds."""
    note: NoteKind = "special-values"


def _in_turn(row: Array, *values: float) -> Array:
    return np.take(np.array(values, np.float32), row % len(values))


def _outliers(x: Array, _row: Array, _dtype: DType) -> Array:
    return np.asarray(np.copysign(np.log(np.maximum(abs(x), 1e-6)), x))


def _scales(x: Array, row: Array, _dtype: DType) -> Array:
    return np.asarray((x + _in_turn(row, 0, 1, -2, 0, 0.5)) * _in_turn(row, 16, 0.1, 3, 40, 1, 0.5))


def _tiny(x: Array, row: Array, dtype: DType) -> Array:
    scales = {dtypes.FP8: (0.02,), dtypes.E5M2: (2e-3,), dtypes.FP16: (2e-3, 3e-4, 1e-2)}
    return np.asarray(x * _in_turn(row, *scales.get(dtype, (2e-3, 1e-4, 1e-2, 1e-6))))


def _large_mean(x: Array, _row: Array, dtype: DType) -> Array:
    """A power of two, to which a sum in fp32 adds no bias. The spread stays some roundings wide."""
    mean = 16 if dtype.bits == 8 else 1024
    return mean + x * max(1, 16 * mean * precision.implied_by([dtype]).rounding)


def _spikes(x: Array, row: Array, _dtype: DType) -> Array:
    """However coarse a sum or a maximum is, it shows a first or a last term that is left out."""
    rows = x / 16
    rows[:, :1] = x[:, :1] + _in_turn(row, -9, 15, 9, -12)
    rows[:, -1:] = x[:, -1:] + _in_turn(row, 15, -9, 12, -15)
    return rows


def _thousands(x: Array, row: Array, _dtype: DType) -> Array:
    """One end of each row is its largest, by more than `exp` can take in fp32."""
    rows, is_even = 3800 * x, row % 2 == 0
    rows[:, :1] = np.where(is_even, rows[:, :1], 4000)
    rows[:, -1:] = np.where(is_even, 4000, rows[:, -1:])
    return rows


def _infinities(x: Array, row: Array, _dtype: DType) -> Array:
    return np.where(x < _in_turn(row, -0.5, -0.95), _in_turn(row, -np.inf, np.inf), x)


UNIFORM = ValueKind("uniform", "ordinary values", lambda x, *_: x, "ordinary")
POSITIVE = ValueKind("positive", "values from 0.1 to 1", lambda x, *_: 0.55 + 0.45 * x, "ordinary")
OUTLIERS = ValueKind("outliers", "values with outliers", _outliers, "ordinary", "all")
LARGE_MEAN = ValueKind("large-mean", "values with a large mean", _large_mean, is_easily_hidden=True)
TINY = ValueKind("tiny", "tiny values", _tiny, goes_to="alike", is_easily_hidden=True)
TINY_WEIGHTS = ValueKind("tiny-weights", "tiny weights and scales", _tiny, goes_to="weights")
ALL_TINY = ValueKind("all-tiny", "tiny values in all its inputs", _tiny, goes_to="around zero")
ZEROS = ValueKind(
    "zeros",
    "rows that are all zero",
    lambda x, *_: np.zeros_like(x),
    goes_to="alike",
    is_easily_hidden=True,
)
TIES = ValueKind("ties", "exact ties", lambda x, *_: np.rint(3 * x) / 2, "note", note="ties")
INTEGERS = ValueKind("integers", "integers over their type's whole range")
MINUS_ONE = ValueKind("minus-one", "an index of -1", role="note")
POSITIONS = ValueKind("positions", "positions far past the length of their axis")
INSIDE = ValueKind("inside", "a lone integer inside its range", role="ordinary")
LOWEST = ValueKind("lowest", "a few integers at the low end of their range", role="ordinary")
EMPTY_FIRST = ValueKind("empty-first", "offsets whose first segment is empty", role="ordinary")
EMPTY_LAST = ValueKind("empty-last", "offsets whose last segment is empty", role="ordinary")
ONE_SEGMENT = ValueKind("one-segment", "offsets with everything in one segment", role="ordinary")
SHORT_SEGMENTS = ValueKind("short-segments", "segments of length 0 and 1", role="ordinary")
SEGMENTS = (
    EMPTY_FIRST,
    ValueKind("empty-middle", "offsets with an empty segment in the middle", role="ordinary"),
    EMPTY_LAST,
    ONE_SEGMENT,
    SHORT_SEGMENTS,
)
UNREAD = ValueKind("unread", "NaN in what the reference never reads", role="note", note="unread")
RESCALED = {
    ValueKind(name, f"the task's floats times {factor}", role="note", note="scale"): factor
    for name, factor in (("larger", 100), ("smaller", 0.01), ("negated", -1))
}
THRESHOLDS = ValueKind("thresholds", "values next to a threshold or a range's end", role="note")
AWKWARD = (
    ValueKind("infinities", "infinities", _infinities, "note"),
    ValueKind(
        "nan", "NaN", lambda x, row, _: np.where((x > 0.9) & (row % 2 == 0), np.nan, x), "note"
    ),
    TIES,
    THRESHOLDS,
)
"""On these an op may give another answer, but must keep to its buffers and give valid indices."""

SWEPT = (
    OUTLIERS,
    ValueKind("scales", "rows of differing scale and mean", _scales),
    ValueKind("hundreds", "large values, in the hundreds", lambda x, *_: 400 * x),
    ValueKind("thousands", "large values, in the thousands", _thousands),
    TINY,
    LARGE_MEAN,
    ZEROS,
    ValueKind(
        "equal", "rows that are all equal", lambda x, row, _: 0 * x + _in_turn(row, 3, -0.75, 24, 1)
    ),
    ValueKind(
        "negative", "rows that are all negative", lambda x, *_: 50 * x - 200, is_easily_hidden=True
    ),
    ValueKind("spikes", "rows whose ends are far larger than the rest", _spikes),
    ValueKind("others", "large values in its other inputs", lambda x, *_: 400 * x, goes_to="rest"),
    TINY_WEIGHTS,
    ALL_TINY,
    INTEGERS,
    POSITIONS,
    INSIDE,
    LOWEST,
    *SEGMENTS,
    *AWKWARD,
    MINUS_ONE,
    UNREAD,
    *RESCALED,
)
SMALL = frozenset({TINY, TINY_WEIGHTS, ALL_TINY, ZEROS})
_BY_NAME = {kind.name: kind for kind in (UNIFORM, POSITIVE, *SWEPT)}
NAMES = " ".join(_BY_NAME)

Mix = tuple[ValueKind, ...]
"""Each gets a run of a draw's rows, so that a head or a group of channels has but one kind."""


def parse(text: object) -> Mix:
    """
    >>> name_of(parse("Tiny + zeros"))
    'tiny+zeros'
    """
    names = [part.strip() for part in str(text).lower().split("+")]
    if unknown := [name for name in names if name not in _BY_NAME]:
        raise UsageError(f"Unknown kind of values {unknown[0]!r}. Use one of: {NAMES}.")
    return tuple(_BY_NAME[name] for name in dict.fromkeys(names))


def is_awkward(mix: Mix) -> bool:
    return bool(mix) and all(kind in AWKWARD for kind in mix)


def name_of(mix: Mix) -> str:
    return "+".join(kind.name for kind in mix)


def words_for(mix: Mix) -> str:
    brief = dict.fromkeys(kind.words.partition(",")[0] for kind in mix)
    return " or ".join(brief) if mix[1:] else mix[0].words


def count_rows(shape: tuple[int, ...]) -> int:
    """That can each have a kind of their own. A long vector is cut into pieces for that."""
    return -(-math.prod(shape) // row_width(shape))


def row_width(shape: tuple[int, ...]) -> int:
    if len(shape) < 2:
        return _SEGMENT
    return max(next((size for size in reversed(shape) if size > 1), 1), 1)


def random_pool(
    generator: np.random.Generator, count: int, period: int = _POOL
) -> Callable[[int, int], Array]:
    """Gives `length` uniform numbers between -1 and 1, from a position among `count`."""
    period = min(count, period)
    pool = generator.random(period, np.float32) * 2 - 1
    pool = np.concatenate((pool, pool))
    return lambda start, length: pool[start % period :][:length]


def draw(
    kinds: Sequence[ValueKind], shape: tuple[int, ...], dtype: DType, generator: np.random.Generator
) -> Array:
    rows, width = count_rows(shape), row_width(shape)
    result = np.empty((rows, width), dtype.numpy)
    uniform = random_pool(generator, result.size)
    cuts = [rows * n // len(kinds) for n in range(len(kinds) + 1)]

    def fill(block: blocks.Block) -> None:
        target, first = result[block], block[0].start
        x = uniform(first * width + block[1].start, target.size).reshape(target.shape)
        for kind, (start, stop) in zip(kinds, itertools.pairwise(cuts), strict=True):
            numbers = np.arange(max(start, first), min(stop, first + len(target)))[:, None]
            if numbers.size:
                own = slice(numbers[0, 0] - first, numbers[-1, 0] + 1 - first)
                assert kind.rows
                target[own] = arrays.convert(kind.rows(x[own], numbers - start, dtype), dtype)

    blocks.each(fill, result.shape)
    return result.reshape(-1)[: math.prod(shape)].reshape(shape)


def whole_range(shape: tuple[int, ...], dtype: DType, generator: np.random.Generator) -> Array:
    """Integers of every magnitude, with both ends of the type among them."""
    info = np.iinfo(dtype.numpy)
    drawn = generator.integers(info.min, info.max, math.prod(shape), dtype.numpy, endpoint=True)
    drawn[1::2] >>= generator.integers(0, info.bits, drawn[1::2].size, dtype.numpy)
    drawn[:2] = np.array([info.min, info.max], dtype.numpy)[: drawn.size]
    return drawn.reshape(shape)
