"""Plugins for the nodes of a model."""

import numpy as np
from bases import V3, CreatorOf, array_at, register, trt


class Affine(V3):
    """Multiplies by its factor, and adds its second input to each row."""

    def supports_format_combination(self, position, tensors, input_count):
        return super().supports_format_combination(0, tensors[position:], input_count)

    def enqueue(self, input_descs, output_descs, inputs, outputs, workspace, stream):
        shape = tuple(input_descs[0].dims)
        bias = array_at(inputs[1], tuple(input_descs[1].dims))
        array_at(outputs[0], shape)[...] = array_at(inputs[0], shape) * self.factor + bias


class Twice(V3):
    """Repeats the last axis. A negative factor is its bug: it then forgets the last element."""

    def get_output_shapes(self, inputs, shape_inputs, builder):
        shape = trt.DimsExprs(inputs[0])
        last = len(shape) - 1
        shape[last] = builder.operation(trt.DimensionOperation.SUM, shape[last], shape[last])
        return [shape]

    def enqueue(self, input_descs, output_descs, inputs, outputs, workspace, stream):
        doubled = np.tile(array_at(inputs[0], tuple(input_descs[0].dims)), 2).ravel()
        end = doubled.size - int(self.factor[0] < 0)
        array_at(outputs[0], doubled.shape)[:end] = doubled[:end]


for plugin in (Affine, Twice):
    register(CreatorOf(plugin))
