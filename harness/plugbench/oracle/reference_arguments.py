"""Gives a plugin's reference the shape inputs and the fields that it has parameters for."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plugbench.cases.point import Point
from plugbench.core import arrays, dtypes
from plugbench.core.ops import Plugin
from plugbench.spec.options import Options
from plugbench.trt import fields

UserFunction = Callable[..., Any]


@dataclass(frozen=True)
class Binding:
    """What a reference gets beside the tensors. It can be sent to another process."""

    plugin: Plugin | None = None

    @classmethod
    def of(cls, options: Options, point: Point) -> "Binding":
        return cls(options.op if isinstance(options.op, Plugin) else None)

    def call(self, reference: UserFunction, inputs: Sequence[Any]) -> Any:
        """Fields go by name. Shape inputs follow the inputs, in order."""
        if not (plugin := self.plugin):
            return reference(*inputs)
        spare = _spare_parameters(reference, len(inputs))
        named = {
            name: fields.in_python(key, value)
            for key, value in (plugin.fields or {}).items()
            if (name := fields.split(key)[0]) in spare
        }
        rest = [n for n, one in spare.items() if one.default is one.empty and n not in named]
        shapes = plugin.shape_values if len(rest) == len(plugin.shape_values) else ()
        named |= dict(zip(rest, shapes, strict=False))
        return reference(*inputs, **{n: _like(inputs, value) for n, value in named.items()})


def _spare_parameters(reference: UserFunction, inputs: int) -> dict[str, inspect.Parameter]:
    """Those that neither the inputs nor a `functools.partial` fill."""
    with contextlib.suppress(TypeError, ValueError):  # native functions have no signature
        signature = inspect.signature(reference)
        taken = {*signature.bind_partial(*range(inputs)).arguments}
        taken |= {*getattr(reference, "keywords", ())}
        return {
            name: one
            for name, one in signature.parameters.items()
            if name not in taken and one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
        }
    return {}


def _like(inputs: Sequence[Any], value: Any) -> Any:
    """An array comes in the inputs' library, and floats in the inputs' type of float."""
    if not isinstance(value, np.ndarray) or value.dtype.names:
        return value
    place = str(inputs[0].device) if arrays.is_torch(inputs[0]) else None
    types = (dtypes.parse(one.dtype) for one in inputs)
    widest = max((one for one in types if one.is_float), key=lambda t: t.itemsize, default=None)
    return arrays.copy_for(value, place, widest if arrays.dtype_of(value).is_float else None)
