"""The parts of --whole that need no builder, with TensorRT's real bindings and registry."""

import ctypes
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from commands import SUPPORT
from plugbench.core import extents, formats
from plugbench.core.dtypes import FP16, FP32, INT64
from plugbench.core.errors import CannotRun
from plugbench.core.extents import OpenAxis
from plugbench.core.job import Settings
from plugbench.core.ops import Plugin
from plugbench.core.plan import Profile, Tensor
from plugbench.device.cpu import Cpu
from plugbench.device.memory import Memory
from plugbench.execute import sharing
from plugbench.trt import bindings, creators, fields, loading
from plugbench.trt.driver.lifecycle import Driver
from plugbench.trt.objects import inert
from plugbench.trt.release import Release
from plugbench.trt.whole import stand_in, watching
from plugbench.trt.whole.recipe import ModelRecipe, StandInNode
from plugbench.whole import plugin_sets
from plugbench.whole.plugin_sets import PluginSets

in_a_registry = pytest.mark.tensorrt("registry")

HWC8 = formats.NAMES.index("hwc8")
SHAPE = (2, 3, 4)
EMPTY = StandInNode(
    name="empty",
    replaces=frozenset(),
    inputs=["x", "w"],
    outputs=["y", "n"],
    types=[FP32, INT64],
    extents=[[extents.combined("*", OpenAxis(0, 0), 2), 3, 4], []],
)


@pytest.fixture
def in_a_worker(bindings, registry):
    """A new process, since a registry keeps its creators."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_tensorrt) as pool:
        yield lambda *call: pool.submit(*call).result()


def start_tensorrt():
    """Bindings without their libraries use the lean runtime's registry."""
    import real_bindings  # noqa: F401

    if hasattr(process := ctypes.CDLL(None), "getPluginRegistry"):
        bindings.library_behind = lambda _: process
    loading.engines = mock.Mock()


def recipe(**parts):
    return ModelRecipe(path=Path(), node_names=(), profiles={}, **parts)


def tensor(dtype=FP32, shape=SHAPE, **more):
    return Tensor(name="x", dtype=dtype, shape=shape, direction="in", **more)


def held(name, namespace=""):
    address = plugin_sets._held(plugin_sets._registry(), name, "1", namespace)
    return creators.with_fields(creators.at(address))


def driver_of(plugin):
    creator = held(plugin.name, plugin.namespace or "")
    return Driver(creator, fields.typed(plugin.fields, creator), Cpu().native)


def watched(plugin, launching, inputs):
    """The shapes that one launch is seen to get, and what it writes where its input is ones."""
    driver = driver_of(plugin)
    outputs = driver.add_to_network(inputs)
    assert all(driver.accepts(inputs, outputs, n) for n in range(len(inputs + outputs)))
    tactics = driver.configure(inputs, outputs, Memory(Cpu()))
    driver.start(inputs, outputs, min(tactics, default=0))
    arrays = [np.full(100, n < len(inputs), np.float32) for n in range(len(inputs + outputs) + 1)]
    *addresses, workspace = (one.ctypes.data for one in arrays)
    usual = watching._slot_of(own := launching()).value
    with watching.launches([own], [(len(inputs), len(outputs))]) as seen:
        driver.launcher(inputs, outputs, addresses, workspace, 0)()
    assert watching._slot_of(own).value == usual
    return [[one.shape for one in each] for each in seen], float(arrays[len(inputs)][0])


def life_of_a_stand_in():
    plugin_sets.activate([], recipe(stand_ins=[EMPTY, EMPTY]))
    plugin = Plugin(None, stand_in.NAME, fields={stand_in.FIELD: 1})
    inputs = [tensor(profile=Profile((1, 3, 4), SHAPE, (8, 3, 4))), tensor(shape=(4,))]
    return watched(plugin, lambda: plugin_sets.stand_in_creator().launching, inputs)


@in_a_registry
def test_a_stand_in_is_registered_declares_its_shapes_and_writes_nothing(in_a_worker):
    assert in_a_worker(life_of_a_stand_in) == ([[SHAPE, (4,), (4, 3, 4), ()]], 0)


@pytest.mark.parametrize(
    ("version", "is_strong", "mixes"),
    [(8503, False, False), (101601, False, False), (101601, True, True), (110400, False, True)],
)
def test_a_stand_in_takes_mixed_types_only_where_the_model_sets_them(version, is_strong, mixes):
    made = stand_in.StandInCreator(inert(), version)
    made.current, made.is_strong = [EMPTY], is_strong
    creator = creators.with_fields(creators.at(made.address))
    driver = Driver(creator, fields.typed({stand_in.FIELD: 0}, creator), Cpu().native)

    def takes(*inputs):
        return driver.accepts(inputs, driver.add_to_network(inputs), 1)

    assert takes(tensor(FP16), tensor(FP32)) == mixes
    assert takes(tensor(FP16, format=HWC8), tensor(FP16, (4,)))
    assert not takes(tensor(FP16, format=HWC8), tensor(FP16))


def loaded_and_watched(plugin, input_count=1, shape=SHAPE):
    library = Plugin(plugin.library, "")
    PluginSets([library]).load(Cpu(), Settings())
    plugin_sets.activate([library], recipe())
    assert plugin_sets.needed_handles([library]) == []
    inputs = [tensor(shape=shape)] * input_count
    return watched(plugin, lambda: plugin_sets.launching_object(plugin), inputs)


@in_a_registry
def test_a_library_that_only_exports_its_creators_is_activated(in_a_worker, layer_library):
    seen, written = in_a_worker(loaded_and_watched, Plugin(layer_library, "Gate", version=1), 2)
    assert (seen, written) == ([[SHAPE] * 3], pytest.approx(1 / (1 + np.exp(-1))))


@pytest.mark.parametrize("name", ["Scale", "ScaleV2"])
@in_a_registry
def test_a_python_plugin_is_watched_and_still_runs(name, in_a_worker):
    file = SUPPORT / "python_plugins/classes.py"
    plugin = Plugin(file, name, version=1, fields={"factor": 3.0})
    assert in_a_worker(loaded_and_watched, plugin) == ([[SHAPE, SHAPE]], 3)


@in_a_registry
def test_a_quick_plugin_is_watched_and_still_runs(in_a_worker, bindings):
    if not hasattr(bindings, "IPluginCreatorV3Quick"):
        pytest.skip("needs tensorrt.plugin")
    file = SUPPORT / "python_plugins/decorated.py"
    given = {"widths": [1, 2], "mode": "edge"}
    plugin = Plugin(file, "pad", version=1, namespace="test", fields=given)
    assert in_a_worker(loaded_and_watched, plugin, 1, (6,)) == ([[(6,), (9,)]], 1)


def launching_objects(library):
    PluginSets([own := Plugin(library, "")]).load(Cpu(), Settings())
    plugin_sets.activate([own], recipe())
    each = ("Gate", {}), ("Absent", {}), ("Gate", {"fault": "no number"})
    plugins = (Plugin(library, name, version=1, fields=given) for name, given in each)
    return [bool(plugin_sets.launching_object(one)) for one in plugins]


@in_a_registry
def test_a_plugin_that_we_cannot_make_is_not_at_fault(in_a_worker, layer_library):
    assert in_a_worker(launching_objects, layer_library) == [True, False, False]


def builds_in_turn(paths):
    common = sharing.footprint(Cpu(), Settings())
    rivals = tuple(
        sharing.Tenant(
            name=path,
            op=Plugin(path, "Gate"),
            host="plugin",
            alone=common._replace(libraries=common.libraries | {path}),
            packages=frozenset(),
        )
        for path in paths
    )
    libraries = [Plugin(path, "") for path in paths]
    PluginSets(libraries, rivals).load(Cpu(), Settings())
    found = []
    for library in libraries * 2:
        plugin_sets.activate([library], recipe())
        found.append({creators._file_of_class(held(name).address) for name in ("Gate", "Norm")})
    return found


REGISTERING = """
#define getCreators all_creators
#include "layer_plugins.cpp"
static int const registered = [] {
  int32_t count;
  auto const all = all_creators(count);
  for (int n = 0; n < count; ++n) getPluginRegistry()->registerCreator(*all[n], "");
  return count;
}();
"""


@pytest.fixture(params=["exporting", "registering"])
def either_library(request, layer_library, compile_with_headers, tmp_path):
    if request.param == "exporting":
        return layer_library
    (source := tmp_path / "registering.cpp").write_text(REGISTERING)
    flags = "-shared", "-fPIC", "-w", "-fno-gnu-unique", "-Wl,-Bsymbolic", f"-I{SUPPORT}"
    compile_with_headers(*flags, source, "-o", library := tmp_path / "libregistering.so")
    return library


@in_a_registry
def test_two_builds_of_a_library_take_turns_in_the_registry(in_a_worker, either_library, tmp_path):
    paths = [str(shutil.copy(either_library, tmp_path / f"lib{n}.so")) for n in ("old", "new")]
    assert in_a_worker(builds_in_turn, paths) == [{path} for path in paths * 2]


def load_beside_another_release():
    other = Release(11 if plugin_sets._registry().major == 10 else 10)
    offered = creators.Creator(name="A", version="1", namespace="", interface="V2", runtime=other)
    creators.listed = lambda *_: ([offered], "")
    PluginSets([Plugin("libmine.so", "")]).load(Cpu(), Settings())


@in_a_registry
def test_a_library_of_10_is_not_given_to_11_nor_the_reverse(in_a_worker):
    with pytest.raises(CannotRun, match=r"libmine\.so was not built for TensorRT"):
        in_a_worker(load_beside_another_release)
