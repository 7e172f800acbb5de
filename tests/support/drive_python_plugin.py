"""Registers the Python plugin in a real registry, and has the driver run the `plugin` cases.

Every call then passes through the bindings' own C++, as TensorRT's would. Arguments: a value of
--device, and `all` or `none`.
"""

import importlib
import sys
from dataclasses import replace

import real_bindings  # noqa: F401
from plugbench.core import dtypes
from plugbench.core.ops import Plugin
from plugbench.device import discovery
from plugbench.hosts import adapter
from plugbench.hosts.plugin import PluginHost
from plugbench.suite import catalog
from plugbench.trt.driver import opening
from scripted import run_case

python_plugin = importlib.import_module("plugbench.trt.python_plugin")


def in_driver(self, name, job):
    """Its one field has the variant's name as its own name."""
    plugin = Plugin(None, python_plugin.NAME, fields={f"{name}:int8": 1})
    exact = replace(self._plan, tensors=tuple(replace(t, profile=None) for t in self._plan.tensors))
    host = PluginHost(opening.driver_of(plugin, device), job, exact, self._memory)
    self._interface, self._headers = host.interface, None
    return host


device = discovery.select(sys.argv[1])[0].open()
assert python_plugin.registered(device.native) is python_plugin.registered(device.native)
print("registered")
if sys.argv[2] == "all":
    adapter.AdapterHost._in_driver = in_driver
    adapter.dtypes_and_version = lambda *_: (frozenset(dtypes.NATIVE), "")
    pattern = "update_inputs/.*/plugin/|/tuned/plugin/fp16/(37x4096|mamba-8x1)$"
    cases = catalog.select(catalog.all_cases(), pattern)
    outcomes = [run_case(case, device) for case in cases]
    assert [outcome for outcome in outcomes if not outcome.as_predicted] == []
    ran = [outcome.hosting.interface for outcome in outcomes if outcome.verdict != "skipped"]
    print(f"{len(ran)} cases as predicted, as an {', '.join(set(ran))}")
