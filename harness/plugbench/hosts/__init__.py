"""Hosts: what calls a variant."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from plugbench import setups
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.dtypes import INT32, INT64
from plugbench.hosts import plugin
from plugbench.hosts.base import Instance
from plugbench.hosts.direct import DirectInstance
from plugbench.hosts.engine import EngineInstance
from plugbench.plan import Plan, Terms
from plugbench.trt import adapter, loading

_Factory = Callable[[str, Plan, Device, Memory], Instance]


def _factory(setup: setups.Setup) -> _Factory:
    if setup.host == "engine":
        return partial(EngineInstance, setup)
    if setup.host == "plugin":
        return plugin.of_variant
    return (
        partial(DirectInstance, peer_is_current=True) if setup.peer_is_current else DirectInstance
    )


HOSTS: dict[str, _Factory] = {
    name: _factory(setup) for name, setup in setups.ALL.items() if setup.host != "torch"
}
"""Each creates the variant of a native name, or raises CannotRun with its refusal. A variant that
is written in Python is created by its family."""


def terms_of(host: str, device: Device) -> Terms:
    """Raises CannotRun if the host is not to be had here."""
    setup = setups.of(host)
    if setup.host in ("direct", "torch"):
        return setup.terms
    if setup.host == "engine":
        engines = loading.engines(device)
        engines.require_typing(setup)
        known = engines.dtypes
    else:
        adapter.require_headers(device.native)
        known = adapter.dtypes_of(device.native)
    return replace(setup.terms, widest_int=INT64 if INT64 in known else INT32)
