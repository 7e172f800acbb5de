"""The native form of a step, which the `direct` and `plugin` hosts pass on."""

import contextlib
from collections.abc import Mapping
from functools import partial

from plugbench.core.errors import DeviceLost, OpError
from plugbench.core.plan import Plan, Step
from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.memory import AllocatorName, Memory
from plugbench.device.variant import NativeVariant, describe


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


def failure(device: Device, status: int, complaint: bytes | None) -> OpError:
    why = f": {complaint.decode(errors='replace')}" if complaint else ""
    return OpError(f"enqueue returned {device.status_name(status)}{why}")


def launch(device: Device, variant: NativeVariant, call: abi.Call) -> None:
    if status := device.native.pb_enqueue(variant.handle, call):
        raise failure(device, status, device.native.pb_complaint(variant.handle))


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
