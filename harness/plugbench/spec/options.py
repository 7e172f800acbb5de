"""What is to be checked, and how."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, Literal

from plugbench.core import dtypes
from plugbench.core.dtypes import DType
from plugbench.core.errors import UsageError
from plugbench.core.ops import Function, Op
from plugbench.spec.combinations import TensorFormat
from plugbench.spec.flops import Formula
from plugbench.spec.inputs import InputSpec
from plugbench.spec.precision import Precision
from plugbench.spec.shapes import Limits
from plugbench.spec.values import Mix

MOST_CASES = 2000
IDENTITY = "identity"
SELF: Final = "self"

HostName = Literal["plugin", "engine", "callable"]


@dataclass(frozen=True, kw_only=True)
class Options:
    op: Op
    host: HostName
    folder: Path
    """The one that the check was started in."""
    examples: tuple[tuple[InputSpec, ...], ...]
    reference: "Function | Callable[..., Any] | Literal['identity', 'self'] | None"
    outputs: tuple[InputSpec, ...] = ()
    """Of a callable, where no reference gives them."""
    returns: bool | None = None
    """Whether a callable returns its results; None to tell from its signature."""
    canonical: Function | Callable[..., Any] | None = None
    precision: Precision | None = None
    values: Mix = ()
    """The kinds of values to draw, in place of ordinary ones and then all others."""
    strict: bool = False
    flops: Formula | None = None
    has_yardsticks: bool = True
    """Whether a time is held against `memcpy`, the reference and the roofline."""
    limits: Mapping[str, Limits] = field(default_factory=dict)
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    rtol: Mapping[DType, float] = field(default_factory=dict)
    atol: Mapping[DType, float] = field(default_factory=dict)
    in_place: Mapping[int, int] = field(default_factory=dict)
    """From an output's position to that of the input whose memory it is."""
    only: tuple[TensorFormat, ...] | None = None
    tactic: int | None = None
    skip: frozenset[str] = frozenset()
    seed: int = 0
    timeout_seconds: float = 30.0
    max_tensor_bytes: int | None = None
    on_gpu: bool = False

    @property
    def has_torch_examples(self) -> bool:
        return any(spec.torch_device for example in self.examples for spec in example)

    @property
    def moves_noise(self) -> bool:
        """Whether a case can do without arrays on the host, so that its size costs little."""
        specs = [spec for example in self.examples for spec in example]
        is_drawn = not any(
            one.array is not None or one.bounds or one.is_distinct or dtypes.BOOL in one.dtypes
            for one in specs
        )
        is_exact = not (self.in_place or self.rtol or self.atol or self.canonical or self.values)
        return self.reference == IDENTITY and is_drawn and is_exact


def require_few(cases: int) -> None:
    if cases > MOST_CASES:
        raise UsageError(
            f"The sweep has more than the limit of {MOST_CASES:,} cases. Give fewer dtypes, "
            "shapes or sizes, or split it into several checks."
        )
