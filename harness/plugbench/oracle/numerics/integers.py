"""Whether rounding, or a tie, explains a result of integers. Nothing else does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plugbench.core import blocks
from plugbench.core.dtypes import DType
from plugbench.core.plan import Array
from plugbench.oracle.numerics import bias, flips, floats
from plugbench.oracle.numerics.allowances import AllowedError
from plugbench.oracle.numerics.bias import Bias
from plugbench.oracle.numerics.expectation import Expectation, is_float
from plugbench.oracle.numerics.rule import Rule
from plugbench.spec import precision

_PROBES = (2, 4, 8, 16, 32, 64)
_NEAR_ROUNDINGS = 2
_MANY_FLIPS = 0.05
_NEXT_TO_ZERO = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class IntegerVerdict:
    is_right: Array
    judged: int
    has_ties: bool = False
    """Whether it gave other indices than the reference, of equal values."""
    bias: Bias | None = None


def judge(
    got: Array, expectation: Expectation, number: int, dtype: DType, rule: Rule
) -> IntegerVerdict:
    exact = expectation.results[number]
    is_judged = np.asarray(exact.astype(dtype.numpy) == exact)
    is_right = np.asarray((got == exact) | ~is_judged)
    if rule.has_wide_integers and not is_right.all():
        wider = expectation.with_integers(_widened)
        if wider:  # where the reference wrapped around, the true result does not fit
            is_right |= wider[number] != exact
    judged = int(np.count_nonzero(is_judged))
    is_exact = rule.role == "note" or (rule.stated and rule.stated[number] == (0, 0))
    if is_exact or is_right.all():
        return IntegerVerdict(is_right=is_right, judged=judged)

    near = _NEAR_ROUNDINGS * rule.precision.rounding
    for source, axis in _indexable(expectation, exact, dtype):
        is_near, is_tie = _finds_the_same(source, axis, got, exact, near)
        if (is_near | is_right).all():
            has_ties = bool((is_tie & ~is_right).any())
            return IntegerVerdict(is_right=is_near | is_right, judged=judged, has_ties=has_ties)
    beside = (one for one in expectation.results if is_float(one) and one.shape == exact.shape)
    chosen = next(beside, None)
    if (
        dtype.itemsize > 2
        and chosen is not None
        and not _are_inputs(chosen, expectation, exact, dtype)
    ):
        # These look like indices and their values. A softmax or a sigmoid before the choice makes
        # ties of extreme inputs, and so does a value that is too small for its type.
        is_tie = abs(chosen) < _NEXT_TO_ZERO * precision.underflow(rule.precision)
        longest = max(max(x.shape, default=0) for x in expectation.inputs)
        is_right |= (is_tie | (rule.role == "extreme")) & (got >= 0) & (got < longest)
        if is_right.all():
            return IntegerVerdict(is_right=is_right, judged=judged)
    return _probed(got, expectation, number, dtype, rule, is_right, judged)


def _are_inputs(chosen: Array, expectation: Expectation, indices: Array, dtype: DType) -> bool:
    """Whether the values are just those that the indices point to, whose ties can be seen."""
    return any(
        np.array_equal(_looked_up(source, axis, indices).reshape(chosen.shape), chosen)
        for source, axis in _indexable(expectation, indices, dtype)
    )


def _looked_up(source: Array, axis: int, indices: Array) -> Array:
    whole = indices if indices.ndim == source.ndim else np.expand_dims(indices, axis)
    return np.take_along_axis(source, whole.astype(np.int64), axis).astype(np.float64)


def _widened(array: Array) -> Array:
    return array.astype(np.int64 if array.itemsize < 8 else np.float64)


def _probed(
    got: Array,
    expectation: Expectation,
    number: int,
    dtype: DType,
    rule: Rule,
    is_same: Array,
    judged: int,
) -> IntegerVerdict:
    exact, is_right = expectation.results[number], is_same
    terms = rule.ordinary.longest_sum if rule.sums_matter and expectation.floats else 1
    amplitude, wrong_before = rule.amplitude(terms), exact.size
    for probes in _PROBES:
        moves = expectation.moves(amplitude, probes)[number]
        if not moves.span or moves.latest is None:
            break
        low, high, moved = (one.reshape(exact.shape) for one in (*moves.span, moves.latest))
        if (moved != exact).any():
            for source, axis in _indexable(expectation, exact, dtype):
                # Then these are indices into that input, and the op's were no near ties.
                if _finds_the_same(source, axis, moved, exact, 4 * amplitude)[0].all():
                    is_near = _finds_the_same(source, axis, got, exact, amplitude)[0]
                    return IntegerVerdict(is_right=is_same | is_near, judged=judged)
        is_right = is_same | ((low <= got) & (got <= high))
        wrong = is_right.size - int(np.count_nonzero(is_right))
        if not wrong or floats.is_settled(probes, wrong, wrong_before, _PROBES[-1]):
            break
        wrong_before = wrong
    leaning = None
    is_quantized = dtype.itemsize == 1 and dtype.numpy.kind != "b"
    if is_quantized and not is_right.all():
        is_right = is_right | flips.by_own_scale(got, expectation, number)
        is_right = is_right | flips.by_integer_inputs(got, expectation, number)
    if not is_right.all():
        is_right = is_right | flips.by_own_types(got, expectation, number, ~is_right, amplitude)
    if is_quantized and rule.seeks_bias and is_right.all() and (~is_same).mean() > _MANY_FLIPS:
        allowance = AllowedError(relative=amplitude, absolute=0, dtype=dtype)
        leaning = bias.largest(got, expectation, number, allowance, rule)
    return IntegerVerdict(is_right=np.asarray(is_right), judged=judged, bias=leaning)


def _indexable(
    expectation: Expectation, indices: Array, dtype: DType
) -> Iterator[tuple[Array, int]]:
    """Each input, with an axis of it, that these could be indices into."""
    if dtype.itemsize < 4 or not indices.size or indices.min() < 0:
        return
    for source in expectation.inputs:
        for axis in reversed(range(source.ndim)):
            rest = source.shape[:axis] + source.shape[axis + 1 :]
            own = indices.shape[:axis] + indices.shape[axis + 1 :]
            fits = rest == indices.shape or (indices.ndim == source.ndim and rest == own)
            if (
                fits
                and indices.max() < source.shape[axis]
                and (is_float(source) or _repeats(source))
            ):
                yield source, axis


def _repeats(array: Array) -> bool:
    row = blocks.as_rows(array)[0]
    return bool(np.unique(row).size < row.size)


def _finds_the_same(
    source: Array, axis: int, got: Array, exact: Array, within: float
) -> tuple[Array, Array]:
    """Where the two indices find nearly the same value, and where just the same."""
    shape = exact.shape
    if exact.ndim < source.ndim:
        got, exact = np.expand_dims(got, axis), np.expand_dims(exact, axis)
    is_valid = (got >= 0) & (got < source.shape[axis])
    ours, theirs = (_looked_up(source, axis, np.where(is_valid, one, 0)) for one in (got, exact))

    def repeated(indices: Array) -> Array:
        steps = np.diff(np.sort(indices, axis), axis=axis)
        return np.asarray((steps == 0).sum(axis, keepdims=True))

    is_valid &= repeated(got) <= repeated(exact)
    with np.errstate(all="ignore"):
        room = within * abs(theirs) * is_float(source)
        is_tie = is_valid & (ours == theirs)
        is_near = is_tie | (is_valid & (abs(ours - theirs) <= room))
    return is_near.reshape(shape), is_tie.reshape(shape)
