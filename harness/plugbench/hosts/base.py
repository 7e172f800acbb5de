"""A created variant, as verification and the timer see it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from plugbench.plan import Tensor
from plugbench.result import Hosting


class Instance(ABC):
    workspace_bytes: int = 0
    is_capturable: bool = True
    """False if `enqueue` is not meant for a graph: it waits for the stream, or captures its own."""

    @abstractmethod
    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        """Gives each tensor, by name, and the workspace their memory."""

    @abstractmethod
    def enqueue(self) -> None:
        """Puts the plan's steps on the device's stream, or raises VariantError."""

    @abstractmethod
    def take_ignored_failure(self) -> str | None:
        """The status of a CUDA call that failed, since this was last asked, inside the variant."""

    @abstractmethod
    def close(self) -> None: ...

    def tensors_staged(self) -> tuple[Tensor, ...]:
        """The tensors that the latest launch gave the variant in buffers other than those bound."""
        return ()

    def addresses_staged(self) -> Mapping[str, int]:
        """Of those tensors, by name."""
        return {}

    def hosting(self) -> Hosting | None:
        """Of the latest launch, if the variant ran as a plugin."""
        return None
