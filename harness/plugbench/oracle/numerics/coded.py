"""An output of a coded type is judged as integers are: its steps are too coarse for a tolerance."""

from dataclasses import replace

import numpy as np

from plugbench.core import arrays
from plugbench.core.dtypes import E8M0, DType
from plugbench.core.plan import Array
from plugbench.oracle.numerics.expectation import Evaluate, Expectation
from plugbench.oracle.numerics.rule import Rule


@np.errstate(all="ignore")
def as_levels(
    got: Array, expectation: Expectation, number: int, rule: Rule
) -> tuple[Array, Expectation]:
    """The reference's floats are rounded to the output's type. The op's result takes their place
    where they are next to a tie, and where the type has nothing to stand for them."""
    dtype, exact = arrays.dtype_of(got), expectation.results[number]
    if exact.dtype == got.dtype or not (dtype.has_fractions or arrays.dtype_of(exact).is_float):
        return got, expectation
    rounded, wide = expectation.once(_rounded, number, dtype), exact.astype(np.float64)
    is_free = ~np.isfinite(wide) | ((wide <= 0) & (dtype == E8M0))
    for step in (-rule.least_amplitude, rule.least_amplitude):
        is_free |= got == arrays.convert(np.asarray(wide * (1 + step)), dtype)
    level = rounded.results[number]
    return np.where(is_free, arrays.bits(level), arrays.bits(got)).view(got.dtype), rounded


def _rounded(expectation: Expectation, number: int, dtype: DType) -> Expectation:
    def of(results: list[Array]) -> list[Array]:
        return [arrays.convert(x, dtype) if n == number else x for n, x in enumerate(results)]

    def through(evaluate: Evaluate | None) -> Evaluate | None:
        return evaluate and (lambda inputs: of(evaluate(inputs) or []))

    return replace(
        expectation,
        results=of(expectation.results),
        evaluate=through(expectation.evaluate),
        in_own_types=through(expectation.in_own_types),
        in_fp32=through(expectation.in_fp32),
        rounded_inside=None,
        was_probed=False,
    )
