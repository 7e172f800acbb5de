"""What a plugin costs the engine around it: a lost fusion, conversions, and a copy.

The variants are three ways to put a ReLU into the network of plugbench.trt.convolutions. The two
that are plugins are in plugin_src/between_layers.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from plugbench.core import formats
from plugbench.core.case import Case
from plugbench.core.dtypes import FP16, DType
from plugbench.core.job import Job, no_finding
from plugbench.core.ops import Variant
from plugbench.core.plan import Array, Computed, Plan, Region, Step, Tensor, Write
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.hosts.base import Host
from plugbench.hosts.engine_block import EngineBlockHost
from plugbench.suite.base import Family

_NATIVE = "native"
_HWC8 = formats.NAMES.index("hwc8")


def _reference(x: Tensor, y: Tensor, inputs: Mapping[str, Array]) -> Array:
    convolve = partial(np.roll, shift=1, axis=1)
    convolved = convolve(x.elements_in(inputs[x.name]))
    return y.stored(convolve(np.concatenate((np.maximum(convolved, 0), convolved), axis=1)))


def plan(dtype: DType, shape: str) -> Plan:
    """`shape` is the input's, as NxCxHxW. Both ends have the format that convolutions prefer, so
    that any conversion is the activation's doing."""
    batch, channels, *image = map(int, shape.split("x"))
    x = Tensor(name="x", dtype=dtype, shape=(batch, channels, *image), direction="in", format=_HWC8)
    y = replace(x, name="y", shape=(batch, 2 * channels, *image), direction="out")
    exactly = Computed(partial(_reference, x, y), tolerance=(0, 0))
    return Plan(
        tensors=(x, y),
        steps=(Step(inputs=(x.name,), outputs=(y.name,)),),
        writes=(Write(y.name, Region(y.nbytes), exactly),),
        bytes_read=x.nbytes,
    )


def _host(case: Case, plan: Plan, device: Device, memory: Memory) -> Host:
    name = f"{case.family}/{case.variant}"
    job = Job(case=case, op=Variant(name), plan=lambda _: plan)
    return EngineBlockHost(None if case.variant == _NATIVE else name, job, plan, device)


FAMILY = Family(
    name="between_layers",
    variants={_NATIVE: "baseline", "linear_only": "corrected", "hwc8": "tuned"},
    grid=((FP16, "1x64x56x56"), (FP16, "8x64x128x128")),
    plan=plan,
    predict=lambda variant, plan: no_finding(plan),
    hosts=("engine.pinned",),
    in_python=lambda case: partial(_host, case),
    without_plugin=_NATIVE,
    background=(
        "One ReLU stands between two convolutions and before a concatenation: as TensorRT's own "
        "layer, as a plugin that takes only the linear format, and as the same plugin in the "
        "convolutions' format. Each time is that of the whole engine."
    ),
)
