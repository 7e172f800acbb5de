"""ONNX models with random weights, each with and without its plugins.

A network is a function of a Net. Its original and its model with plugins get the same weights.
"""

import math
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Shape = Sequence[int | str]
_OPSET, _IR_VERSION = 13, 8


class Net:
    def __init__(self, plugins: Collection[str], **fields: Any) -> None:
        """`plugins` are the op types to put in, each node with these `fields`."""
        self._plugins, self._fields, self._rng = plugins, fields, np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._count = 0

    def _name(self, op_type: str) -> str:
        self._count += 1
        return f"{op_type}_{self._count}"

    def input(self, *shape: int | str) -> str:
        name = f"x{len(self._inputs) or ''}"
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def constant(self, values: Any, dtype: Any = np.float32) -> str:
        self._weights.append(numpy_helper.from_array(np.array(values, dtype), self._name("weight")))
        return str(self._weights[-1].name)

    def drawn(self, *shape: int, scale: float) -> str:
        return self.constant(scale * self._rng.standard_normal(shape, np.float32))

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = self._name(op_type)
        self._nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def _or_plugin(self, op_type: str, inputs: Sequence[str], first: int, **fields: Any) -> str:
        """It takes the place of the nodes from the `first` on, as graph surgery would."""
        (result,) = self._nodes[-1].output
        if op_type in self._plugins:
            fields = {"takes_hwc8": 0, "fault": 0, "factor": 1.0, **fields, **self._fields}
            name = f"{op_type}_{self._count}"
            self._nodes[first:] = [helper.make_node(op_type, inputs, [result], name, **fields)]
        return str(result)

    def add(self, x: str, y: str) -> str:
        self.op("Add", x, y)
        return self._or_plugin("MyAdd", [x, y], -1)

    def add_relu(self, x: str, y: str) -> str:
        self.op("Relu", self.op("Add", x, y))
        return self._or_plugin("MyAddRelu", [x, y], -2)

    def swish(self, x: str) -> str:
        self.op("Mul", x, self.op("Sigmoid", x))
        return self._or_plugin("MySwish", [x], -2)

    def scale(self, x: str, factor: float) -> str:
        self.op("Mul", x, self.constant([[[[factor]]]]))
        return self._or_plugin("MyScale", [x], -1, factor=factor)

    def conv(
        self, x: str, channels: tuple[int, int], size: int, stride: int = 1, gain: float = 2
    ) -> str:
        before, after = channels
        weight = self.drawn(after, before, size, size, scale=math.sqrt(gain / before) / size)
        shape = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return self.op("Conv", x, weight, self.drawn(after, scale=0.1), **shape)

    def conv_relu(self, x: str, channels: tuple[int, int], size: int, stride: int = 1) -> str:
        return self.op("Relu", self.conv(x, channels, size, stride))

    def save(self, network: "Network", path: Path) -> Path:
        output = helper.make_tensor_value_info(network(self), TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, path.stem, self._inputs, [output], self._weights)
        opsets = [helper.make_opsetid("", _OPSET)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), path)
        return path


Network = Callable[[Net], str]


def between_convolutions(net: Net) -> str:
    """As in NVIDIA/TensorRT issue 4029: a small op in the middle of a network."""
    x = net.conv_relu(net.input("batch", 32, 96, 96), (32, 64), 3)
    for factor in (0.5, 2.0):
        x = net.scale(net.conv(x, (64, 64), 3, gain=1), factor)
    return net.conv(x, (64, 32), 3)


def two_convolutions(net: Net) -> str:
    """It builds quickly, and runs for long enough that 1% of that is more than a launch."""
    x = net.conv(net.input(32, 64, 128, 128), (64, 64), 3, gain=1)
    return net.conv(net.scale(x, 0.5), (64, 64), 3, gain=1)


def before_a_concatenation(net: Net) -> str:
    """As in NVIDIA/TensorRT issue 4345: two sums are joined."""
    x, y, z = (net.input(4, 64, 128, 128) for _ in range(3))
    return net.op("Concat", net.add(x, y), net.add(y, z), axis=1)


def resnet_50(net: Net) -> str:
    """With its batch norms folded. Each block ends in a sum and a ReLU."""
    x = net.conv_relu(net.input("batch", 3, 224, 224), (3, 64), 7, 2)
    x, before = net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride, after = 2 if width > 64 and not block else 1, 4 * width
            y = net.conv_relu(net.conv_relu(x, (before, width), 1), (width, width), 3, stride)
            y = net.conv(y, (width, after), 1, gain=0.2)
            shortcut = x if block else net.conv(x, (before, after), 1, stride, gain=1)
            x, before = net.add_relu(y, shortcut), after
    return net.conv(net.op("GlobalAveragePool", x), (before, 1000), 1)


def unet(net: Net) -> str:
    """Its activations are swishes, and the last of each level is also concatenated."""

    def twice(x: str, before: int, after: int) -> str:
        return net.swish(net.conv(net.conv_relu(x, (before, after), 3), (after, after), 3))

    x, before, skipped = net.input("batch", 3, 256, 256), 3, []
    for width in (32, 64, 128):
        skipped.append((twice(x, before, width), width))
        x, before = net.op("MaxPool", skipped[-1][0], kernel_shape=[2, 2], strides=[2, 2]), width
    x, before = twice(x, before, 256), 256
    for skip, width in reversed(skipped):
        x = net.op("Resize", x, "", net.constant([1, 1, 2, 2]), mode="nearest")
        x, before = twice(net.op("Concat", skip, x, axis=1), width + before, width), width
    return net.conv(x, (before, 8), 1)


def transformer(net: Net) -> str:
    """Two blocks with one head, and a swish in each perceptron."""
    width = 512

    def dense(x: str, before: int = width, after: int = width) -> str:
        return net.op("MatMul", x, net.drawn(before, after, scale=before**-0.5))

    x = net.input(8, 256, width)
    for _ in range(2):
        scores = net.op("MatMul", dense(x), net.op("Transpose", dense(x), perm=[0, 2, 1]))
        weights = net.op("Softmax", net.op("Mul", scores, net.constant([[[width**-0.5]]])), axis=-1)
        x = net.op("Add", x, dense(net.op("MatMul", weights, dense(x))))
        x = net.op("Add", x, dense(net.swish(dense(x, after=4 * width)), before=4 * width))
    return x
