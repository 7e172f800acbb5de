"""The native form of a step, which the `direct` and `plugin` hosts pass on."""

from collections.abc import Mapping

from plugbench.device import abi
from plugbench.device.memory import Memory
from plugbench.device.variant import describe
from plugbench.plan import Plan, Step


def call_of(plan: Plan, step: Step, stream: int) -> abi.Call:
    return abi.Call(
        inputs=describe([plan.tensor(name) for name in step.inputs]),
        outputs=describe([plan.tensor(name) for name in step.outputs]),
        input_count=len(step.inputs),
        output_count=len(step.outputs),
        stream=stream,
    )


def bind(call: abi.Call, step: Step, addresses: Mapping[str, int], workspace: int) -> None:
    call.workspace = workspace
    for tensors, names in ((call.inputs, step.inputs), (call.outputs, step.outputs)):
        for position, name in enumerate(names):
            tensors[position].data = addresses[name]


def allocator_over(memory: Memory) -> abi.Allocator:
    def lend(nbytes: int) -> int | None:
        try:
            return memory.lend(nbytes)
        except Exception:  # one that left a C callback would hand the variant a wild pointer
            return None

    return abi.Allocator(abi.ALLOCATE(lend), abi.RELEASE(memory.take_back))
