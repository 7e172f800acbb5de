"""What a family provides."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from plugbench.case import Case, Role
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.dtypes import DType
from plugbench.hosts.base import Instance
from plugbench.plan import Plan
from plugbench.result import Kind, Outcome


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The only outcome that lets a case be timed."""

    bytes_correct: int
    kinds: frozenset[Kind] = frozenset()
    overrun_bytes: int = 0
    """How far past a buffer the variant will reach; guard bands are widened by this."""
    lucky_bytes: int = 0
    """How many more may be right, since a short element in the wrong place can match by chance."""
    loan_overrun_bytes: int = 0
    """As `overrun_bytes`, past memory that it allocates."""
    reads_past_end: bool = False
    """Adds `out-of-bounds` where the case is also run with fences."""
    is_refused_by_cuda: bool = False
    """It asks for a copy of a negative size. CUDA tries that in fenced memory, and faults."""
    shows_on_cpu: bool = False
    """For a kind that takes a GPU to see as a rule, where the harness's allocator sees it."""

    def allows(self, kinds: frozenset[Kind], bytes_correct: int) -> bool:
        return kinds == self.kinds and 0 <= bytes_correct - self.bytes_correct <= self.lucky_bytes


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    variants: Mapping[str, Role]
    """`memcpy` among them is the shared baseline, which the family need not plan or predict."""
    grid: tuple[tuple[DType, str], ...]
    """Dtypes and shapes; the same on every machine."""
    plan: Callable[..., Plan]
    """From a dtype and a shape; and from Terms, on a host that has other than the usual ones."""
    predict: Callable[[str, Plan], Prediction]
    """From a variant's name and the tensors that it was given. It may raise CannotRun."""
    hosts: tuple[str, ...] = ("direct",)
    offers: Callable[[Case], bool] = lambda case: True
    """Which of the grid's cases there are on each host."""
    needs_peer: bool = False
    """Whether its worker opens a second device."""
    reported: str | None = None
    """The pattern of the cases that show its best-known fault, beside the fixes."""
    background: str | None = None
    """What the dashboard says of it under the headline."""
    fix: str | None = None
    """What its corrected variant does that the faulty ones do not, in a sentence."""
    create: Callable[[Case, Plan, Device, Memory], Instance | None] = lambda *_: None
    """Makes a variant that is written in Python; None for one that is native."""
    run: Callable[[Case, Any], Outcome] | None = None
    """Takes the place of the pipeline for a user's check, and is given the Runner."""

    def case(self, variant: str, host: str, dtype: DType, shape: str) -> Case:
        """Any case, offered or not."""
        role = self.variants[variant]
        return Case(
            family=self.name, variant=variant, host=host, dtype=dtype.name, shape=shape, role=role
        )

    def cases(self) -> Iterator[Case]:
        for host, (dtype, shape), variant in itertools.product(
            self.hosts, self.grid, self.variants
        ):
            if self.offers(case := self.case(variant, host, dtype, shape)):
                yield case
