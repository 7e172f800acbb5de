"""A user's `fn(outputs, inputs)`, which gives the arrays to compare in place of the outputs."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence

import numpy as np

from plugbench.core import arrays, functions
from plugbench.core.dtypes import FP64
from plugbench.core.errors import ReferenceFailed, SidecarLost
from plugbench.core.ops import Function
from plugbench.core.plan import Array
from plugbench.execute.sidecar import Sidecar
from plugbench.oracle import user_code
from plugbench.oracle.reference import as_arrays
from plugbench.oracle.reference_arguments import UserFunction


class Canonical:
    def __init__(
        self, given: Function | UserFunction, sidecar: Sidecar, prefers_torch: Callable[[], bool]
    ) -> None:
        self._function, self._sidecar, self._prefers_torch = given, sidecar, prefers_torch
        self._traits = user_code.traits_of(given, sidecar, "The canonical function")

    @functools.cached_property
    def _places(self) -> list[str | None]:
        used = self._traits.libraries
        if not (self._traits.has_torch or "torch" in sys.modules):
            return [None]
        is_torch = used == {"torch"} or (self._prefers_torch() and not used)
        return ["cpu", None] if is_torch else [None, "cpu"]

    def __call__(self, outputs: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
        """Floats are given as fp64, from the op and the reference alike. Raises ReferenceFailed."""
        failures = []
        for place in self._places:
            work = functools.partial(_call, place, outputs, inputs)
            try:
                results = self._sidecar.call(self._function, work)
            except SidecarLost as error:
                told = f"The canonical function {self._traits.name} {error}."
                raise ReferenceFailed(told) from error
            except ReferenceFailed as error:
                failures.append(error)
            else:
                self._places = [place]
                return results
        raise failures[0]


def _call(
    place: str | None, outputs: Sequence[Array], inputs: Sequence[Array], function: UserFunction
) -> list[Array]:
    if place:
        importlib.import_module("torch")
    copies = [
        [
            arrays.copy_for(x, place, FP64 if arrays.dtype_of(x).has_fractions else None)
            for x in side
        ]
        for side in (outputs, inputs)
    ]
    try:
        with np.errstate(all="ignore"):
            returned = function(*copies)
    except (Exception, SystemExit) as error:
        raise ReferenceFailed(
            f"The canonical function raised {functions.describe(error)}."
        ) from error
    return as_arrays(returned, "The canonical function")
