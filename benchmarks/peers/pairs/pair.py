"""A right op, a subtly wrong sibling, and what both are checked against."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Op = Callable[..., Any]


@dataclass(frozen=True)
class Pair:
    name: str
    inputs: str
    """As for `--input`, with spaces between them."""
    sizes: Mapping[str, tuple[int, int]]
    """For each name in the shapes: a model's size, and a small one for cpu."""
    right: Op
    fault: str
    wrong: Op
    reference: Op | None = None
    """By default the right op itself, which `check` then runs in fp64."""
    options: Mapping[str, Any] = field(default_factory=dict)
    needs_gpu: bool = False

    def arguments(self, device: str) -> dict[str, Any]:
        """For plugbench.check, after the op."""
        return {
            "examples": [tuple(self.inputs.split())],
            "reference": self.reference or self.right,
            "device": device,
            "sizes": {name: both[device == "cpu"] for name, both in self.sizes.items()},
            "returns": True,
            **self.options,
        }
