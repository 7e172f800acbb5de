"""The scales of the int8 and fp8 tensors that check puts in place of a plugin's floats.

Each is chosen as a calibration would: the tensor's largest value is near the largest that its type
holds. No two have the same headroom, so a plugin that ignores a scale, or takes another's, fails.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from plugbench.cases import size_tensors
from plugbench.cases.point import Point
from plugbench.core.dtypes import FP8, INT8, DType
from plugbench.core.plan import Array, Plan, Tensor, Terms

USUAL_RANGE = (-10, 10)
"""Of such an input, if none is stated."""

LARGEST = {INT8: 127, FP8: 448}
_INPUT_HEADROOM = (1.0, 1.12, 1.06, 1.18)
_OUTPUT_HEADROOM = (1.33, 1.47, 1.4, 1.54)
_SATURATING = 1 / 4


def _scaled(tensor: Tensor, largest: float, headroom: float) -> Tensor:
    return replace(
        tensor, scale=float(np.float32((largest or 1) * headroom / LARGEST[tensor.dtype]))
    )


def _peak(array: Array) -> float:
    magnitudes = np.abs(array.astype(np.float64))
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))


def _stands_for_floats(tensor: Tensor, asked: DType | None, types: Collection[DType]) -> bool:
    return tensor.dtype in types and bool(asked and asked.is_float and asked != FP8)


def of_inputs(inputs: Sequence[Tensor], point: Point, types: Collection[DType]) -> list[Tensor]:
    """`types` are those that get a scale."""
    found = list(inputs)
    for position, (tensor, spec) in enumerate(zip(inputs, point.inputs, strict=True)):
        if _stands_for_floats(tensor, point.dtypes[position], types):
            values = (
                np.array(point.bounds(position) or USUAL_RANGE)
                if spec.array is None
                else spec.array
            )
            found[position] = _scaled(tensor, _peak(values), _INPUT_HEADROOM[position % 4])
    return found


def of_outputs(
    outputs: Sequence[Tensor], results: Sequence[Array], types: Collection[DType], saturates: bool
) -> list[Tensor]:
    found = list(outputs)
    for number, result in zip(size_tensors.compared(outputs, len(results)), results, strict=False):
        if _stands_for_floats(tensor := outputs[number], tensor.network_dtype, types):
            # In coarse steps, so that most shapes get the same scale, and can share an engine.
            steps = math.ceil(2 * math.log2(max(_peak(result), 1e-30) / USUAL_RANGE[1]))
            largest = USUAL_RANGE[1] * 2 ** (steps / 2) if _peak(result) else 0
            share = _SATURATING if saturates and tensor.dtype == INT8 else 1
            found[number] = _scaled(tensor, largest * share, _OUTPUT_HEADROOM[number % 4])
    return found


def only_told(plan: Callable[[Terms], Plan], terms: Terms) -> Plan:
    """Tells a plugin of scales for its fp8 tensors, which hold their values unscaled all the same.

    TensorRT's headers call a scale valid only for int8, so a plugin may ignore that of fp8.
    """
    made = plan(terms)
    told = (
        _scaled(tensor, position + 2, 1) if tensor.dtype == FP8 else tensor
        for position, tensor in enumerate(made.tensors)
    )
    return replace(made, tensors=tuple(told))
