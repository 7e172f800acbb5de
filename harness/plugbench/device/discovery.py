"""Which devices this machine has, and which of them a `--device` value means."""

import ctypes
import functools
import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata

from plugbench.core.errors import CannotRun, HarnessError, UsageError
from plugbench.core.result import device_label
from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.cpu import Cpu
from plugbench.device.peaks import Processors
from plugbench.device.ranges import nvtx_range

_MOST_HOST_DEVICES = 16


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """Enough to name a device, and to open it in another process."""

    name: str
    ordinal: int | None = None
    """CUDA's number, which CUDA_VISIBLE_DEVICES changes; None for cpu."""
    physical_index: int | None = None
    """NVML's number, as nvidia-smi shows it."""
    uuid: str = ""
    memory_bytes: int | None = None
    peak_gb_per_s: float | None = None
    processors: Processors | None = None
    driver: str | None = None
    slot: int | None = None
    """Which of several workers on the same hardware."""
    peer: "DeviceInfo | None" = field(default=None, compare=False)
    """The second device of its worker, which is opened only for a case that needs two."""

    @property
    def label(self) -> str:
        return device_label(self.physical_index, self.slot)

    @property
    def card(self) -> str | None:
        """Tells cards of one model apart. It may be published: the UUID does not follow."""
        return hashlib.sha256(self.uuid.encode()).hexdigest()[:8] if self.uuid else None

    @property
    def choice(self) -> str:
        """The `--device` value for it."""
        return str(self.ordinal) if self.is_gpu else "cpu"

    @property
    def is_gpu(self) -> bool:
        return self.ordinal is not None

    def open(self, *, warm: bool = True) -> Device:
        """A GPU must be `warm` for a timing, and for any work behind its gate."""
        device = self._open_alone(warm=warm)
        if peer := self.peer:
            device.open_peer = functools.cache(lambda: peer._open_beside(device))
        return device

    def _open_alone(self, *, warm: bool) -> Device:
        if self.ordinal is None:
            return Cpu()
        from plugbench.device.cuda import CudaGpu

        gpu = CudaGpu(self.ordinal, self.uuid)
        if warm:
            with nvtx_range("warm up"):
                gpu.warm_up()
        return gpu

    def _open_beside(self, first: Device) -> Device:
        try:
            return self._open_alone(warm=True)
        except (HarnessError, MemoryError) as error:
            raise CannotRun(
                f"{self.label} cannot be opened as the second device: {error}. See in nvidia-smi "
                "whether it is full or taken."
            ) from error
        finally:
            first.make_current()


CPU = DeviceInfo(name="cpu")


def cuda_version_text(number: int) -> str:
    """
    >>> cuda_version_text(12050)
    '12.5'
    """
    return f"{number // 1000}.{number % 1000 // 10}"


def driver_cuda_version() -> int | None:
    """The newest CUDA that the driver runs, as 12050; None without a driver."""
    try:
        libcuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return None if libcuda.cuDriverGetVersion(ctypes.byref(version)) else version.value


def _check_stack() -> None:
    driver = driver_cuda_version()
    if driver is None:
        raise UsageError("No NVIDIA driver was found.")
    supported, major = f"The driver runs CUDA {cuda_version_text(driver)}", driver // 1000
    if major < 12:
        raise UsageError(f"{supported}. plugbench needs CUDA 12: install driver 525 or later.")
    built = abi.library("cuda").pb_cuda_version()
    if built // 1000 > major:
        raise UsageError(
            f"{supported}, but plugbench was built with CUDA {cuda_version_text(built)}. "
            f"Put a CUDA {major} nvcc on PATH and install plugbench again."
        )
    try:
        bindings = metadata.version("cuda-bindings")
    except metadata.PackageNotFoundError:
        bindings = None
    if bindings is None or int(bindings.split(".")[0]) > major:
        raise UsageError(
            f"{supported}, but cuda-bindings is {bindings or 'not installed'}. "
            f"Run `pip install 'cuda-bindings=={major}.*'`."
        )


@functools.cache
def gpus() -> tuple[DeviceInfo, ...]:
    """The visible GPUs; UsageError says why there are none. Creates no CUDA context."""
    _check_stack()
    from plugbench.device.driver import attribute, checked, cu
    from plugbench.device.nvml import Monitor

    try:
        checked(cu.cuInit(0))
    except (HarnessError, RuntimeError) as error:
        raise UsageError(
            f"The driver shows no GPU ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        ) from error
    found = []
    for ordinal in range(checked(cu.cuDeviceGetCount())):
        handle = checked(cu.cuDeviceGet(ordinal))
        gpu_uuid = f"GPU-{uuid.UUID(bytes=checked(cu.cuDeviceGetUuid(handle)).bytes)}"
        monitor = Monitor(gpu_uuid)
        index = monitor.index()
        transfers_per_s = 2e3 * attribute(ordinal, "MEMORY_CLOCK_RATE")
        bus_bytes = attribute(ordinal, "GLOBAL_MEMORY_BUS_WIDTH") / 8
        major, minor = (attribute(ordinal, f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        count, kilohertz = (attribute(ordinal, n) for n in ("MULTIPROCESSOR_COUNT", "CLOCK_RATE"))
        found.append(
            DeviceInfo(
                name=checked(cu.cuDeviceGetName(256, handle)).split(b"\0")[0].decode(),
                ordinal=ordinal,
                physical_index=ordinal if index is None else index,
                uuid=gpu_uuid,
                memory_bytes=checked(cu.cuDeviceTotalMem(handle)),
                peak_gb_per_s=round(transfers_per_s * bus_bytes / 1e9, 1),
                processors=Processors((major, minor), count, 1e3 * kilohertz),
                driver=monitor.driver_version(),
            )
        )
    return tuple(found)


def gpus_or_cpu() -> tuple[tuple[DeviceInfo, ...], str | None]:
    """Every visible GPU; or `cpu`, with a notice that says why."""
    try:
        return together(gpus()), None
    except UsageError as error:
        return (CPU,), f"Running on cpu (host memory), not on a GPU. {error}"


def together(devices: Sequence[DeviceInfo]) -> tuple[DeviceInfo, ...]:
    """The devices of one run: repeats are numbered, and each has the next as its peer."""
    numbered = [
        replace(device, slot=devices[:position].count(device))
        if devices.count(device) > 1
        else device
        for position, device in enumerate(devices)
    ]
    if len(numbered) == 1:
        return tuple(numbered)
    peers = numbered[1:] + numbered[:1]
    return tuple(replace(one, peer=peer) for one, peer in zip(numbered, peers, strict=True))


def select(choice: str) -> tuple[DeviceInfo, ...]:
    """The devices that `cpu`, `cpu:N`, `all`, or GPUs' numbers with commas between stand for."""
    key = choice.strip().lower()
    key = "0" if key in ("cuda", "gpu") else key
    if key.partition(":")[0] == "cpu":
        return together([CPU] * _host_device_count(key))
    numbers = [part.strip().removeprefix("cuda:").removeprefix("gpu") for part in key.split(",")]
    if key != "all" and not all(number.isdecimal() and len(number) < 9 for number in numbers):
        raise UsageError(
            f"Unknown device {choice!r}. Use cpu, a GPU's number such as 0, several such as 0,1, "
            "or all; cpu:2 is two host devices."
        )
    try:
        visible = gpus()
    except UsageError as error:
        raise UsageError(f"No GPU can be used. {error} `--device cpu` needs none.") from error
    if key == "all":
        return together(visible)
    for number in numbers:
        if int(number) >= len(visible):
            names = ", ".join(f"{n} ({gpu.name})" for n, gpu in enumerate(visible))
            raise UsageError(f"There is no GPU {number}. Use one of the visible GPUs: {names}.")
    return together([visible[int(number)] for number in numbers])


def _host_device_count(key: str) -> int:
    counts = {f"cpu:{n}": n for n in range(1, _MOST_HOST_DEVICES + 1)} | {"cpu": 1}
    if key not in counts:
        raise UsageError(
            f"Unknown device {key!r}. The number after `cpu:` is a count of host devices, from 1 "
            f"to {_MOST_HOST_DEVICES}, as in cpu:2."
        )
    return counts[key]
