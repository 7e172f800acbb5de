"""A workshop with a toy builder and made-up times, to test what is concluded from engines.

Its builder fuses an Add into the MatMul before it, and converts around a plugin that is not free to
choose its format. It is no evidence about TensorRT: test_whole_on_gpu.py is.
"""

import contextlib
from dataclasses import replace

import numpy as np

from plugbench.core import onnx_file
from plugbench.core.dtypes import FP16, FP32
from plugbench.core.plan import Tensor
from plugbench.device import discovery
from plugbench.graphs.flow import Flow
from plugbench.graphs.graph import ModelGraph
from plugbench.graphs.tracks import Tracks
from plugbench.measure.turns import Pairs
from plugbench.whole import layers, runner
from plugbench.whole.in_worker import Inspected, Race
from plugbench.whole.layers import LayerTimes

US = 1e-6
SECONDS = {"MatMul": 100 * US, "Other": 10 * US, "PluginV2": 12 * US, "Reformat": 7 * US}
EVENT = 3 * US
_OWN, _LINEAR = "Channel major FP16 format where channel % 8 == 0", "Row major linear FP32"
_PLUGINS = {
    "Gate": lambda a, b: a / (1 + np.exp(-a)) * b,
    "Norm": lambda x, g: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * g,
    "Linear": lambda x, w: x @ w.T,
    "Twice": lambda x: 2 * x,
}


def _flow(recipe):
    return Flow(ModelGraph(onnx_file.opened(recipe.path), lambda node: node.op_type in _PLUGINS))


def _layer(name, type_, inputs, outputs):
    sides = {"Inputs": inputs, "Outputs": outputs}
    each = {k: [{"Name": n, "Format/Datatype": f} for n, f in v] for k, v in sides.items()}
    return {"Name": name, "LayerType": type_, **each}


class SimulatedWorkshop(contextlib.ExitStack):
    build_seconds = 0.0

    def __init__(self):
        super().__init__()
        self.built = []
        self.on_build = lambda recipe: None
        self.spoil = lambda recipe, node, values: None
        """Changes the values after each node."""
        self.slowness = lambda file: 1
        self.is_busy = self.is_warm = False

    def start(self, shared):
        pass

    def save_timings(self):
        pass

    def build(self, wanted):
        self.on_build(wanted.recipe)
        self.built.append(replace(wanted, path=len(self.built), is_from_cache=self.is_warm))
        return self.built[-1]

    def results(self, file, each):
        flow, found = _flow(file.recipe), []
        for inputs in each:
            given = {own: inputs[name] for name, own in file.input_names.items()}
            tracks = Tracks(flow, given, 1)
            (values,) = tracks.each
            for node in flow.needed_for(flow.graph.outputs, flow.constants):
                if node.op_type in _PLUGINS:
                    operands = map(tracks.operands(node, values).get, node.inputs)
                    values[node.outputs[0]] = _PLUGINS[node.op_type](*operands)
                else:
                    tracks.compute(node)
                self.spoil(file.recipe, node, values)
            found.append({n: values[n] for n in (*flow.graph.outputs, *file.recipe.marked)})
        return found

    def _described(self, recipe):
        flow, found = _flow(recipe), []
        empty = {one.name: one for one in recipe.stand_ins}
        gone = {name for one in recipe.stand_ins for name in one.replaces} - empty.keys()
        for node in flow.needed_for(flow.graph.outputs, flow.constants):
            name, own = node.name, empty.get(node.name)
            inputs = [(n, _OWN) for n in (own or node).inputs if n not in flow.constants]
            outputs = [(node.outputs[0], _OWN)]
            if name in gone:
                continue
            if own:
                found.append(_layer(name, "Empty", inputs, outputs))
            elif node.op_type in _PLUGINS:
                inner = [(f"Reformatted Input Tensor {n} to {name}", _LINEAR) for n in (0, 1)]
                result = [(f"Reformatted Output Tensor 0 to {name}", _LINEAR)]
                for n, pair in enumerate(zip(inputs, inner, strict=False)):
                    told = f"Reformatting CopyNode for Input Tensor {n} to {name}"
                    found.append(_layer(told, "Reformat", pair[:1], pair[1:]))
                found.append(_layer(name, "PluginV2", inner[: len(inputs)], result))
                told = f"Reformatting CopyNode for Output Tensor 0 to {name}"
                found.append(_layer(told, "Reformat", result, outputs))
            elif node.op_type == "Add" and found and found[-1]["LayerType"] == "MatMul":
                fused = _layer(f"{found[-1]['Name']} + {name}", "MatMul", [], outputs)
                found[-1] = {**fused, "Inputs": found[-1]["Inputs"]}
            else:
                type_ = "MatMul" if node.op_type == "MatMul" else "Other"
                found.append(_layer(name, type_, inputs, outputs))
        return found

    def inspect(self, file, nodes, inputs):
        recipe = file.recipe
        counts = {name: sum(own.counts) for name, own in nodes.items()}
        counts |= {one.name: len([*one.inputs, *one.outputs]) for one in recipe.stand_ins}
        free = {one.name for one in recipe.stand_ins}
        linear = Tensor(name="", dtype=FP32, shape=(), direction="in")
        given = {
            name: [replace(linear, dtype=FP16, format=2) if name in free else linear] * count
            for name, count in counts.items()
        }
        return Inspected(layers.read(self._described(recipe), recipe.node_names, counts), 64, given)

    def _times(self, file):
        each = self._described(file.recipe)
        return [(one["Name"], SECONDS.get(one["LayerType"], 0)) for one in each]

    def _seconds(self, file):
        return self.slowness(file) * sum(seconds for _, seconds in self._times(file))

    def race(self, pairs, inputs):
        noise = 1 + np.random.default_rng(0).normal(0, 1e-3, (40, 2))
        samples = ([*map(tuple, noise * [*map(self._seconds, pair)])] for pair in pairs)
        files = {file.path: file for pair in pairs for file in pair}.values()
        results = [self.results(file, [inputs])[0] for file in files]
        return Race([{"cold": Pairs(own, gated=True)} for own in samples], results, self.is_busy)

    def layer_times(self, files, inputs):
        found = []
        for file in files:
            each = [(name, seconds + EVENT) for name, seconds in self._times(file)]
            plain = self._seconds(file)
            found.append(LayerTimes(each, plain + EVENT * len(each), plain))
        return found


def installed(monkeypatch):
    own = SimulatedWorkshop()
    monkeypatch.setattr(runner, "Workshop", lambda *_: own)
    monkeypatch.setattr(runner, "_device", lambda _: discovery.CPU)
    return own
