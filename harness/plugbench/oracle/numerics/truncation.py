"""Recognises results that are cut off, and not rounded. That bias is less than one rounding."""

import numpy as np

from plugbench.core import arrays
from plugbench.core.dtypes import DType
from plugbench.core.plan import Array
from plugbench.oracle.numerics.expectation import Expectation, sample
from plugbench.spec import precision

_FEWEST = 64
_NEARLY_ALL = 0.98
"""A constant that is a little small matches the cut value in nine results of ten, at most."""


@np.errstate(all="ignore")
def is_truncated(got: Array, expectation: Expectation, number: int, dtype: DType) -> bool:
    if not dtype.is_float or dtype.itemsize > 2:
        return False
    exact, at = np.unique(_unrounded(expectation, number, dtype), return_index=True)
    step = 2 * precision.half_step(exact, dtype)
    cut = np.trunc(exact / step) * step
    is_used = (cut != exact) & (cut != 0) & (abs(exact) < precision.largest(dtype))
    is_cut = (sample(got)[at] == cut)[is_used]
    rounds_up = (np.rint(exact / step) * step != cut)[is_used]
    return bool(
        rounds_up.sum() >= _FEWEST and min(is_cut[rounds_up].mean(), is_cut.mean()) >= _NEARLY_ALL
    )


def _unrounded(expectation: Expectation, number: int, dtype: DType) -> Array:
    """A sample. The reference of a cast has rounded already, and then the input serves."""
    exact = expectation.results[number]
    own = sample(exact)
    sources = (sample(x) for x in expectation.inputs if x.shape == exact.shape)
    return next(
        (x for x in sources if (arrays.convert(x, dtype).astype(np.float64) == own).all()), own
    )
