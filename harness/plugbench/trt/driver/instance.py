"""One plugin object, behind what all of TensorRT's plugin interfaces have in common."""

import ctypes as c
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from plugbench.core.errors import OpError
from plugbench.core.plan import Tensor
from plugbench.trt.driver.descriptors import Descriptors
from plugbench.trt.driver.expressions import Declared, ExpressionBuilder
from plugbench.trt.driver.resources import Resources

LAYER_NAME = b"plugbench"

Addresses = c.Array[c.c_void_p]
"""The inputs', then the outputs'."""


def require_success(status: int, method: str) -> None:
    if status:
        raise OpError(f"{method} returned {status}")


def require_object(address: int | None, method: str) -> int:
    if not address:
        raise OpError(f"{method} returned null")
    return address


class Instance(ABC):
    """A method raises OpError if the plugin's own fails."""

    interface: str
    major: int
    needs_builder = False
    """Whether only TensorRT itself can launch it."""

    # What a network asks.

    @abstractmethod
    def output_count(self) -> int: ...

    @abstractmethod
    def output_types(self, inputs: Sequence[Tensor], count: int) -> list[int]: ...

    @abstractmethod
    def output_dims(self, builder: ExpressionBuilder, count: int) -> list[Declared]: ...

    def aliased_input(self, output: int) -> int:
        return -1

    # What a builder asks, and does.

    @abstractmethod
    def supports(self, position: int, descs: Descriptors) -> bool: ...

    @abstractmethod
    def configure(self, descs: Descriptors) -> None: ...

    def tactics(self) -> list[int]:
        """For what it was last configured with."""
        return []

    @abstractmethod
    def workspace_bytes(self, descs: Descriptors) -> int: ...

    @abstractmethod
    def cloned(self) -> "Instance": ...

    @abstractmethod
    def join_engine(self, tactic: int) -> None:
        """Once it is configured, or has been loaded."""

    @abstractmethod
    def serialized(self) -> "Callable[[], Instance]":
        """What has its creator make it again, even once it is gone."""

    # What an execution context does.

    @abstractmethod
    def attached(self, resources: Resources, *, is_copy: bool) -> "Instance":
        """The copy that a context gets, which must not outlive this; or else this very object."""

    @abstractmethod
    def reshape(self, descs: Descriptors) -> None: ...

    @abstractmethod
    def launcher(
        self, descs: Descriptors, addresses: Addresses, workspace: int, stream: int
    ) -> Callable[[], int]:
        """The call of enqueue."""

    @abstractmethod
    def close(self) -> None: ...
