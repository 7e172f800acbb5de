"""Three convolutions and a concatenation around an activation.

    x ─┬─▶ convolution ─▶ activation ─┬─▶ concatenation ─▶ convolution ─▶ y
       └─▶ convolution ───────────────┘

Only the concatenation reads the activation, or TensorRT would copy its own layer's output too.
Each convolution is 1x1, in fp16, and moves every channel up by one. So no tactic rounds.
"""

import functools

import numpy as np
import tensorrt as trt

from plugbench.core.plan import Array
from plugbench.trt.network import BLOCK_LAYER


@functools.cache
def _weights(channels: int) -> Array:
    """Kept, since a network only points to them."""
    return np.roll(np.eye(channels, dtype=np.float16), 1, axis=0)


def _output(layer: trt.ILayer, name: str) -> trt.ITensor:
    """The builder names a copy after its tensor, so that must not be named as our layers are."""
    layer.name = f"{BLOCK_LAYER} {name}"
    output = layer.get_output(0)
    output.name = f"output of {name}"
    return output


def _convolve(
    network: trt.INetworkDefinition, tensor: trt.ITensor, channels: int, name: str
) -> trt.ITensor:
    weights = trt.Weights(_weights(channels))
    return _output(network.add_convolution_nd(tensor, channels, trt.Dims([1, 1]), weights), name)


def add_start(network: trt.INetworkDefinition, x: trt.ITensor) -> trt.ITensor:
    """All that comes before the activation."""
    return _convolve(network, x, x.shape[1], "convolution 1")


def add_relu(network: trt.INetworkDefinition, tensor: trt.ITensor) -> trt.ITensor:
    return _output(network.add_activation(tensor, trt.ActivationType.RELU), "relu")


def add_end(network: trt.INetworkDefinition, activated: trt.ITensor) -> trt.ITensor:
    """All that comes after it."""
    activated.name, channels = "activation", network.get_input(0).shape[1]
    second = _convolve(network, network.get_input(0), channels, "convolution 2")
    joined = _output(network.add_concatenation([activated, second]), "concatenation")
    return _convolve(network, joined, 2 * channels, "convolution 3")
