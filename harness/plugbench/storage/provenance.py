"""Where a result comes from: hardware, software versions and commit."""

import contextlib
import platform
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.core.result import Environment
from plugbench.device import abi
from plugbench.device.discovery import DeviceInfo, cuda_version_text
from plugbench.storage.checkout import Checkout

TENSORRT_PACKAGES = ("tensorrt", "tensorrt-cu13", "tensorrt-cu12")


def installed_version(*packages: str) -> str | None:
    """Of the first package that is installed. Nothing is imported, which would take seconds."""
    for package in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(package)
    return None


def commit(code: Iterable[Path] = ()) -> str | None:
    """Of the code that runs, with `-dirty` after it if that has uncommitted changes."""
    with contextlib.suppress(UsageError):
        checkout = Checkout.containing(Path.cwd())
        if not checkout.install_differences():
            return checkout.head() + ("-dirty" if checkout.uncommitted(code) else "")
    return str(abi.library("cpu").pb_commit().decode()) or None


def environment(device: DeviceInfo, code: Iterable[Path] = ()) -> Environment:
    return Environment(
        device=device.name,
        gpu_index=device.physical_index,
        peak_gb_per_s=device.peak_gb_per_s,
        driver=device.driver,
        cuda=cuda_version_text(abi.library("cuda").pb_cuda_version()) if device.is_gpu else None,
        tensorrt=installed_version(*TENSORRT_PACKAGES),
        torch=installed_version("torch"),
        python=platform.python_version(),
        plugbench=metadata.version("plugbench"),
        commit=commit(code),
        slot=device.slot,
    )
