"""Loads a user's op into the process that will run it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from plugbench.core import functions
from plugbench.core.errors import CannotRun
from plugbench.core.job import Settings
from plugbench.core.ops import Function, Op, Plugin
from plugbench.device import abi
from plugbench.device.base import Device, Gpu
from plugbench.trt import adapter, creators, fields, loading

Step = Callable[[], object]


def load(op: Op, host: str, device: Device, _settings: Settings) -> None:
    """Raises UsageError if the op cannot be found, and CannotRun if this machine lacks a part."""
    if isinstance(op, Function):
        functions.load(op)
    elif isinstance(op, Plugin):
        fields.typed(op.fields, creators.find(op, device, through_bindings=host == "engine"))
        if host == "engine" and not isinstance(device, Gpu):
            raise CannotRun(
                "Only a GPU runs a TensorRT engine. On cpu, a plugin is checked through TensorRT's "
                f"headers. {adapter.HOW_TO_GET}"
            )
        if host == "engine":
            loading.engines(device)


def list_creators(plugin: Plugin, host: str, device: Device, _: Settings) -> list[creators.Creator]:
    found = creators.listed(plugin, device.native, host == "engine", nvidias=not plugin.library)
    return [replace(creator, handle=None) for creator in found]


def slow_steps(op: Op, host: str, *, on_gpu: bool) -> list[Step]:
    """The parts of `load` that need no device, in order. Once done, they are not done again."""
    if isinstance(op, Plugin):
        return [partial(_load_library, op, host, "cuda" if on_gpu else "cpu")]
    return functions.import_steps(op.place) if isinstance(op, Function) else []


def _load_library(plugin: Plugin, host: str, build: abi.Build) -> None:
    creators.listed(plugin, abi.library(build), through_bindings=host == "engine")
