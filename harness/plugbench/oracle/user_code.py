"""What is done with a user's reference in the process where it is, which may be a sidecar."""

import contextlib
import copy
import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from plugbench.core import array_library, arrays, functions
from plugbench.core.array_library import Library
from plugbench.core.dtypes import FP32, FP64
from plugbench.core.errors import CannotRun, ReferenceFailed, SidecarLost
from plugbench.core.ops import Function, name_of
from plugbench.core.plan import Array
from plugbench.core.result import Timing
from plugbench.execute.sidecar import Sidecar
from plugbench.oracle.reference import Way, as_arrays
from plugbench.oracle.reference_arguments import Binding, UserFunction
from plugbench.spec import flops

_OF_BITS = {"ctypes", "data_ptr", "frombuffer", "itemsize", "nextafter", "spacing", "tobytes"}
_INTEGER_TYPES = {"int16", "int32", "uint8", "uint16", "uint32"}


class Traits(NamedTuple):
    name: str
    libraries: set[Library]
    required: list[str]
    outline: functions.Outline
    may_read_bits: bool
    is_of_torch: bool
    has_torch: bool
    """Whether its process has imported torch."""


def traits_of(given: Function | UserFunction, sidecar: Sidecar, who: str) -> Traits:
    """Raises UsageError if it cannot be imported."""
    try:
        return sidecar.call(given, _traits)
    except SidecarLost as error:
        raise ReferenceFailed(f"{who} {name_of(given)} cannot be imported: it {error}.") from error


def _traits(function: UserFunction) -> Traits:
    names = array_library.names_in(function)
    return Traits(
        name=name_of(function),
        libraries=array_library.used_by(function),
        required=functions.required_names(function),
        outline=functions.outline(function),
        may_read_bits=bool(names & _OF_BITS or ("view" in names and names & _INTEGER_TYPES)),
        is_of_torch=array_library.own_library(function) == "torch",
        has_torch="torch" in sys.modules,
    )


class ModuleCopies(dict[object, Any]):
    """They are never sent: a sidecar has its own."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _copies_here, ()


@functools.cache
def _copies_here() -> ModuleCopies:
    return ModuleCopies()


@dataclass(frozen=True)
class ReferenceCall:
    """Its methods raise ReferenceFailed."""

    shapes: str
    way: Way
    binding: Binding
    modules: ModuleCopies

    def results(self, values: Sequence[Array], function: UserFunction) -> tuple[list[Array], bool]:
        """Also whether they were on a GPU. The function gets copies, so that it may change them."""
        place = self.way.torch_device
        try:
            if place:
                importlib.import_module("torch")
            copies = [
                arrays.copy_for(x, place, dtype if dtype.is_float else None)
                for x, dtype in zip(values, self.way.types, strict=True)
            ]
            with np.errstate(all="ignore"), contextlib.ExitStack() as quiet:
                if not all(x.size for x in values):  # numpy warns of a mean of nothing
                    quiet.enter_context(warnings.catch_warnings())
                    warnings.simplefilter("ignore", RuntimeWarning)
                returned = self._called(function, *copies)
        except (Exception, SystemExit) as error:
            why = (
                error if isinstance(error, CannotRun) else f"it raised {functions.describe(error)}"
            )
            told = f"The reference, not the op, failed at {self.shapes}: {why}."
            raise ReferenceFailed(told) from error
        on_gpu = any(getattr(x, "is_cuda", False) for x in arrays.flattened(returned) or ())
        return as_arrays(returned, "The reference"), on_gpu

    def flops(self, values: Sequence[Array], function: UserFunction) -> float | None:
        return flops.counted(lambda: self.results(values, function))

    def given_to(
        self, timing: Callable[[UserFunction], Timing | None], function: UserFunction
    ) -> Timing | None:
        return timing(functools.partial(self._called, function))

    def _called(self, function: UserFunction, *inputs: Any) -> Any:
        """A torch module's weights are widened and moved with its inputs."""
        if (place := self.way.torch_device) and array_library.is_torch_module(function):
            torch, floats = (
                sys.modules["torch"],
                {t for t in self.way.types if t.is_float} or {FP64},
            )
            if (key := (id(function), place, frozenset(floats))) not in self.modules:
                module: Any = copy.deepcopy(function)
                if floats in ({FP64}, {FP32}):
                    module = module.to(getattr(torch, floats.pop().numpy.name))
                self.modules[key] = torch.no_grad()(module.to(place))
            function = self.modules[key]
        binding = replace(self.binding, shake=self.way.shake, rounding_seed=self.way.rounding_seed)
        return binding.call(function, inputs)
