"""numpy ops with one fault each. `name_fixed` is the correct twin."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from plugbench.core.plan import Array

Arrays = Sequence[Array]

_sizes: list[int] = []
_results: dict[tuple[int, ...], Array] = {}


def doubled(x: Array) -> Array:
    return 2 * x


def transposed(x: Array) -> Array:
    return x.T


def positives(x: Array) -> Array:
    return np.array([(x > 0).sum()], np.float32)


def ignores_strides(inputs: Arrays, outputs: Arrays, stream: int) -> None:
    x = inputs[0]
    outputs[0].reshape(-1)[:] = 2 * as_strided(x, (x.size,), (x.itemsize,))


def remembers_first_size(inputs: Arrays, outputs: Arrays, stream: int) -> None:
    _sizes.append(inputs[0].size)
    outputs[0].reshape(-1)[: _sizes[0]] = 2 * inputs[0].reshape(-1)[: _sizes[0]]


def keeps_first_result(inputs: Arrays, outputs: Arrays, stream: int) -> None:
    outputs[0][...] = _results.setdefault(inputs[0].shape, 2 * inputs[0])


def adds_to_output(inputs: Arrays, outputs: Arrays, stream: int) -> None:
    outputs[0][...] += 2 * inputs[0]


def writes_whole_vectors(inputs: Arrays, outputs: Arrays, stream: int) -> None:
    x, count = inputs[0].reshape(-1), inputs[0].size
    padded = as_strided(outputs[0], (count + -count % 4,), (x.itemsize,))
    padded[:] = np.pad(2 * x, (0, -count % 4))


def _doubles(inputs: Arrays, outputs: Arrays, stream: int) -> None:
    np.multiply(inputs[0], 2, out=outputs[0])


ignores_strides_fixed = remembers_first_size_fixed = keeps_first_result_fixed = _doubles
adds_to_output_fixed = writes_whole_vectors_fixed = _doubles


def assumes_square(inputs: Arrays, outputs: Arrays, stream: int) -> None:
    outputs[0][...] = inputs[0].reshape(outputs[0].shape).T.reshape(outputs[0].shape)


def assumes_square_fixed(inputs: Arrays, outputs: Arrays, stream: int) -> None:
    outputs[0][...] = inputs[0].T
