"""What a family provides.

Its plan describes each write as a strided region that is `Moved` from an input, is "zeros", or is
`Computed` by a numpy reference. A tensor's `values` draws inputs that must be valid, such as
indices; `host_values` puts it in host memory; and `on_peer` puts it on the second device. The
plan's `invalid` marks a case that the variant must refuse. `predict` reads `plan.given(name)` to
see a tensor as TensorRT's builder chose it.

A plugin takes only a plan of one launch, with no strides, and with no in-out tensors except those
behind pointers.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from plugbench.core.case import Case, Role
from plugbench.core.dtypes import DType
from plugbench.core.job import Prediction
from plugbench.core.plan import Plan
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.hosts.base import Host

HostMaker = Callable[[Plan, Device, Memory], Host]


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    variants: Mapping[str, Role]
    """`memcpy` among them is the shared baseline, which the family need not plan or predict."""
    grid: tuple[tuple[DType, str], ...]
    """Dtypes and shapes; the same on every machine."""
    plan: Callable[..., Plan]
    """From a dtype and a shape."""
    predict: Callable[[str, Plan], Prediction]
    """From a variant's name and the tensors that it was given. It may raise CannotRun."""
    reads_terms: bool = False
    """Whether `plan` also takes the host's Terms, for its integers' type and its formats."""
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
    without_plugin: str | None = None
    """The variant whose engine has no plugin. The dashboard holds the others against it."""
    in_python: Callable[[Case], HostMaker | None] = lambda case: None
    """For a variant that is written in Python, what makes its host. Pickle must take that."""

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
