"""A user's `fn(outputs, inputs)`, which gives the arrays to compare in place of the outputs."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugbench.core import array_library, arrays, functions
from plugbench.core.dtypes import FP64
from plugbench.core.errors import ReferenceFailed
from plugbench.core.plan import Array
from plugbench.oracle.numerics.expectation import is_float
from plugbench.oracle.reference import as_arrays


class Canonical:
    def __init__(self, function: Callable[..., Any], *, prefers_torch: bool) -> None:
        self._function = function
        used = array_library.used_by(function)
        is_torch = used == {"torch"} or (prefers_torch and not used)
        self._places: list[str | None] = [None, "cpu"][:: -1 if is_torch else 1]

    def __call__(self, outputs: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
        """Floats are given as fp64, from the op and the reference alike. Raises ReferenceFailed."""
        failures = []
        for place in (one for one in self._places if one is None or "torch" in sys.modules):
            try:
                results = self._call(place, outputs, inputs)
            except ReferenceFailed as error:
                failures.append(error)
            else:
                self._places = [place]
                return results
        raise failures[0]

    def _call(
        self, place: str | None, outputs: Sequence[Array], inputs: Sequence[Array]
    ) -> list[Array]:
        copies = [
            [arrays.copy_for(x, place, FP64 if is_float(x) else None) for x in side]
            for side in (outputs, inputs)
        ]
        try:
            with np.errstate(all="ignore"):
                returned = self._function(*copies)
        except (Exception, SystemExit) as error:
            raise ReferenceFailed(
                f"The canonical function raised {functions.describe(error)}."
            ) from error
        return as_arrays(returned, "The canonical function")
