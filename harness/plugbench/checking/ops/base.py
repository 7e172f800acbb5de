"""What a check needs of an op, however that is run."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from plugbench import ranges
from plugbench.checking import forms
from plugbench.checking.forms import Choices, Form, Forms
from plugbench.checking.trial import Trial
from plugbench.device.base import Device, Gpu
from plugbench.hosts.base import Instance
from plugbench.plan import Tensor


@dataclass(frozen=True, kw_only=True)
class Question:
    inputs: tuple[Tensor, ...]
    in_place: Mapping[int, int]
    only: Forms | None


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What a plugin says of itself for some inputs."""

    outputs: tuple[Tensor, ...]
    accepted: Sequence[Forms]
    interface: str
    reshapes: bool
    """Whether one instance may be given other shapes."""
    left_out: str | None = None
    """Which combinations are not among the accepted, if any."""
    to_build: Choices = ()
    """Where only trial builds can tell which are accepted, those to try."""


class Reshapable(Instance):
    @abstractmethod
    def reshape(self, trial: Trial) -> None:
        """To another trial within the same profile. It must then be bound again."""

    def take_ignored_failure(self) -> str | None:
        return None  # a user's library has a CUDA runtime of its own


class Subject(ABC):
    @abstractmethod
    def create(self, trial: Trial) -> Reshapable:
        """Raises VariantError, or CannotRun."""


class PluginSubject(Subject):
    @abstractmethod
    def survey(self, question: Question) -> Survey:
        """Raises VariantError."""


def stream_for(device: Device, trial: Trial) -> int:
    return 0 if trial.on_default_stream else device.stream


def launch_ranges(device: Device, trial: Trial) -> AbstractContextManager[object]:
    """By these a trace knows the op's own work. On cpu they would be timed with it."""
    return (
        _ranges(device) if trial.is_traced or isinstance(device, Gpu) else contextlib.nullcontext()
    )


@contextlib.contextmanager
def _ranges(device: Device) -> Iterator[None]:
    work = contextlib.nullcontext() if isinstance(device, Gpu) else ranges.host_kernel()
    with ranges.nvtx_range("launch"), ranges.nvtx_range("enqueue"), work:
        yield


def in_forms(tensors: Sequence[Tensor], chosen: Forms) -> list[Tensor]:
    """Tensors past the last form stay as they are."""
    changed = [
        replace(t, dtype=f.dtype, format=f.format) for t, f in zip(tensors, chosen, strict=False)
    ]
    return [*changed, *tensors[len(changed) :]]


def choices_for(
    tensors: Sequence[Tensor], *, before_10: bool, batch_axes: int = 0
) -> list[list[Form]]:
    return [
        forms.choices(tensor.dtype, len(tensor.shape) - batch_axes, before_10=before_10)
        for tensor in tensors
    ]
