"""Registers the Python plugin in a real registry, and has the C++ driver run the `plugin` cases.

Every call then passes through the bindings' own C++, as TensorRT's would. Arguments: a value of
--device, and `all` or `none`.
"""

import importlib.util
import sys
from dataclasses import replace
from pathlib import Path

from plugbench.device import discovery
from plugbench.families import catalog
from plugbench.hosts import adapter
from plugbench.hosts.plugin import PluginHost
from plugbench.trt import fields, loading
from scripted import run_case

if importlib.util.find_spec("tensorrt"):
    runtime = importlib.import_module("tensorrt")
else:
    sys.path.append(str(Path(__file__).parents[2] / "scripts"))
    runtime = importlib.import_module("tensorrt_lean_bindings")
    importlib.import_module("bare_bindings").import_as_tensorrt()
python_plugin = importlib.import_module("plugbench.trt.python_plugin")

device = discovery.select(sys.argv[1])[0].open()
assert python_plugin.registered(device.native) is python_plugin.registered(device.native)
print("registered")
if sys.argv[2] == "all":
    registry = loading.library_behind(runtime).getPluginRegistry()
    creator = device.native.pb_tensorrt_find(registry, python_plugin.NAME.encode(), b"1", b"")

    # Its one field has the variant's name as its own name.
    def in_driver(ours, given, job, plan, device):
        theirs = replace(ours, handle=creator, fields={job.op.name: given[0].type})
        return PluginHost(theirs, fields.typed({job.op.name: "1"}, theirs), job, plan, device)

    adapter.PluginHost = in_driver
    pattern = "update_inputs/.*/plugin/|/tuned/plugin/fp16/(37x4096|mamba-8x1)$"
    cases = catalog.select(catalog.all_cases(), pattern)
    outcomes = [run_case(case, device) for case in cases]
    assert [outcome for outcome in outcomes if not outcome.as_predicted] == []
    ran = [outcome.hosting.interface for outcome in outcomes if outcome.verdict != "skipped"]
    print(f"{len(ran)} cases as predicted, as an {', '.join(set(ran))}")
