"""Chooses a check's device, and tells a machine with no GPU from one whose GPU is broken."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from plugbench.checking import arguments
from plugbench.core.errors import UsageError
from plugbench.core.ops import Plugin
from plugbench.device import discovery, locks
from plugbench.device.discovery import DeviceInfo
from plugbench.spec.options import Options
from plugbench.trt import libraries

_NAME_OF_A_GPU = re.compile(r"cuda|gpu|all|((cuda:|gpu)?[0-9]+[, ]*)+")
_CUDA_IN_PYTHON = re.compile(rb"^[^#\n]*\b(cuda|cudart|cupy|pycuda|triton|warp)\b", re.M)


class NoGpu(Exception):
    """The check needs a GPU, and gets none. That says nothing about its op."""


def choose(
    settings: Mapping[str, Any], of_option: str | None, *, requires_gpu: bool, is_parallel: bool
) -> tuple[Options, DeviceInfo]:
    """The op need not be built. Raises NoGpu, or UsageError if a device must be there."""
    of_file = settings.get("device")
    choice = of_option or of_file
    names_gpu = _NAME_OF_A_GPU.fullmatch(_key(choice))
    lack = _why_no_gpu() if names_gpu or (choice is None and "op" not in settings) else None
    if lack and (requires_gpu or (of_option and _should_have_gpu())):
        raise UsageError(f"A GPU was asked for, and none can be used. {lack}")
    if lack and names_gpu:
        raise NoGpu(f"{'The device option' if of_option else 'Its file'} names a GPU. {lack}")
    is_any_gpu = _key(choice) in ("cuda", "gpu") or (choice is None and "op" not in settings)
    if is_parallel and is_any_gpu and not lack:
        choice = "all"
    if choice is not None and len(several := discovery.select(str(choice))) > 1:
        choice = locks.claim(several).choice
    options, device = arguments.options_and_device({**settings, "device": choice}, must_exist=False)
    is_meant_for_cpu = _key(of_file) == "cpu"
    if not (device.is_gpu or is_meant_for_cpu) and (need := _why_gpu_is_needed(options)):
        raise NoGpu(f"{need}. {lack or 'The device is cpu.'}")
    return options, device


def _key(choice: object) -> str:
    return str(choice).strip().lower()


def _why_no_gpu() -> str | None:
    try:
        return None if discovery.gpus() else "The driver shows no GPU."
    except UsageError as error:
        return str(error)


def _should_have_gpu() -> bool:
    """Whether some part of NVIDIA's driver is here, and nobody has hidden the GPUs on purpose."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return discovery.driver_cuda_version() is not None or Path("/dev/nvidiactl").exists()


def _why_gpu_is_needed(options: Options) -> str | None:
    """Without loading the plugin, which may need libraries that only a GPU's machine has."""
    if not isinstance(op := options.op, Plugin):
        return None
    if options.host == "engine":
        return "Only a GPU runs a TensorRT engine"
    if not op.library or libraries.release_in_name(str(op.library)):
        return f"{op.name} is one of NVIDIA's plugins, which use CUDA"
    if not (path := Path(op.library)).is_file():
        return None
    if path.suffix == ".py":
        uses_cuda = bool(_CUDA_IN_PYTHON.search(path.read_bytes()))
    else:
        uses_cuda = libraries.uses_cuda(str(path))
    return f"{path.name} uses CUDA" if uses_cuda else None
