"""Plugins that are written as classes. Importing this registers them."""

import numpy as np
from bases import V3, CreatorOf, array_at, fields, register, trt


class Scale(V3):
    pass


class Tactics(V3):
    """Its second tactic leaves out the last element."""

    def get_valid_tactics(self):
        return [1, 2]

    def compute(self, x, y, addresses):
        end = x.size - (self.tactic == 2)
        y[:end] = x[:end]


class InPlace(V3):
    def get_aliased_input(self, output):
        return 0

    def compute(self, x, y, addresses):
        y *= 2


class Positive(V3):
    outputs = 2

    def get_output_shapes(self, inputs, shape_inputs, builder):
        size = builder.declare_size_tensor(1, inputs[0][0], inputs[0][0])
        return [trt.DimsExprs([size]), trt.DimsExprs(0)]

    def compute(self, x, y, addresses):
        count = array_at(addresses[1], (), np.int32)
        count[...] = (x > 0).sum()
        y[:count] = x[x > 0]


class Reshape(V3):
    def get_output_shapes(self, inputs, shape_inputs, builder):
        return [trt.DimsExprs(shape_inputs[0])]


class Frozen(V3):
    def get_output_shapes(self, inputs, shape_inputs, builder):
        return [trt.DimsExprs([builder.constant(inputs[0][0].get_constant_value())])]


class Raises(V3):
    def compute(self, x, y, addresses):
        raise RuntimeError("no kernel")


class ScaleV2(trt.IPluginV2DynamicExt):
    def __init__(self, factor):
        trt.IPluginV2DynamicExt.__init__(self)
        self.plugin_type, self.plugin_version, self.plugin_namespace = "ScaleV2", "1", ""
        self.num_outputs, self.factor = 1, np.array(factor, np.float32).reshape(1)

    def get_output_datatype(self, index, types):
        return types[0]

    def get_output_dimensions(self, index, inputs, builder):
        return trt.DimsExprs(inputs[0])

    def supports_format_combination(self, position, descs, input_count):
        return (descs[position].type, descs[position].format) == (
            trt.float32,
            trt.TensorFormat.LINEAR,
        )

    def configure_plugin(self, inputs, outputs):
        pass

    def serialize(self):
        return self.factor.tobytes()

    def clone(self):
        return ScaleV2(self.factor)

    def enqueue(self, input_descs, output_descs, inputs, outputs, workspace, stream):
        shape = tuple(input_descs[0].dims)
        array_at(outputs[0], shape)[...] = array_at(inputs[0], shape) * self.factor


class CreatorV2(trt.IPluginCreator):
    def __init__(self):
        trt.IPluginCreator.__init__(self)
        self.name, self.plugin_version, self.plugin_namespace = "ScaleV2", "1", ""
        self.field_names = self.declared = fields([0])

    def create_plugin(self, name, given):
        return ScaleV2(given[0].data)

    def deserialize_plugin(self, name, data):
        return ScaleV2(np.frombuffer(data, np.float32))


for plugin in (Scale, Tactics, InPlace, Positive, Reshape, Frozen, Raises):
    register(CreatorOf(plugin))
register(CreatorV2())
