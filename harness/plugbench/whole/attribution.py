"""Where the difference between two engines' times went.

A layer is unchanged if the other engine has one for the same nodes, with the same tactic and
formats. Each changed layer belongs to the plugin that it is joined to through other changed ones.

A layer's time is from TensorRT's profiler, less the cost of its event. That cost is measured on OLD
alone, so nothing forces the parts to add up.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from plugbench.whole.layers import EngineLayer, LayerTimes

Part = Literal["replaced", "plugin", "conversions", "copies", "neighbours"]
PARTS: tuple[Part, ...] = ("replaced", "plugin", "conversions", "copies", "neighbours")
_OF_ROLE: dict[str, Part] = {"plugin": "plugin", "conversion": "conversions", "copy": "copies"}
_LAUNCH_NOTHING = ("NoOp", "Constant")


class NodePairs(NamedTuple):
    """Both go from names in OLD to names in NEW."""

    same: Mapping[str, str]
    replaced: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class LayerChange:
    """The layers of both engines that differ because of one plugin node."""

    node: str | None
    """None for those that are joined to no plugin."""
    old: Mapping[Part, Sequence[EngineLayer]] = field(default_factory=dict)
    new: Mapping[Part, Sequence[EngineLayer]] = field(default_factory=dict)
    was_fused: bool = False
    """Whether OLD computed some of what it replaces inside a neighbour."""

    def seconds(self, part: Part) -> float:
        """By which that part makes NEW slower."""
        old, new = (sum(one.seconds for one in own.get(part, ())) for own in (self.old, self.new))
        return new - old

    def count(self, part: Part) -> int:
        return len(self.new.get(part, ())) - len(self.old.get(part, ()))

    @property
    def total(self) -> float:
        return sum(map(self.seconds, PARTS))


def with_times(
    engines: Sequence[Sequence[EngineLayer]], times: Sequence[LayerTimes]
) -> list[list[EngineLayer]]:
    """Each layer's time includes that of the profiler's event, which is taken to be the same for
    all: what profiling adds to the first engine, shared out among its layers."""
    each = [list(_timed(layers, own)) for layers, own in zip(engines, times, strict=True)]
    launching = [one for one in each[0] if one.seconds and one.type not in _LAUNCH_NOTHING]
    excess = times[0].profiled_seconds - times[0].unprofiled_seconds
    event = max(excess, 0) / max(len(launching), 1)
    return [
        [
            replace(one, seconds=0 if one.type in _LAUNCH_NOTHING else max(one.seconds - event, 0))
            for one in own
        ]
        for own in each
    ]


def _timed(layers: Sequence[EngineLayer], times: LayerTimes) -> Iterator[EngineLayer]:
    """Two layers may have one name, and the profiler may name one that the inspector does not."""
    by_name: dict[str, deque[float]] = defaultdict(deque)
    for name, seconds in times.each:
        by_name[name].append(seconds)
    for layer in layers:
        yield replace(layer, seconds=by_name[layer.name].popleft() if by_name[layer.name] else 0)
    for name, left in by_name.items():
        yield from (EngineLayer(name=name, type="", seconds=seconds) for seconds in left)


def changes(
    old: Sequence[EngineLayer], new: Sequence[EngineLayer], pairs: NodePairs
) -> list[LayerChange]:
    """One for each plugin node of NEW, and last one for all else that changed."""
    nodes = {one: frozenset(pairs.same.get(n, f"OLD's {n}") for n in one.nodes) for one in old}
    nodes |= {one: one.nodes for one in new}
    keys = [_keys(own, nodes) for own in (old, new)]
    changed = [*_unmatched(keys[0], keys[1]), *_unmatched(keys[1], keys[0])]
    owners = _plugins_among(new)
    plugins = set(owners.values())
    for layer in old:
        each = (pairs.replaced.get(name) or pairs.same.get(name) for name in sorted(layer.nodes))
        if owner := next((name for name in each if name in plugins), None):
            owners[layer] = owner
    is_old = dict.fromkeys(old, True)
    links = {one: [*_tensors(one, one in is_old), *nodes[one]] for one in (*changed, *owners)}
    of_plugins = {*owners}
    _spread(owners, links)

    def part_of(layer: EngineLayer) -> Part:
        kept = {pairs.same.get(name) for name in layer.nodes} - {None, *plugins}
        is_replaced = layer in is_old and layer in of_plugins and not kept
        return "replaced" if is_replaced else _OF_ROLE.get(layer.role, "neighbours")

    found = []
    for node in (*dict.fromkeys(owners.values()), None):
        sides: tuple[dict[Part, list[EngineLayer]], ...] = {}, {}
        for layer in (one for one in links if owners.get(one) == node):
            sides[layer not in is_old].setdefault(part_of(layer), []).append(layer)
        fused = (name for one in sides[0].get("neighbours", ()) for name in one.nodes)
        was_fused = any(name in pairs.replaced for name in fused)
        found.append(LayerChange(node=node, old=sides[0], new=sides[1], was_fused=was_fused))
    return found


def around_plugins(layers: Sequence[EngineLayer]) -> dict[EngineLayer, str]:
    """Each plugin's layer, and the conversions and copies next to it, with its node."""
    owners = _plugins_among(layers)
    links = {one: _tensors(one, False) for one in layers if one.moves_data or one in owners}
    _spread(owners, links)
    return owners


def _plugins_among(layers: Sequence[EngineLayer]) -> dict[EngineLayer, str]:
    """With their nodes. One from inside a function or a subgraph may have only its own name."""
    return {one: min(one.nodes, default=one.name) for one in layers if one.role == "plugin"}


def _tensors(layer: EngineLayer, is_old: bool) -> list[Hashable]:
    return [(is_old, tensor.name) for tensor in (*layer.inputs, *layer.outputs)]


def _keys(
    layers: Sequence[EngineLayer], nodes: Mapping[EngineLayer, frozenset[str]]
) -> dict[EngineLayer, Hashable]:
    """A layer with no nodes is known by those of the layers that it shares a tensor with."""
    touching: dict[Hashable, set[str]] = defaultdict(set)
    for layer in layers:
        for tensor in _tensors(layer, False):
            touching[tensor] |= nodes[layer]

    def key(layer: EngineLayer) -> Hashable:
        around = frozenset(name for one in _tensors(layer, False) for name in touching[one])
        tensors = tuple(one[1:] for one in (*layer.inputs, *layer.outputs))
        tactic = "" if layer.moves_data else layer.tactic
        return nodes[layer] or (around, not around and layer.name), layer.type, tactic, tensors

    return {layer: key(layer) for layer in layers}


def _unmatched(
    ours: Mapping[EngineLayer, Hashable], theirs: Mapping[EngineLayer, Hashable]
) -> Iterator[EngineLayer]:
    left = Counter(theirs.values())
    for layer, key in ours.items():
        left[key] -= 1
        if left[key] < 0:
            yield layer


def _spread(
    owners: dict[EngineLayer, str], links: Mapping[EngineLayer, Collection[Hashable]]
) -> None:
    """Gives each layer the owner of the nearest that has one, by the links that they share."""
    holders: dict[Hashable, list[EngineLayer]] = defaultdict(list)
    for layer, own in links.items():
        for link in own:
            holders[link].append(layer)
    waiting = deque(owners)
    while waiting:
        layer = waiting.popleft()
        for other in (one for link in links[layer] for one in holders.pop(link, ())):
            if other not in owners:
                owners[other] = owners[layer]
                waiting.append(other)
