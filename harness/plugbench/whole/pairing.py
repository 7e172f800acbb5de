"""Which of OLD's nodes each of NEW's is, and which of them each plugin replaces."""

import difflib
import math
from collections.abc import Mapping

from onnx import TensorProto

from plugbench.graphs.flow import Flow
from plugbench.graphs.graph import Node
from plugbench.graphs.piece import Piece
from plugbench.models.original.recorded import Original
from plugbench.whole import recipes
from plugbench.whole.attribution import NodePairs


def of(old: Original, new: Flow, pieces: Mapping[Node, Piece | str]) -> NodePairs:
    """`pieces` are those of OLD that are known to be a plugin's."""
    replaced = {
        one.name: node.name
        for node, piece in pieces.items()
        if isinstance(piece, Piece)
        for one in piece.nodes
    }
    ours, theirs = (flow.needed_for(flow.graph.outputs, flow.constants) for flow in (new, old.flow))
    same = {}
    if old.keeps_names:
        by_output = {(node.op_type, node.outputs): node.name for node in ours}
        each = ((node, by_output.get((node.op_type, node.outputs))) for node in theirs)
        same = {node.name: name for node, name in each if name}
    theirs = [node for node in theirs if node.name not in replaced or node.name in same]

    def traits(flow: Flow, node: Node, name: str | None) -> object:
        """Another export numbers its nodes otherwise, and has the same weights."""
        weights = (flow.graph.constants.get(one) for one in node.inputs)
        sizes = (math.prod(one.dims) for one in weights if isinstance(one, TensorProto))
        return name or (node.op_type, *sizes)

    known = set(same.values())
    before = [traits(old.flow, node, same.get(node.name)) for node in theirs]
    after = [traits(new, node, node.name if node.name in known else None) for node in ours]
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=False)
    for change, start, end, first, last in matcher.get_opcodes():
        if change == "equal":
            pairs = zip(theirs[start:end], ours[first:last], strict=True)
            same |= {one.name: other.name for one, other in pairs}
            continue
        left = [node for node in theirs[start:end] if node.name not in same]
        plugins = (node for node in ours[first:last] if node.kind == "plugin")
        if plugin := next((n for n in plugins if not isinstance(pieces.get(n), Piece)), None):
            replaced |= {node.name: plugin.name for node in left}
        else:  # as when two products have become one, with their weights joined
            by_op = {node.op_type: node.name for node in ours[first:last] if node.name not in known}
            same |= {node.name: by_op[node.op_type] for node in left if node.op_type in by_op}
    replaced = {name: one for name, one in replaced.items() if name not in same}
    return _with_calls(NodePairs(same, replaced), old.flow, new)


def _with_calls(pairs: NodePairs, old: Flow, new: Flow) -> NodePairs:
    """A layer may be named after a function's call, as when a plugin takes its place. The call
    then goes with the nodes inside it."""
    theirs, ours = ({*recipes.node_names(flow)} for flow in (old, new))

    def outermost(name: str, tops: set[str]) -> str:
        each = (name[:at] for at, letter in enumerate(f"{name}/") if letter == "/")
        return name if name in tops else next((one for one in each if one in tops), name)

    same = {outermost(a, theirs): outermost(b, ours) for a, b in pairs.same.items()}
    replaced = {outermost(a, theirs): b for a, b in pairs.replaced.items()}
    replaced = {name: one for name, one in replaced.items() if name not in same}
    return NodePairs({**same, **pairs.same}, {**replaced, **pairs.replaced})
