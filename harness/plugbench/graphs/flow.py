"""Which node makes each tensor of a model, which read it, and what it depends on."""

import functools
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx import AttributeProto, TensorProto, defs

from plugbench.core.array_files import ArrayFile
from plugbench.graphs.evaluation import FLOATS
from plugbench.graphs.graph import ModelGraph, Node

OF_SHAPES = ("Shape", "Size")
"""These read no values."""
_MOVING = "Cast CastLike Dropout Flatten Identity Reshape Squeeze Transpose Unsqueeze"


def only_moves(node: Node) -> bool:
    return node.kind == "standard" and node.op_type in _MOVING.split()


class Flow:
    """An If, Loop or Scan is one node. What is inside has makers, and leads to no output."""

    def __init__(self, graph: ModelGraph) -> None:
        self.graph = graph
        nodes = (*graph.in_order(), *graph.aside)  # the first refuses a circle
        self.makers = {name: node for node in nodes for name in node.outputs if name}
        self.constants = set(graph.constants)
        """And all that is computed from them alone."""
        self.sized = set[str]()
        """Those that depend on the shapes of the model's inputs, and not on their values."""
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in self.needed_for(self.makers):
            inputs = set(filter(None, node.inputs))
            if node.kind == "standard" and inputs <= self.constants:
                self.constants.update(node.outputs)
            elif node.kind == "standard" and (node.op_type in OF_SHAPES or self.are_free(inputs)):
                self.sized.update(node.outputs)
            for name in () if node.may_be_skipped else inputs:
                self.readers[name].append(node)

    def are_free(self, tensors: Iterable[str]) -> bool:
        """Of the values of the model's inputs."""
        return all(not name or name in self.constants or name in self.sized for name in tensors)

    def place_of(self, constant: str) -> ArrayFile:
        file = self.graph.file
        return ArrayFile(file.path, file.key_of(self.graph.constants[constant]))

    def needed_for(
        self, tensors: Iterable[str], given: Collection[str] = (), *, for_shapes: bool = True
    ) -> list[Node]:
        """Each after those that it depends on. Without `for_shapes`, a Shape needs nothing."""
        found: dict[Node, None] = {}
        waiting: list[tuple[str, bool]] = [(name, False) for name in reversed([*tensors])]
        while waiting:
            name, is_ready = waiting.pop()
            if name in given or not (node := self.makers.get(name)) or node in found:
                continue
            if is_ready or (node.op_type in OF_SHAPES and not for_shapes):
                found[node] = None
            else:
                waiting += [(name, True), *((one, False) for one in reversed(node.inputs))]
        return list(found)

    def computed_from(self, given: Collection[str], most: int) -> Iterator[str]:
        """The nearest tensors that standard ops make of these, of constants and of sizes."""
        known, waiting = set(given), deque(given)
        while waiting and len(known) < most:
            for node in self.readers[waiting.popleft()]:
                is_open = node.kind == "standard" and node.op_type not in OF_SHAPES
                if is_open and self.are_free(name for name in node.inputs if name not in known):
                    new = [name for name in node.outputs if name and name not in known]
                    known.update(new)
                    waiting += new
                    yield from new

    def in_steps(
        self, tensors: Sequence[str], given: Collection[str]
    ) -> Iterator[tuple[Node, list[str]]]:
        """The nodes that are not constant, each with the tensors that no later one needs.

        A plugin comes as late as it can, so that all else which its readers need is at hand.
        """
        nodes = self.needed_for(tensors, {*self.constants, *given})
        depth: dict[str, int] = defaultdict(int)
        ranks = {}
        for node in nodes:
            before = max((depth[name] for name in node.inputs), default=0)
            depth.update(
                dict.fromkeys(filter(None, node.outputs), before + (node.kind == "plugin"))
            )
            ranks[node] = before, node.kind == "plugin"
        nodes.sort(key=ranks.__getitem__)
        last = {name: node for node in nodes for name in (*node.inputs, *node.outputs)}
        kept = set(tensors)
        for node in nodes:
            own = dict.fromkeys((*node.inputs, *node.outputs))
            yield node, [name for name in own if last[name] is node and name not in kept]

    @property
    def is_standard(self) -> bool:
        """Whether ONNX defines all of its ops."""
        return all(defs.has(node.op_type) for node in self.graph.nodes)

    @functools.cached_property
    def float_types(self) -> set[int]:
        """ONNX's numbers of those that its weights, inputs and casts have. Q/DQ counts as bf16."""
        declared = (self.graph.declared[name].tensor_type.elem_type for name in self.graph.inputs)
        constants = self.graph.constants.values()
        tensors = (one.t if isinstance(one, AttributeProto) else one for one in constants)
        found = {*declared, *(one.data_type for one in tensors)}
        for node in self.graph.nodes:
            if node.op_type == "Cast" and "to" in node.attributes:
                found.add(node.attributes["to"].i)
            elif node.op_type.endswith("DequantizeLinear"):
                found.add(TensorProto.BFLOAT16)
        return found & FLOATS.keys()
