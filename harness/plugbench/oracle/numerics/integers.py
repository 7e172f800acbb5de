"""Whether rounding, or a tie, explains a result of integers. Nothing else does."""

from dataclasses import dataclass

import numpy as np

from plugbench.core.dtypes import DType
from plugbench.core.plan import Array
from plugbench.oracle.numerics import bias, ensemble, floats, indices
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
    sources = indices.sources(expectation, rule.ordinary, number) if dtype.itemsize > 2 else []
    for source in sources:
        if (is_near := is_right | source.finds_the_same(got, exact, near)).all():
            has_ties = bool((source.finds_the_same(got, exact, 0) & ~is_right).any())
            return IntegerVerdict(is_right=is_near, judged=judged, has_ties=has_ties)
    beside = (one for one in expectation.results if is_float(one) and one.shape == exact.shape)
    chosen = next(beside, None)
    if (
        dtype.itemsize > 2
        and chosen is not None
        # If the values are just those that the indices point to, their ties were seen above.
        and not any(np.array_equal(source.at(exact), chosen) for source in sources)
        and rule.ordinary.once(indices.are_indices, number)
    ):
        # These are indices and their values. A softmax or a sigmoid before the choice makes
        # ties of extreme inputs, and so does a value that is too small for its type.
        is_tie = abs(chosen) < _NEXT_TO_ZERO * precision.underflow(rule.precision)
        longest = max(max(x.shape, default=0) for x in expectation.inputs)
        is_right |= (is_tie | (rule.role == "extreme")) & (got >= 0) & (got < longest)
        if is_right.all():
            return IntegerVerdict(is_right=is_right, judged=judged)
    return _probed(got, expectation, number, dtype, rule, is_right, judged, sources)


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
    sources: list[indices.Source],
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
            for source in sources:
                # Then these are indices into that input, and the op's were no near ties.
                if source.finds_the_same(moved, exact, 4 * amplitude).all():
                    is_near = source.finds_the_same(got, exact, amplitude)
                    return IntegerVerdict(is_right=is_same | is_near, judged=judged)
        is_right = is_same | ((low <= got) & (got <= high))
        wrong = is_right.size - int(np.count_nonzero(is_right))
        if not wrong or floats.is_settled(probes, wrong, wrong_before, _PROBES[-1]):
            break
        wrong_before = wrong
    leaning = None
    is_quantized = dtype.itemsize == 1 and dtype.numpy.kind != "b"
    if not is_right.all():
        is_right = is_right | ensemble.flips(got, expectation, number, ~is_right, amplitude)
    if is_quantized and rule.seeks_bias and is_right.all() and (~is_same).mean() > _MANY_FLIPS:
        allowance = AllowedError(relative=amplitude, absolute=0, dtype=dtype)
        leaning = bias.largest(got, expectation, number, allowance, rule)
    return IntegerVerdict(is_right=np.asarray(is_right), judged=judged, bias=leaning)
