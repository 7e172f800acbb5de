"""Hosts: what calls a variant."""

from collections.abc import Callable

from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.hosts.base import Instance
from plugbench.hosts.direct import DirectInstance
from plugbench.plan import Plan

HOSTS: dict[str, Callable[[str, Plan, Device, Memory], Instance]] = {"direct": DirectInstance}
"""Each creates the variant of a native name, or raises CannotRun with its refusal."""
