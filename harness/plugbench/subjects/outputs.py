"""The outputs of a case: those that a callable is given, and whether declared ones are right."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from plugbench.cases.point import Point
from plugbench.core import arrays, dtypes, extents, formats
from plugbench.core.dtypes import DType
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault, Finding, Suspect
from plugbench.core.plan import Array, Tensor
from plugbench.spec.inputs import InputSpec


def numbered(number: int, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    return Tensor(name=f"output{number}", dtype=dtype, shape=shape, direction="out")


def like(number: int, tensor: Tensor) -> Tensor:
    return replace(
        tensor, name=f"output{number}", direction="out", strides=None, flipped=(), shift_bytes=0
    )


def of_arrays(results: Sequence[Array], types: Sequence[DType] | None = None) -> list[Tensor]:
    types = types or list(map(arrays.dtype_of, results))
    return [
        numbered(n, t, one.shape) for n, (one, t) in enumerate(zip(results, types, strict=True))
    ]


def asked_for(specs: Sequence[InputSpec], point: Point, first: Tensor) -> list[Tensor]:
    return [
        numbered(
            number,
            first.dtype if first.dtype in spec.dtypes else spec.dtypes[0],
            tuple(max(extents.at(term, point.sizes), 0) for term in spec.shapes[0]),
        )
        for number, spec in enumerate(specs)
    ]


def meant_types(
    inputs: Sequence[DType], wide: Sequence[Array], own: Sequence[DType] | None
) -> list[DType]:
    """From a reference's results on wide inputs, and their types on the op's own inputs.

    A result that is as wide as the inputs in one run, and wider in the other, was widened by
    numpy's rules, and not by its author.
    """
    floats = [dtype for dtype in inputs if dtype.is_float and dtype.bits > 8]
    widest = max(floats, key=lambda dtype: dtype.itemsize, default=dtypes.FP32)
    found = []
    for number, dtype in enumerate(map(arrays.dtype_of, wide)):
        natural = own[number] if own and len(own) == len(wide) else dtype
        found.append(
            widest if dtype == dtypes.FP64 and natural.itemsize > widest.itemsize else natural
        )
    return found


def placed(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], in_place: Mapping[int, int]
) -> tuple[Tensor, ...]:
    found = list(outputs)
    for output, position in in_place.items():
        if output >= len(outputs):
            raise UsageError(f"in_place names output {output}, and there are {len(outputs)}.")
        shared, own = inputs[position], outputs[output]
        is_view = shared.format == formats.LINEAR and shared.elements == own.elements
        if shared.type_and_format != own.type_and_format or not (
            is_view or shared.shape == own.shape
        ):
            raise UsageError(f"{own} cannot be in place in {shared}. They must be alike.")
        if own.extents or shared.on_host:
            raise CannotRun(f"{own} is in place, and is in host memory or has a size tensor")
        found[output] = shared
    return tuple(found)


def require_match(
    declared: Sequence[Tensor], results: Sequence[Array], verb: str, coarsest: Sequence[DType] = ()
) -> None:
    """Raises Fault. No float may be narrower than the reference's and all of `coarsest`."""

    def mismatch(message: str, cause: Suspect | None, tensor: str | None = None) -> Fault:
        return Fault(Finding(kind="error", symptom=message, cause=cause, tensor=tensor))

    if len(declared) != len(results):
        raise mismatch(
            f"It {verb} {len(declared)} outputs, and the reference gives {len(results)}.", None
        )
    for tensor, result in zip(declared, results, strict=True):
        dtype = arrays.dtype_of(result)
        shown = coarsest[0] if coarsest and dtype == dtypes.FP64 else dtype
        told = f"It {verb} {tensor}, and the reference gives {shown.name} {list(result.shape)}."
        if not _fits(tensor, result.shape):
            told = f"It {verb} {tensor}, and the reference gives the shape {list(result.shape)}."
            raise mismatch(told, "dimensions", tensor.name)
        is_narrow = coarsest and all(tensor.dtype.itemsize < t.itemsize for t in (dtype, *coarsest))
        is_quantized = tensor.dtype == dtypes.INT8 or tensor.dtype.is_coded
        if dtype.is_float and (is_narrow if tensor.dtype.is_float else not is_quantized):
            raise mismatch(told, "formats", tensor.name)


def _fits(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    """One element may be a scalar. Where a size depends on the data, only its bound is known."""
    if not tensor.extents:
        return tensor.shape == shape or {tensor.shape, shape} == {(1,), ()}
    axes = zip(tensor.extents, tensor.shape, shape, strict=False)
    return len(shape) == len(tensor.shape) and all(
        size == most if isinstance(extent, int) else size <= most for extent, most, size in axes
    )
