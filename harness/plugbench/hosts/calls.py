"""The native form of a step, which the `direct` and `plugin` hosts pass on."""

import contextlib
from collections.abc import Mapping
from functools import partial

from plugbench.core.errors import DeviceLost
from plugbench.core.plan import Plan, Step
from plugbench.device import abi, variant
from plugbench.device.memory import AllocatorName, Memory


def call_of(plan: Plan, step: Step, stream: int) -> abi.Call:
    inputs, outputs = list(map(plan.tensor, step.inputs)), list(map(plan.tensor, step.outputs))
    return variant.call_of(inputs, outputs, stream)


def bind(call: abi.Call, step: Step, addresses: Mapping[str, int], workspace: int) -> None:
    call.workspace = workspace
    for tensors, names in ((call.inputs, step.inputs), (call.outputs, step.outputs)):
        for position, name in enumerate(names):
            tensors[position].data = addresses[name]


def allocator_over(memory: Memory, *, one_device: bool = False) -> abi.Allocator:
    """With `one_device`, what is asked of another is noted, and then lent where it can be used."""
    native, own = memory.device.native, memory.device.ordinal

    def lend(allocator: AllocatorName, nbytes: int) -> int | None:
        current = native.pb_current_device() if one_device else own
        if current != own:
            memory.bytes_on_wrong_device += nbytes
            native.pb_set_device(own)
        try:
            return memory.lend(nbytes, allocator)
        except Exception:  # one that left a C callback would hand the variant a wild pointer
            return None
        finally:
            if current != own:
                native.pb_set_device(current)

    def take_back(address: int | None) -> None:
        with contextlib.suppress(DeviceLost):  # the next wait for the device raises it again
            memory.take_back(address)

    return abi.Allocator(
        abi.ALLOCATE(partial(lend, "pool")),
        abi.RELEASE(take_back),
        abi.ALLOCATE(partial(lend, "plain")),
    )
