"""A user's `fn(rng, B, T)`, which makes inputs that belong together."""

import contextlib
import functools
import inspect
import random
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from plugbench.cases.point import Point
from plugbench.core import arrays, dtypes, functions
from plugbench.core.errors import ReferenceFailed, SidecarLost, UsageError, did_you_mean
from plugbench.core.judge import DECOY
from plugbench.core.ops import Function
from plugbench.core.plan import Array
from plugbench.execute.sidecar import Sidecar
from plugbench.spec import shapes
from plugbench.spec.options import Options

NONE_MADE = "the generator makes no inputs for those sizes"

Made = Mapping[int, Array]
"""By the input's position."""


class InputGenerator:
    def __init__(
        self, function: Function | Callable[..., Any], options: Options, sidecar: Sidecar
    ) -> None:
        self._function, self._options, self._sidecar = function, options, sidecar
        self.is_a_tasks = bool(options.task)
        """Then nobody has said that its floats are all that the op must take."""
        self._unmade: dict[object, ReferenceFailed | None] = {}
        self._latest: dict[object, Made] = {}
        """With its point's ordinary ones and decoys, since a generator may not repeat itself."""

    @classmethod
    def of(cls, options: Options, sidecar: Sidecar) -> "InputGenerator | None":
        return cls(options.generator, options, sidecar) if options.generator else None

    @functools.cached_property
    def _parameters(self) -> Mapping[str, bool] | None:
        """Those after the first, each with whether it is required. None if it takes any."""
        try:
            return self._sidecar.call(self._function, _parameters_of)
        except SidecarLost as error:
            raise ReferenceFailed(f"The generator could not be loaded: it {error}.") from error

    def takes(self, name: str) -> bool:
        return self._parameters is None or name in map(shapes.symbol, self._parameters)

    def made(self, point: Point, salt: str = "") -> Made | None:
        """None where the sizes make no sense. Raises ReferenceFailed."""
        place = point.key, point.dtypes, tuple(point.sizes.items())
        key, kept = (place, salt), [(place, ""), (place, str(DECOY))]
        if key in self._unmade:
            if failure := self._unmade[key]:
                raise failure
            return None
        if key not in self._latest:
            try:
                found = self._call(point, salt)
            except ReferenceFailed as error:
                self._unmade[key] = error
                raise
            if found is None:
                self._unmade[key] = None
                return None
            self._latest = {n: one for n, one in self._latest.items() if n in kept} | {key: found}
        return self._latest[key]

    def works_at(self, point: Point) -> bool:
        with contextlib.suppress(ReferenceFailed):
            return self.made(point) is not None
        return False

    def without_senseless(self, points: Sequence[Point]) -> list[Point]:
        """Of the sizes that were asked for, some combinations may make no sense. Raises
        UsageError if none does."""
        asked = [point for point in points if not point.edge]
        senseless = [point for point in asked if self.made(point) is None]
        if asked and len(senseless) == len(asked):
            raise UsageError(
                f"The generator returned None at {_where(asked[0])}, and at all other sizes that "
                "were tried. Give sizes that it takes with --size."
            )
        return [point for point in points if point not in senseless]

    def _call(self, point: Point, salt: str) -> Made | None:
        self._require_known(point)
        spelt = {shapes.symbol(name): name for name in self._parameters or ()}  # as a model does
        sizes = {spelt.get(n, n): size for n, size in point.sizes.items() if self.takes(n)}
        seed = [self._options.seed % 2**64, zlib.crc32(salt.encode())]
        try:
            work = partial(_run, seed, sizes)
            found = self._sidecar.call(
                self._function, work, is_added=bool(point.edge), input_bytes=point.nbytes
            )
            return None if found is None else dict(_checked(point, *one) for one in found.items())
        except (ReferenceFailed, SidecarLost) as error:
            raise ReferenceFailed(
                f"The generator, not the op, failed at {_where(point)}: it {error}."
            ) from error

    def _require_known(self, point: Point) -> None:
        for name, is_required in (self._parameters or {}).items():
            if is_required and shapes.symbol(name) not in point.sizes:
                raise UsageError(
                    f"The generator takes {name}, and no shape has that size. They have: "
                    f"{', '.join(point.sizes) or 'none'}. Use it in one, or give `--size {name}=N`."
                )
        used = {
            name for spec in point.inputs for name in spec.names
        } | self._options.sizes_in_fields
        unused = [name for name in point.unshaped if not (name in used or self.takes(name))]
        if unused and not self._options.keeps_sizes:  # a model offers all that it has
            raise UsageError(f"No shape has the size {unused[0]}, nor has the generator. Drop it.")


def _where(point: Point) -> str:
    named = (f"{name}={size}" for name, size in point.sizes.items() if not name.startswith("#"))
    return ", ".join(named) or str(point)


def _parameters_of(function: Callable[..., Any]) -> dict[str, bool] | None:
    signature = functions.signature_of(function)
    each = list(signature.parameters.values()) if signature else []
    if not signature or any(one.kind == inspect.Parameter.VAR_KEYWORD for one in each):
        return None
    if not each:
        raise UsageError("The generator takes nothing. Write it as fn(rng, B, T).")
    named = (one for one in each[1:] if one.kind != inspect.Parameter.VAR_POSITIONAL)
    return {one.name: one.default is one.empty for one in named}


@contextlib.contextmanager
def _global_seeds(seed: int) -> Iterator[None]:
    """A generator may draw with Python's, numpy's or torch's own functions."""
    with contextlib.ExitStack() as before:
        before.callback(random.setstate, random.getstate())
        before.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
            before.enter_context(torch.random.fork_rng(gpus))
            torch.manual_seed(seed)
        yield


def _run(
    seed: Sequence[int], sizes: Mapping[str, int], function: Callable[..., Any]
) -> dict[str, Array] | None:
    rng = np.random.default_rng(seed)
    try:
        with _global_seeds(int(rng.integers(2**32))):
            found = function(rng, **sizes)
    except (Exception, SystemExit) as error:
        raise ReferenceFailed(f"raised {functions.describe(error)}") from error
    if found is None:
        return None
    if not isinstance(found, Mapping):
        raise ReferenceFailed(
            f"returned a {type(found).__name__}, and not a dict of arrays by their inputs' names"
        )
    return {str(name): _as_array(name, value) for name, value in found.items()}


def _as_array(name: object, value: object) -> Array:
    try:
        return np.asarray(arrays.to_numpy(value, "It"), order="C")
    except (RuntimeError, TypeError, ValueError) as error:
        raise ReferenceFailed(
            f"gave {value!r:.60} for {name!r}, which is no array of numbers"
        ) from error


def _checked(point: Point, name: str, array: Array) -> tuple[int, Array]:
    """Any float will do for a float, and any integer that fits for an integer."""
    names = [spec.name for spec in point.inputs]
    if name not in names:
        raise ReferenceFailed(
            f"made {name!r}, which is no input.{did_you_mean(name, names)} The inputs are: "
            f"{', '.join(names)}"
        )
    position, own = names.index(name), arrays.dtype_of(array)
    dtype, shape = point.dtypes[position], point.shapes[position]
    made = f"made {name!r} as {own.name} {shapes.text_of(array.shape)}"
    if point.inputs[position].array is not None:
        raise ReferenceFailed(f"made {name!r}, whose values are given already")
    if not (array.size or all(shape)):  # as from an empty list, which has no type or rank
        return position, np.empty(shape, dtype.numpy)
    if dtype.is_coded and own == dtypes.UINT8 and array.shape != shape:  # packed already
        array = arrays.read_as(array, dtype)
        own = arrays.dtype_of(array)
    if array.shape != shape or own.has_fractions != dtype.has_fractions:
        raise ReferenceFailed(f"{made}, and that input is {dtype.name} {shapes.text_of(shape)}")
    if not dtype.has_fractions and not np.array_equal(arrays.convert(array, dtype), array):
        raise ReferenceFailed(f"{made}, with values that {dtype.name} cannot hold")
    if (ends := point.bounds(position)) and not np.all((ends[0] <= array) & (array <= ends[1])):
        raise ReferenceFailed(f"{made}, with values outside its range of {ends[0]}..{ends[1]}")
    if point.inputs[position].is_sorted and (array[..., 1:] < array[..., :-1]).any():
        raise ReferenceFailed(f"{made}, with values that are not sorted")
    return position, array
