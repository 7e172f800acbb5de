"""A job: which op to run, on which host, with which tensors, and what is expected of it.

A family makes jobs from its grid, `check` from a user's examples, and `diagnose` from its
experiments. A job is sent to a worker, so its functions must be ones that pickle can name.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from plugbench.core import setups
from plugbench.core.case import Case
from plugbench.core.finding import Kind
from plugbench.core.judge import LENIENT, Judge
from plugbench.core.ops import Op
from plugbench.core.plan import Plan, Terms

Lifecycle = Literal["created", "tuning", "cloned", "reloaded"]
"""What a plugin has been through when it runs. A builder times a copy that is still `tuning`. In an
engine it has been cloned and reloaded."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What holds for every job of a run."""

    seed: int = 0
    quick: bool = False
    """One sample a figure. Verification is never shortened."""
    timeout_seconds: float = 30.0
    max_tensor_bytes: int | None = None
    """For the suite's cases; None for no limit on a GPU, and the usual one on cpu."""
    traced: bool = False
    """Under a profiler: few samples, and the trace is saved after each case."""
    counted: bool = False
    """Under Nsight Compute: one launch of each case is counted, and none is verified."""
    times_kernels: bool = False
    """Whether to take the `kernels` time too, which compares well between processes."""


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
    reads_outside: bool = False
    """Adds `out-of-bounds` where the case is also run with fences."""
    is_refused_by_cuda: bool = False
    """It asks for a copy of a negative size. CUDA tries that in fenced memory, and faults."""
    shows_on_cpu: bool = False
    """For a kind that takes a GPU to see as a rule, where the harness's allocator sees it."""
    tolerated: frozenset[Kind] = frozenset()
    """Kinds that the user has accepted, and that may or may not be found."""

    def allows(self, kinds: frozenset[Kind], bytes_correct: int) -> bool:
        return kinds == self.kinds and 0 <= bytes_correct - self.bytes_correct <= self.lucky_bytes


def no_finding(plan: Plan, tolerated: frozenset[Kind] = frozenset()) -> Prediction:
    return Prediction(bytes_correct=plan.bytes_written(), tolerated=tolerated)


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    case: Case
    """Names it, and its host."""
    op: Op
    plan: Callable[[Terms], Plan]
    """Makes the tensors and the expected writes, on the terms that the host turns out to have."""
    predict: Callable[[Plan], Prediction] = no_finding
    skip: Mapping[str, str] = field(default_factory=dict)
    """The checks to leave out, and `timing`, each with the reason."""
    probes: Mapping[str, Callable[..., None]] = field(default_factory=dict)
    """Further checks, by name. Each is given the verifier after its own launches."""
    before: Callable[[Terms], Plan] | None = None
    """Another plan, which the same plugin object or context runs first."""
    other: Callable[[Terms], Plan] | None = None
    """What its trials run beside it; None for the same plan on other inputs."""
    lifecycle: Lifecycle = "reloaded"
    tactic: int = 0
    """Of a V3 plugin; 0 for its first or only one."""
    on_default_stream: bool = False
    """There, work that strays onto the default stream is in order."""
    wide_guards: bool = False
    """For an op that may write far past a buffer."""
    needs_peer: bool = False
    """Whether it runs only where there is a second device."""
    max_tensor_bytes: int | None = None
    """With a larger tensor it is skipped."""
    inspect: Callable[..., object] | None = None
    """Is given the verifier once its checks are done. Its answer is the outcome's `inspected`."""
    judge: Judge = LENIENT
    """Of a plan that `is_judged`. It stays in the process that made the job."""

    @property
    def setup(self) -> setups.Setup:
        return setups.of(self.case.host)

    @functools.cached_property
    def nominal_plan(self) -> Plan:
        """As if its host had every dtype. Any process can make it."""
        return self.plan(self.setup.terms)

    @functools.cached_property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.nominal_plan.tensors)

    def __getstate__(self) -> dict[str, object]:
        """Without what is cached, since a plan may hold functions that pickle cannot name."""
        return {one.name: getattr(self, one.name) for one in fields(self) if one.name != "judge"}

    def without(self, *checks: str, reason: str = "it is not needed here") -> "Job":
        return replace(self, skip={**dict.fromkeys(checks, reason), **self.skip})

    def brief(self, *kept: str) -> "Job":
        """With three launches and a scan of the buffers, and just these of the slower checks."""
        slower = dict.fromkeys(("fences", "repeats", *self.probes, "timing"), "")
        skip = {name: why for name, why in {**slower, **self.skip}.items() if name not in kept}
        return replace(self, skip=skip)
