"""Whether a reference works on an input's rows one by one, or on many of them together.

A batch norm, or a scale for the whole tensor, never sees a kind of values that only some rows have.
"""

import numpy as np

from plugbench.core import blocks
from plugbench.oracle.numerics.expectation import Expectation, sample
from plugbench.spec import values


def keeps_rows_apart(ordinary: Expectation, position: int, runs: int) -> bool:
    """Whether one of so many runs of rows keeps its results when all the other rows change."""
    array = ordinary.inputs[position]
    rows, width = values.count_rows(array.shape), values.row_width(array.shape)
    first, count = rows // 2, max(rows // runs, 1)
    run = slice(first * width, (first + count) * width)
    changed = blocks.mapped(lambda x: 1 + 3 * x.astype(np.float64), array, np.float64)
    changed.reshape(-1)[run] = array.flat[run]
    found = ordinary.with_inputs({position: changed}) or ordinary.results
    for before, after in zip(map(sample, ordinary.results), map(sample, found), strict=True):
        is_used = np.isfinite(before) & (before != 0)
        if 2 * rows * np.count_nonzero(is_used & (before == after)) < count * is_used.sum():
            return False
    return True
