"""The three ways to run a user's op. All of this runs in the process that the op does."""

from plugbench.checking.ops import creators, functions
from plugbench.checking.ops.base import Subject
from plugbench.checking.ops.built import Built
from plugbench.checking.ops.called import Called
from plugbench.checking.ops.driven import Driven
from plugbench.checking.request import Function, Plugin, Target
from plugbench.device.base import Device


def subject_of(target: Target, device: Device) -> Subject:
    """Raises UsageError if the op cannot be found. What it loads stays loaded."""
    op = target.op
    if isinstance(op, Plugin):
        creator = creators.find(op, device, through_bindings=target.host == "engine")
        return (Built if target.host == "engine" else Driven)(op, creator, device)
    return Called(functions.load(op) if isinstance(op, Function) else op, device)
