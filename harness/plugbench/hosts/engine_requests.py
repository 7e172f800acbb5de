"""Serves requests with an engine of several plugin layers, whose context has no memory of its own.

From TensorRT 10 one engine says what each shape needs. Earlier ones give one size an engine, so
there each bucket of sizes has an engine, with a profile that ends at the bucket's largest.
"""

from typing import TYPE_CHECKING

from plugbench.core import formats
from plugbench.core.plan import Plan, Profile, Step, Tensor
from plugbench.core.result import Hosting
from plugbench.device.memory import Memory
from plugbench.hosts.requests import Policy, RequestsHost
from plugbench.trt import adapter, loading
from plugbench.trt.network import Network, Pin, Port

if TYPE_CHECKING:
    from plugbench.trt.engines import Engine

LAYERS = 3
_INPUT, _OUTPUT = "request", "answer"


def bucket_of(profile: Profile, shape: tuple[int, ...]) -> Profile:
    """Each bucket ends at a quarter of the next, along the first axis.

    >>> [bucket_of(Profile((1,), (64,), (8192,)), (n,)).max[0] for n in (1, 37, 512, 513, 8192)]
    [8, 128, 512, 2048, 8192]
    """
    most = profile.max[0]
    while most // 4 >= max(shape[0], 8):
        most //= 4
    usual = min(profile.opt[0], most)
    return Profile(profile.min, (usual, *profile.opt[1:]), (most, *profile.max[1:]))


class EngineRequestsHost(RequestsHost):
    def __init__(self, name: str, policy: type[Policy], plan: Plan, memory: Memory) -> None:
        device = memory.device
        self._name, self._device = name, device
        self._engines = loading.engines(device)
        self._adapter = loading.engine_adapter(device)
        adapter.require_dtypes(plan.tensors, self._adapter.dtypes, self._engines.version)
        adapter.require_card(plan.tensors, device)
        self._inputs = {step: plan.tensor(step.inputs[0]) for step in plan.steps}
        first = self._inputs[plan.steps[0]]
        assert first.profile
        whole = self._engine(first, first.profile.max)
        self._reformats = list(whole.reformats)
        inside = {step: t for step, t in self._inputs.items() if t.bounds.holds(t.shape)}
        engines = {step: self._engine(tensor, tensor.shape) for step, tensor in inside.items()}
        contexts = {engine: engine.context({}) for engine in set(engines.values())}
        self._contexts = {step: contexts[engine] for step, engine in engines.items()}
        super().__init__(policy, whole.memory_bytes, plan, memory)

    def _engine(self, tensor: Tensor, shape: tuple[int, ...]) -> "Engine":
        assert tensor.profile
        has_sizes = self._engines.sizes_each_shape
        profile = tensor.profile if has_sizes else bucket_of(tensor.profile, shape)
        dtype, linear = tensor.dtype, formats.LINEAR
        network = Network(
            plugin=self._adapter.recipe(self._name, [Pin(dtype, linear)] * 2),
            inputs=(Port(name=_INPUT, dtype=dtype, format=linear, profile=profile),),
            outputs=(Port(name=_OUTPUT, dtype=dtype, format=linear),),
            typing="pinned",
            layers=LAYERS,
        )
        return self._engines.loaded(network)

    def _select(self, step: Step) -> int:
        context = self._contexts[step]
        context.reshape({_INPUT: self._inputs[step]})
        return context.fit_memory()

    def _launch(self, step: Step, scratch: int) -> None:
        context, addresses = self._contexts[step], self._addresses
        context.bind(
            {_INPUT: addresses[step.inputs[0]], _OUTPUT: addresses[step.outputs[0]]}, scratch
        )
        context.enqueue(self._device.stream)

    def hosting(self) -> Hosting:
        sized = "for each shape" if self._engines.sizes_each_shape else "by an engine a bucket"
        return Hosting(
            interface=self._adapter.interface,
            headers=self._adapter.headers,
            given=(),
            summary=f"{LAYERS} layers, sized {sized}",
            reformats=self._reformats,
        )

    def close(self) -> None:
        super().close()
        for context in set(self._contexts.values()):
            context.close()
