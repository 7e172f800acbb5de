"""What a family provides."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from plugbench.case import Case, Role
from plugbench.dtypes import DType
from plugbench.plan import Plan
from plugbench.result import Kind


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The only outcome that lets a case be timed."""

    bytes_correct: int
    kinds: frozenset[Kind] = frozenset()
    overrun_bytes: int = 0
    """How far past a buffer the variant will reach; guard bands are widened by this."""


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    variants: Mapping[str, Role]
    """`memcpy` among them is the shared baseline, which the family need not plan or predict."""
    grid: tuple[tuple[DType, str], ...]
    """Dtypes and shapes; the same on every machine."""
    plan: Callable[[DType, str], Plan]
    predict: Callable[[str, Plan], Prediction]
    """From a variant's name and the tensors that it was given."""
    hosts: tuple[str, ...] = ("direct",)

    def cases(self) -> Iterator[Case]:
        for dtype, shape in self.grid:
            for host in self.hosts:
                for variant, role in self.variants.items():
                    yield Case(
                        family=self.name,
                        variant=variant,
                        host=host,
                        dtype=dtype.name,
                        shape=shape,
                        role=role,
                    )
