"""A user's plugin in Python, over host memory. Importing this registers it."""

import ctypes
import importlib
import importlib.util
import sys
from pathlib import Path

import numpy as np

if not importlib.util.find_spec("tensorrt"):
    sys.path.append(str(Path(__file__).parents[2] / "scripts"))
    importlib.import_module("tensorrt_lean_bindings")
    importlib.import_module("bare_bindings").import_as_tensorrt()
trt = importlib.import_module("tensorrt")


def fields(factor):
    return trt.PluginFieldCollection(
        [trt.PluginField("factor", factor, trt.PluginFieldType.FLOAT32)]
    )


class Scale(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    def __init__(self, factor):
        for base in Scale.__bases__:
            base.__init__(self)
        self.plugin_name, self.plugin_version, self.plugin_namespace = "Scale", "1", ""
        self.num_outputs, self.factor = 1, np.array(factor, np.float32)

    def get_capability_interface(self, kind):
        return self

    def get_output_data_types(self, types):
        return [types[0]]

    def get_output_shapes(self, inputs, shape_inputs, builder):
        return [trt.DimsExprs(inputs[0])]

    def supports_format_combination(self, position, tensors, input_count):
        desc = tensors[position].desc
        return (desc.type, desc.format) == (trt.float32, trt.TensorFormat.LINEAR)

    def get_fields_to_serialize(self):
        return fields(self.factor)

    def clone(self):
        return Scale(self.factor)

    def attach_to_context(self, context):
        return self.clone()

    def enqueue(self, input_descs, output_descs, inputs, outputs, workspace, stream):
        floats = ctypes.c_float * int(np.prod(tuple(input_descs[0].dims)))
        x, y = (np.frombuffer(floats.from_address(at[0]), np.float32) for at in (inputs, outputs))
        y[:] = x * self.factor

    def configure_plugin(self, inputs, outputs):
        pass

    def on_shape_change(self, inputs, outputs):
        pass

    def set_tactic(self, tactic):
        pass


class Creator(trt.IPluginCreatorV3One):
    def __init__(self):
        trt.IPluginCreatorV3One.__init__(self)
        self.name, self.plugin_version, self.plugin_namespace = "Scale", "1", ""
        self.field_names = fields(np.zeros(1, np.float32))

    def create_plugin(self, name, given, phase):
        return Scale(given[0].data)


CREATOR = Creator()
trt.get_plugin_registry().register_creator(CREATOR, "")
