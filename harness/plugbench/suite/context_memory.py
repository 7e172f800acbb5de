"""Who supplies an execution context's scratch memory, when shapes range widely.

After ONNX Runtime pull request 25564. The variants are the policies here; the layer that they serve
is in plugin_src/context_memory.
"""

from dataclasses import replace
from functools import partial

from plugbench.core import setups
from plugbench.core.case import Case
from plugbench.core.dtypes import BF16, FP16, FP32, DType
from plugbench.core.job import Prediction, no_finding
from plugbench.core.plan import Moved, Plan, Profile, Region, Step, Tensor, Write
from plugbench.device import torch_bridge
from plugbench.device.base import Device
from plugbench.device.memory import AllocatorName, Memory
from plugbench.hosts.base import Host
from plugbench.hosts.engine_requests import EngineRequestsHost
from plugbench.hosts.requests import DirectRequestsHost, Policy
from plugbench.suite.base import Family

HIDDEN, MOST_TOKENS, DECODE_STEPS = 4096, 8192, 4

_LAYER = "context_memory/layer"
_PROFILE = Profile((1, HIDDEN), (512, HIDDEN), (MOST_TOKENS, HIDDEN))
_SHORT, _LONG = "prompts-37-128-500", "prompts-128-8192-500-2048"
_FALLING, _OUTSIDE = "prompts-500-128-37", f"prompts-{MOST_TOKENS + 1}"


class Corrected(Policy):
    """Only grows, from a stream-ordered pool."""

    source: AllocatorName = "pool"
    _address = _nbytes = 0

    def fits(self, nbytes: int) -> bool:
        return nbytes <= self._nbytes

    def acquire(self, nbytes: int) -> int:
        if not self._address or not self.fits(nbytes):
            # Scratch holds nothing between requests, so the old block need not stay beside the new.
            before = self._nbytes
            self.release()
            try:
                self._take(nbytes)
            except MemoryError:
                if before:
                    self._take(before)
                raise
        return self._address

    def _take(self, nbytes: int) -> None:
        self._address = self.memory.lend(nbytes, self.source, is_scratch=True)
        self._nbytes = nbytes

    def release(self, *, ordered: bool = True) -> None:
        self.memory.take_back(self._address, ordered=ordered)
        self._address = self._nbytes = 0


class MaxProfile(Corrected):
    """What a context does by itself."""

    source = "plain"

    def acquire(self, nbytes: int) -> int:
        return super().acquire(self.most_bytes)


class PerShape(Corrected):
    """Frees and allocates whenever the size changes."""

    source = "plain"

    def fits(self, nbytes: int) -> bool:
        return nbytes == self._nbytes


class TorchAllocator(Corrected):
    """Holds nothing between requests, so that PyTorch can use the memory meanwhile."""

    source = "torch"

    def __init__(self, memory: Memory, most_bytes: int) -> None:
        super().__init__(memory, most_bytes)
        torch_bridge.require_allocator(memory.device)

    def enqueued(self) -> None:
        self.release()


class SizedOnce(Corrected):
    def fits(self, nbytes: int) -> bool:
        return True


class FreedEarly(Corrected):
    def enqueued(self) -> None:
        self.release(ordered=False)


POLICIES: dict[str, type[Policy]] = {
    "max_profile": MaxProfile,
    "per_shape": PerShape,
    "torch_allocator": TorchAllocator,
    "corrected": Corrected,
    "sized_once": SizedOnce,
    "freed_early": FreedEarly,
}


def _most_scratch(tensor: Tensor) -> int:
    """An engine holds ten times a request, and on TensorRT 8.5 sizes for up to four times that."""
    return 11 * min(4 * tensor.shape[0] + 8, MOST_TOKENS) * HIDDEN * tensor.dtype.itemsize


def plan(dtype: DType, shape: str) -> Plan:
    """`prompts-A-B` is a prompt of A tokens and its decode steps of one, then the same for B."""
    prompts = [int(n) for n in shape.removeprefix("prompts-").split("-")]
    inputs = [
        Tensor(
            name=f"request_{number}",
            dtype=dtype,
            shape=(tokens, HIDDEN),
            direction="in",
            profile=_PROFILE,
        )
        for number, tokens in enumerate(n for p in prompts for n in (p, *[1] * DECODE_STEPS))
    ]
    outputs = [
        replace(t, name=t.name.replace("request", "answer"), direction="out") for t in inputs
    ]
    pairs = list(zip(inputs, outputs, strict=True))
    invalid = None if _PROFILE.holds(inputs[0].shape) else f"{inputs[0]} is outside the profile"
    return Plan(
        tensors=(*inputs, *outputs),
        steps=tuple(Step(inputs=(x.name,), outputs=(y.name,)) for x, y in pairs),
        writes=tuple(
            Write(y.name, Region(y.nbytes), Moved(x.name)) for x, y in pairs if not invalid
        ),
        bytes_read=sum(tensor.nbytes for tensor in inputs),
        loan_bytes=max(
            4 * sum(map(_most_scratch, inputs)), 22 * MOST_TOKENS * HIDDEN * dtype.itemsize
        ),
        cpu_max_tensor_bytes=(65 if invalid else 32) << 20,
        invalid=invalid,
    )


def predict(variant: str, plan: Plan) -> Prediction:
    right = no_finding(plan)
    requests = [plan.tensor(step.inputs[0]) for step in plan.steps]
    largest = max(requests, key=lambda tensor: tensor.nbytes)
    if variant == "sized_once" and largest.nbytes > requests[0].nbytes:
        overrun = _most_scratch(largest)
        return replace(right, kinds=frozenset({"out-of-bounds"}), loan_overrun_bytes=overrun)
    if variant == "freed_early" and not plan.invalid:
        return replace(right, kinds=frozenset({"stream-order"}), shows_on_cpu=True)
    return right


def _host(case: Case, plan: Plan, device: Device, memory: Memory) -> Host:
    host = EngineRequestsHost if setups.of(case.host).host == "engine" else DirectRequestsHost
    return host(_LAYER, POLICIES[case.variant], plan, memory)


def _offers(case: Case) -> bool:
    if case.shape == _OUTSIDE:
        return case.variant == "corrected"
    return case.shape != _FALLING or case.variant in ("corrected", "sized_once")


FAMILY = Family(
    name="context_memory",
    variants={
        "max_profile": "baseline",
        "per_shape": "baseline",
        "torch_allocator": "baseline",
        "corrected": "corrected",
        "sized_once": "faulty",
        "freed_early": "faulty",
    },
    grid=(
        *((FP16, shape) for shape in (_SHORT, _LONG, _FALLING, _OUTSIDE)),
        *((dtype, shape) for dtype in (BF16, FP32) for shape in (_SHORT, _LONG)),
    ),
    plan=plan,
    predict=predict,
    hosts=("direct", "engine.pinned"),
    offers=_offers,
    in_python=lambda case: partial(_host, case),
    background=(
        "An execution context that reserves scratch memory for its profile's largest shape wastes "
        "most of it on short requests. Sizing it for each shape does not, if its lifetime is right."
    ),
    fix="Grow the memory when a shape needs more, and release it on the stream that uses it.",
)
