"""Gives a reference its arguments, and takes what it leaves in its inputs."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plugbench.cases.point import Point
from plugbench.core import arrays, dtypes, extents, functions
from plugbench.core.errors import UsageError
from plugbench.core.extents import Extent, OpenAxis
from plugbench.core.ops import Arguments, Plugin, Sized
from plugbench.core.plan import Array
from plugbench.hosts import instances, placing
from plugbench.oracle import inner_rounding
from plugbench.spec.options import Options
from plugbench.trt import fields

UserFunction = Callable[..., Any]


def arguments_at(options: Options, point: Point) -> Arguments:
    """Fields follow the inputs' axes, and so stay right where a case is reshaped, cut or grown."""

    def on_axes(value: Any) -> Any:
        if isinstance(value, Sized):
            return Sized(extents.substituted(value.extent, partial(size_from_axis, point)))
        return tuple(map(on_axes, value)) if type(value) is tuple else value

    return Arguments(
        inputs=[spec.name for spec in point.inputs],
        scalars=options.examples[point.example].scalars,
        fields={name: on_axes(value) for name, value in options.keywords.items()},
        results=[spec.name for spec in options.outputs],
        weights=next((one for one in point.dtypes if one.is_float and one.itemsize > 1), None),
    )


def size_from_axis(point: Point, name: str) -> Extent:
    """Or its value at the point, if no axis is a multiple of it, give or take a number."""
    if name not in point.sizes:
        raise UsageError(f"A field has the size {name}, which no input of {point} has. Add it.")
    terms = {OpenAxis(n, a): t for n, own in enumerate(point.terms) for a, t in enumerate(own)}
    for axis, term in sorted(terms.items(), key=lambda pair: pair[1] != name):
        if extents.names(term) == [name] and "//" not in str(term):
            unit = extents.divisor_of(name, term)
            start, once, twice = (extents.at(term, {name: n * unit}) for n in range(3))
            if twice - once == once - start != 0:
                scaled = extents.combined("*", extents.combined("-", axis, start), unit)
                return extents.combined("/", scaled, once - start)
    return point.sizes[name]


class Effects(NamedTuple):
    """What a reference does to its inputs, by their positions."""

    changed: tuple[int, ...] = ()
    returned: tuple[int, ...] = ()
    returns_none: bool = False
    draws: bool = False
    """Whether it uses torch's random numbers."""

    @classmethod
    def of(cls, results: Sequence[Array]) -> "Effects":
        """From those of a binding that `is_watched`."""
        changed, returned = (tuple(np.flatnonzero(one).tolist()) for one in results[-4:-2])
        return cls(changed, returned, *map(bool, results[-2:]))


@dataclass(frozen=True)
class Binding:
    """What a reference gets beside the tensors. It can be sent to another process."""

    arguments: Arguments = field(default_factory=Arguments)
    plugin: Plugin | None = None
    states: Sequence[int] = ()
    """The inputs that follow its results, as it leaves them."""
    in_place: Sequence[int] = ()
    """The inputs that are its results, if it returns None."""
    is_watched: bool = False
    """Whether its `Effects` follow its results."""
    shake: tuple[float, int] | None = None
    rounding_seed: int | None = None
    """Both as in `Way`."""

    @classmethod
    def of(cls, options: Options, point: Point) -> "Binding":
        plugin = options.op if isinstance(options.op, Plugin) else None
        in_place = [position for _, position in sorted(options.in_place.items())]
        return cls(arguments_at(options, point), plugin, in_place=in_place)

    def call(self, reference: UserFunction, inputs: Sequence[Any]) -> Any:
        if self.is_watched:
            before, chance = list(map(_bytes_of, inputs)), _random_state()
            results = arrays.flattened(returned := self._called(reference, inputs)) or ()
            changed = np.array([_bytes_of(x) != old for x, old in zip(inputs, before, strict=True)])
            is_result = np.array([any(x is one for one in results) for x in inputs])
            flags = returned is None, _random_state() != chance
            return results or inputs, changed, is_result, flags
        returned = self._called(reference, inputs)
        states = self.states or (self.in_place if returned is None else ())
        return (returned, [inputs[position] for position in states]) if states else returned

    def _called(self, reference: UserFunction, inputs: Sequence[Any]) -> Any:
        arguments, like = self.arguments, partial(_like, inputs)
        of_plugin = (self.plugin and self.plugin.fields) or {}
        stated = {fields.split(key)[0]: (key, value) for key, value in of_plugin.items()}
        named = placing.fields_for(arguments, inputs, like)
        for name in stated.keys() & {*functions.constructor_names(reference)}:
            named[name] = like(fields.in_python(*stated.pop(name)))
        reference, named = instances.ready(reference, arguments, named, inputs)
        given = placing.given_with(arguments, inputs, {*arguments.fields, *stated})
        own = functions.parameters_of(reference)
        if len(inputs) <= len(own.keys() - named.keys()) < len(given):  # it lacks some scalars
            lacked = {one.name for one in arguments.scalars.values()} - own.keys()
            given = [one for one in given if one[0] not in lacked]
        args, named = placing.placed(reference, given, named, is_plain=arguments.is_plain)
        if self.plugin:  # its fields go by name, and its shape inputs follow the inputs in order
            spare = _spare_parameters(reference, len(args))
            named |= {
                name: like(fields.in_python(*one))
                for name, one in stated.items()
                if name in spare and name not in named
            }
            rest = [n for n, one in spare.items() if one.default is one.empty and n not in named]
            shapes = self.plugin.shape_values if len(rest) == len(self.plugin.shape_values) else ()
            named |= dict(zip(rest, shapes, strict=False))
        if self.shake:
            weighted = inspect.unwrap(reference)
            reference = getattr(weighted, "shaken", partial(instances.shaken, weighted))(
                *self.shake
            )
        if self.rounding_seed is not None:
            reference = partial(inner_rounding.call, reference, self.rounding_seed)
        return placing.in_order(reference(*args, **named), arguments.results)


def _bytes_of(array: Any) -> bytes:
    return arrays.to_numpy(array, "An input").tobytes()


def _random_state() -> list[bytes]:
    if not (torch := sys.modules.get("torch")):
        return []
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ()
    return list(map(_bytes_of, (torch.get_rng_state(), *on_gpus)))


def _spare_parameters(reference: UserFunction, count: int) -> dict[str, inspect.Parameter]:
    """Those that neither so many arguments nor a `functools.partial` fill."""
    own = functions.parameters_of(reference)
    taken = [name for name, one in own.items() if one.kind != one.KEYWORD_ONLY][:count]
    taken += getattr(reference, "keywords", ())
    return {n: one for n, one in own.items() if n not in taken and one.kind != one.POSITIONAL_ONLY}


def _like(inputs: Sequence[Any], value: Any) -> Any:
    """An array comes in the inputs' library, and floats in the inputs' type of float."""
    if not isinstance(value, np.ndarray) or value.dtype.names:
        return value
    place = str(inputs[0].device) if arrays.is_torch(inputs[0]) else None
    types = (dtypes.parse(one.dtype) for one in inputs)
    widest = max((one for one in types if one.is_float), key=lambda t: t.itemsize, default=None)
    return arrays.copy_for(value, place, widest if arrays.dtype_of(value).is_float else None)
