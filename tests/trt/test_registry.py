"""The C++ plugin in a real TensorRT registry, the full runtime's or the lean one's."""

import subprocess
import sys

import pytest

from plugbench.device import abi
from plugbench.trt import bindings, loading, objects

pytestmark = [pytest.mark.tensorrt("registry"), pytest.mark.usefixtures("headers")]

NAME = b"update_inputs/as_reported"

# A process each, since a registry keeps its creators. With no harness, messages go to stderr.
PRELUDE = """
import importlib, sys
from plugbench.device import abi
from plugbench.trt import loading, objects
trt = importlib.import_module(sys.argv[1])
registry = trt.get_plugin_registry()
def creator():
    find = getattr(registry, "get_creator", None) or registry.get_plugin_creator
    return find("PlugbenchVariant", "1", "")
"""


def script(runtime, text):
    command = [sys.executable, "-c", PRELUDE + text, runtime.__name__]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def version(text):
    return tuple(int(number) for number in text.split(".")[:2])


@pytest.fixture
def fits(runtime, headers):
    ours, theirs = version(headers), version(runtime.__version__)
    return ours[0] == theirs[0] and ours <= theirs


def test_it_is_created_cloned_and_serialized_through_the_registry(runtime, fits):
    if not fits:
        pytest.skip("needs headers that go with the runtime")
    done = script(
        runtime,
        f"""
native = abi.library("cpu")
loading.register_adapter(trt, native)
field = trt.PluginField("variant", {NAME!r}, trt.PluginFieldType.CHAR)
plugin = creator().create_plugin("x", trt.PluginFieldCollection([field]))
whole = bytes(plugin.clone().serialize())
again = creator().deserialize_plugin("x", whole)
print(again.plugin_type, again.num_outputs, bytes(again.serialize()) == whole, whole[-25:])
for damaged in [whole[:n] for n in range(len(whole))] + [whole + b"x", b"?" + whole[1:]]:
    print(creator().deserialize_plugin("x", damaged), objects.complaints(native))
""",
    )
    first, *truncated, longer, foreign = done.stdout.splitlines()
    assert first == f"PlugbenchVariant 2 True {NAME!r}"
    assert len(truncated) > len(NAME)
    assert all(line.startswith("None The serialized plugin is truncated") for line in truncated)
    assert longer == foreign
    assert foreign.startswith("None The serialized plugin is not one that plugbench wrote")


def test_load_library_takes_it_only_into_a_runtime_that_it_fits(runtime, fits):
    if not hasattr(runtime.IPluginRegistry, "load_library"):
        pytest.skip(f"TensorRT {runtime.__version__} has no load_library")
    done = script(
        runtime, "registry.load_library(str(abi.library_path('cpu'))); print(bool(creator()))"
    )
    assert done.stdout.splitlines()[-1] == str(fits)
    assert ("Set TENSORRT_ROOT" in done.stderr) != fits


@pytest.mark.parametrize(("major", "minor"), [(1, 0), (0, -1)])
def test_a_runtime_that_does_not_fit_is_left_to_the_python_plugin(
    runtime, headers, monkeypatch, major, minor
):
    major, minor = version(headers)[0] + major, version(headers)[1] + minor
    if minor < 0:
        pytest.skip("no minor version is older than these headers")
    library = bindings.library_behind(runtime)
    library.getInferLibVersion = lambda: major * (10000 if major >= 10 else 1000) + minor * 100
    library.getPluginRegistry = pytest.fail
    monkeypatch.setattr(loading, "library_behind", lambda bindings: library)
    assert not loading.register_adapter(runtime, abi.library("cpu"))
    assert objects.complaints(abi.library("cpu")) == ""
