"""Puts errors into sentences."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from plugbench.core.dtypes import DType
from plugbench.core.plan import Array
from plugbench.oracle.numerics.bias import Bias
from plugbench.oracle.numerics.expectation import is_float


def index_at(position: int, array: Array) -> list[int]:
    return [int(one) for one in np.unravel_index(position, array.shape)]


def apart(one: float, other: float) -> tuple[str, str]:
    """Both, with enough digits to show how they differ.

    >>> apart(0.5, 0.25), apart(1.0000001, 1.0), apart(2**60, 2**60 + 1)[1]
    (('0.5', '0.25'), ('1.0000001', '1'), '1152921504606846977')
    """
    if isinstance(one, int) and isinstance(other, int):
        return str(one), str(other)
    texts = [(f"{one:.{digits}g}", f"{other:.{digits}g}") for digits in range(3, 18)]
    return next((b for a, b in itertools.pairwise(texts) if len({*a}) == len({*b}) == 2), texts[-1])


def times(share: float) -> str:
    """Never "1", for a share that is over it."""
    return f"{share:,.0f}" if 100 <= share < 1e9 else f"{max(share, 1.01):.3g}"


def example(got: Array, exact: Array, is_right: Array, dtype: DType) -> str:
    at = index_at(int(np.argmin(is_right)), got)
    kind = float if dtype.has_fractions or is_float(exact) else int
    ours, theirs = apart(kind(got[tuple(at)]), kind(exact[tuple(at)]))
    return f"At {at} it gave {ours}, and {theirs} is expected."


def of_worst(share: float, at: list[int]) -> str:
    if not math.isfinite(share) or share > 1e9:
        return ""
    return f"Its worst error, at {at}, is {times(share)} times what is allowed."


def of_bias(bias: Bias, input_names: Sequence[str]) -> str:
    percent = np.format_float_positional(100 * abs(bias.factor), 2, fractional=False, trim="-")
    size = f"{percent}% too {'large' if bias.factor > 0 else 'small'}"
    if bias.position is None:
        return f"It has a bias: taken together, its results are {size}."
    name = f"'{input_names[bias.position]}'" if input_names else f"input {bias.position}"
    return f"It has a bias: taken together, its results are as if {name} were {size}."
