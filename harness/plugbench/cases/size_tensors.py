"""Cuts a plugin's outputs to the sizes that it wrote to its size tensors."""

import math
from collections.abc import Sequence

from plugbench.core import extents
from plugbench.core.extents import SizeTensor, Unknown
from plugbench.core.plan import Array, Tensor


class InvalidSize(ValueError):
    """The message names the size tensor, and its bounds."""


def positions(outputs: Sequence[Tensor]) -> set[int]:
    """Of the size tensors. There are none unless a shape depends on the data."""
    used = (extents.unknowns(extent) for tensor in outputs for extent in tensor.extents or ())
    return {one.output for own in used for one in own if isinstance(one, SizeTensor)}


def cut(results: Sequence[Array], outputs: Sequence[Tensor], count: int) -> list[Array]:
    """The first `count` of them, or all but the size tensors if that is as many.

    A shorter output is stored densely, from the start of its buffer. Raises InvalidSize.
    """

    def written(size: Unknown) -> int:
        assert isinstance(size, SizeTensor)
        value, most = int(results[size.output].item()), extents.evaluated(size.max, written)
        if not 0 <= value <= most:
            raise InvalidSize(
                f"Its size tensor '{outputs[size.output].name}' holds {value}, and it declares a "
                f"size from 0 to {most}."
            )
        return value

    def own(array: Array, tensor: Tensor) -> Array:
        if not tensor.extents:
            return array
        shape = [max(extents.evaluated(extent, written), 0) for extent in tensor.extents]
        if math.prod(shape) > array.size:
            raise InvalidSize(f"Its size tensors give {tensor} the shape {shape}.")
        return array.reshape(-1)[: math.prod(shape)].reshape(shape)

    found = list(map(own, results, outputs))
    return [found[number] for number in compared(outputs, count)]


def compared(outputs: Sequence[Tensor], count: int) -> list[int]:
    """A reference may leave out the size tensors, since its arrays' shapes say the same."""
    others = [number for number in range(len(outputs)) if number not in positions(outputs)]
    return others if count == len(others) else list(range(len(outputs)))
