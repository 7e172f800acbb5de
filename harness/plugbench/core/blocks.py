"""Works through a large array in blocks that fit a cache, on several threads."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_ELEMENTS = 1 << 16
_LEAST_WIDTH = 32
_BLOCKS_A_THREAD = 4
_MOST_THREADS = 8

Block = tuple[slice, slice]
"""Of rows and of columns."""
_Part = TypeVar("_Part")


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    """With two axes. Short rows are joined, so that a row is enough to take a mean of.

    >>> as_rows(np.empty((2, 3, 40))).shape, as_rows(np.empty((7, 8, 5))).shape
    ((6, 40), (7, 40))
    """
    widths = (math.prod(array.shape[axis:]) for axis in reversed(range(array.ndim)))
    width = next((width for width in widths if width >= _LEAST_WIDTH), array.size)
    return array.reshape(array.size // max(width, 1), width)


def each(work: Callable[[Block], _Part], shape: tuple[int, ...]) -> list[_Part]:
    """Gives `work` every block of an array with two axes. numpy warns of nothing there."""
    rows, width = shape
    height = max(_ELEMENTS // max(width, 1), 1)
    blocks = [
        (slice(row, row + height), slice(column, column + _ELEMENTS))
        for row in range(0, rows, height)
        for column in range(0, width, _ELEMENTS)
    ]

    def do(share: list[Block]) -> list[_Part]:
        with np.errstate(all="ignore"):
            return [work(block) for block in share]

    threads = min(len(blocks) // _BLOCKS_A_THREAD, len(os.sched_getaffinity(0)), _MOST_THREADS)
    if threads < 2:
        return do(blocks)
    cuts = [len(blocks) * n // threads for n in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:  # none outlives it, since this process may fork
        shares = pool.map(do, (blocks[cuts[n] : cuts[n + 1]] for n in range(threads)))
        return [part for share in shares for part in share]


def mapped(
    function: Callable[[NDArray[Any]], NDArray[Any]], array: NDArray[Any], dtype: Any
) -> NDArray[Any]:
    """A new row-major array of an elementwise function's results, cast to the dtype."""
    result = np.empty(array.shape, dtype)
    source, target = as_rows(array), as_rows(result)

    def fill(block: Block) -> None:
        target[block] = function(source[block])

    each(fill, target.shape)
    return result
