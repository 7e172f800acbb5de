"""The Python IPluginV3, with the types of TensorRT's real bindings."""

import subprocess
import sys

import numpy as np
import pytest

from commands import SUPPORT
from plugbench.core import dtypes
from plugbench.core.dtypes import BF16, FP16
from plugbench.core.errors import OpError, UsageError
from plugbench.suite import update_inputs
from plugbench.trt.network import Pin

pytestmark = pytest.mark.tensorrt("Python plugin")


@pytest.fixture
def create(python_plugin, cpu):
    return lambda name, pins=(): python_plugin.VariantPlugin(
        cpu.native, f"update_inputs/{name}", pins
    )


@pytest.fixture
def describe(bindings, python_plugin):
    def describe(tensor, *, dynamic=False, **changes):
        desc = bindings.PluginTensorDesc()
        desc.dims, desc.format = bindings.Dims(tensor.shape), bindings.TensorFormat.LINEAR
        desc.type = python_plugin.versions.TYPES[tensor.dtype]
        for name, value in changes.items():
            setattr(desc, name, value)
        if not dynamic:
            return desc
        ranged = bindings.DynamicPluginTensorDesc()
        ranged.desc = desc
        ranged.min = ranged.opt = ranged.max = desc.dims
        return ranged

    return describe


def test_it_is_cloned_and_created_again_from_its_fields(create, bindings, python_plugin, cpu):
    creator = python_plugin.VariantCreator(cpu.native)
    plugin = create("as_reported").clone().attach_to_context(None)
    fields = plugin.get_fields_to_serialize()
    again = creator.create_plugin("x", fields, bindings.TensorRTPhase.RUNTIME)
    types = bindings.DataType
    assert (again.plugin_name, again.num_outputs) == (creator.name, 2)
    assert again.get_output_data_types([types.INT32, types.BF16]) == [types.INT64, types.HALF]
    own = create("corrected").get_output_data_types([types.INT32, types.BF16])
    assert own == [types.INT32, types.BF16]


def test_a_truncated_name_is_an_error_that_shows_it(create):
    with pytest.raises(UsageError, match="no variant 'update_inputs/correc'"):
        create("correc")


def test_it_accepts_what_its_variant_and_its_pins_do(create, describe, bindings):
    tensors = update_inputs.plan(FP16, "1x4x8").tensors

    def accepts(plugin, position, **changes):
        descs = [describe(tensor, dynamic=True) for tensor in tensors]
        descs[position] = describe(tensors[position], dynamic=True, **changes)
        return plugin.supports_format_combination(position, descs, 9)

    fp32, chw2 = {"type": bindings.DataType.FLOAT}, {"format": bindings.TensorFormat.CHW2}
    pins = [Pin(t.dtype, 0) for t in tensors]
    plugins = create("corrected"), create("any_format"), create("any_format", pins).clone()
    assert all(accepts(plugin, position) for plugin in plugins for position in range(11))
    assert [accepts(plugin, 1, **fp32) for plugin in plugins] == [True, True, False]
    assert [accepts(plugin, 10, **fp32) for plugin in plugins] == [False, True, False]
    assert [accepts(plugin, 1, **chw2) for plugin in plugins] == [False, True, False]
    assert not accepts(plugins[1], 1, type=bindings.DataType.BOOL)


def test_it_moves_bf16_and_int64_and_raises_a_refusal(create, describe):
    tensors = update_inputs.plan(BF16, "2x3x8").tensors
    rng = np.random.default_rng(0)
    arrays = [rng.integers(1, 100, t.shape).astype(t.dtype.numpy) for t in tensors]
    descs, addresses = [*map(describe, tensors)], [array.ctypes.data for array in arrays]
    ranged = [describe(tensor, dynamic=True) for tensor in tensors]
    plugin = create("tuned")
    assert plugin.get_workspace_size(ranged[:9], ranged[9:]) == 0
    plugin.enqueue(descs[:9], descs[9:], addresses[:9], addresses[9:], 0, 0)
    assert np.array_equal(arrays[9], np.pad(arrays[0], ((0, 0), (0, 5))))
    assert np.array_equal(arrays[10], arrays[1])
    with pytest.raises(OpError, match="cudaErrorInvalidValue"):
        plugin.enqueue(descs[:9], descs[:2], addresses[:9], addresses[9:], 0, 0)


def test_version_differences_are_read_from_the_real_bindings(python_plugin, bindings):
    versions, is_11 = python_plugin.versions, int(bindings.__version__.split(".")[0]) >= 11
    narrow = {dtypes.INT4, *([dtypes.FP4, dtypes.E8M0] if hasattr(bindings, "fp4") else [])}
    assert set(versions.TYPES) == {*dtypes.NATIVE, dtypes.BOOL, dtypes.UINT8, *narrow}
    assert versions.has_strong_typing()
    assert versions.has_weak_typing() != is_11
    assert versions.network_flags(strong=True) == (1 if is_11 else 2)
    assert versions.network_flags(strong=False) == 0


def test_its_creator_is_found_again_in_a_real_registry(registry, python_plugin):
    """In a process of its own, since a registry keeps its creators."""
    assert _in_a_process("cpu", "none") == "registered"


def test_the_driver_runs_it_through_the_bindings_own_glue(registry, python_plugin, device_name):
    ran = 130 if device_name == "cpu" else 146  # cpu skips wrong_stream
    assert _in_a_process(device_name, "all") == f"{ran} cases as predicted, as an IPluginV3"


def _in_a_process(device_name, cases):
    command = [sys.executable, SUPPORT / "drive_python_plugin.py", device_name, cases]
    return subprocess.check_output(command, text=True).splitlines()[-1]
