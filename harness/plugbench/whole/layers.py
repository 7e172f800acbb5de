"""An engine's layers, from its inspector's JSON, each with the ONNX nodes that it computes.

Myelin is the compiler inside TensorRT. Before 10 each region that it compiles is one ForeignNode.
From 10 each kernel is a layer, named for a node or for its operations, as `__myl_AddMul_myl3_0`.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from plugbench.core import dtypes, formats

LayerRole = Literal["plugin", "conversion", "copy", "other"]

_ADDED = re.compile(r"Reformatting CopyNode for .*|.* copy(_\d+)?", re.DOTALL)
_ADDED_BY_MYELIN = re.compile(r"__myl_(Move?|Tran?|Cast?|Resh?)+_")
_CONVERTING = re.compile(r"Reformatting|__myl_[A-Za-z]*Tra")
_REGION = re.compile(r"_myl\d+(?=_\d+$)")
_PLUGINS = ("Plugin", "custom_layer")
"""Myelin has layers of the second type for its own use too, with no nodes."""
_BEFORE_A_NAME = re.compile(r"^|(?<=[ +(\[])|(?<=\.\.\.)")
_AFTER_A_NAME = re.compile(r"(?=$|[ +,)\]]|\.\.\.|_myl)")
_NOT_A_NODE = re.compile(r"\(Unnamed Layer\* \d+\) \[\w+\]")
_IN_METADATA = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\s*\[|$)")
_FOREIGN = re.compile(r"\{ForeignNode\[.*\.\.\..*\]\}")
_WIDTHS = {"two": 2, "four": 4, "eight": 8, "sixteen": 16, "thirty-two": 32}


class LayerTensor(NamedTuple):
    name: str
    format: str
    """As `fp16.hwc8`. From TensorRT 10, the inspector may tell only the type."""
    shape: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class EngineLayer:
    name: str
    type: str
    role: LayerRole = "other"
    nodes: frozenset[str] = frozenset()
    inputs: Sequence[LayerTensor] = ()
    outputs: Sequence[LayerTensor] = ()
    tactic: str = ""
    seconds: float = 0.0

    @property
    def moves_data(self) -> bool:
        """Whether the builder added it for that alone."""
        return self.role in ("conversion", "copy")

    @property
    def formats(self) -> str:
        sides = (", ".join(dict.fromkeys(t.format for t in s)) for s in (self.inputs, self.outputs))
        return " -> ".join(dict.fromkeys(filter(None, sides)))


class LayerTimes(NamedTuple):
    each: Sequence[tuple[str, float]]
    """With the event that TensorRT records for each."""
    profiled_seconds: float
    unprofiled_seconds: float


def read(
    described: Sequence[Mapping[str, Any]], nodes: Sequence[str], plugins: Collection[str]
) -> list[EngineLayer]:
    """`nodes` are the names of all the model's, in order; `plugins`, of its plugin nodes."""
    places = {name: place for place, name in enumerate(nodes)}
    layers = [_layer(one, places) for one in described]
    launched = {node for one in layers if one.type.startswith(_PLUGINS) for node in one.nodes}
    layers = [_with_role(one, places, plugins, launched) for one in layers]
    claimed = {node for layer in layers for node in layer.nodes}
    for number, (layer, told) in enumerate(zip(layers, described, strict=True)):
        if _FOREIGN.fullmatch(layer.name) and layer.nodes and not told.get("Metadata"):
            ends = [places[name] for name in layer.nodes]  # it names only its first and last
            between = {*nodes[min(ends) : max(ends)]} - claimed
            layers[number] = replace(layer, nodes=layer.nodes | between)
    return layers


def _layer(told: Mapping[str, Any], nodes: Collection[str]) -> EngineLayer:
    name, stated = told["Name"], _IN_METADATA.findall(told.get("Metadata", ""))
    region = "".join(_REGION.findall(name))
    inputs, outputs = ([_tensor(t, region) for t in told.get(s, ())] for s in ("Inputs", "Outputs"))
    own = [one if one in nodes else _with_calls(one) for one in stated]
    return EngineLayer(
        name=name,
        type=told.get("LayerType", ""),
        nodes=frozenset(own or _named_in(_NOT_A_NODE.sub("", name), nodes)),
        inputs=inputs,
        outputs=outputs,
        tactic=str(told.get("TacticName") or told.get("TacticValue", "")),
    )


def _with_calls(stated: str) -> str:
    """Our name for a node of a function.

    >>> _with_calls("add | norm (RMSNorm) | block 1 (Block)")
    'block 1/norm/add'
    """
    name, *calls = stated.split(" | ")
    return "/".join([*(call.rpartition(" (")[0] for call in reversed(calls)), name])


def _named_in(text: str, nodes: Collection[str]) -> Iterator[str]:
    """From the left, and the longest name first."""
    ends, done = [found.start() for found in _AFTER_A_NAME.finditer(text)], 0
    for start in (found.start() for found in _BEFORE_A_NAME.finditer(text)):
        each = (text[start:end] for end in reversed(ends) if done <= start < end)
        if name := next((one for one in each if one in nodes), None):
            done = start + len(name)
            yield name


def _with_role(
    layer: EngineLayer, nodes: Collection[str], plugins: Collection[str], launched: Set[str]
) -> EngineLayer:
    """`launched` has the nodes of the layers whose type is a plugin's.

    Myelin may name a plugin's node in the layers around it, and their nodes in the plugin's layer.
    """
    name, type_ = layer.name, layer.type
    own = frozenset(node for node in layer.nodes if node in plugins)
    if type_.startswith("Plugin") or (type_ in _PLUGINS and layer.nodes):
        return replace(layer, role="plugin", nodes=own or layer.nodes)
    layer = replace(layer, nodes=layer.nodes - (own & launched))
    is_added = type_ in ("Reformat", "NoOp") and name not in nodes and _ADDED.fullmatch(name)
    if is_added and type_ == "NoOp":
        return replace(layer, nodes=frozenset())
    if is_added or (not layer.nodes and (type_ == "memcpy" or _ADDED_BY_MYELIN.match(name))):
        kinds = {one.format for one in (*layer.inputs, *layer.outputs)}
        is_converted = len(kinds) > 1 or _CONVERTING.match(name)
        return replace(layer, role="conversion" if is_converted else "copy", nodes=frozenset())
    return replace(layer, role="plugin") if layer.nodes and layer.nodes <= own else layer


def _tensor(told: Mapping[str, Any], region: str) -> LayerTensor:
    """Each of Myelin's regions numbers its own tensors afresh."""
    words = told.get("Format/Datatype") or f"{told.get('Format', '')} {told.get('Datatype', '')}"
    name = told["Name"] + (region if told["Name"].startswith("__my") else "")
    return LayerTensor(name, format_in(words), tuple(told.get("Dimensions", ())))


def format_in(words: str) -> str:
    """
    >>> [format_in(one) for one in ("Row major linear FP32", "Half", "Channel major FP32 format")]
    ['fp32', 'fp16', 'fp32.hwc']
    >>> format_in("Channel major FP16 format where channel % 8 == 0 with 3 spatial dimensions")
    'fp16.dhwc8'
    >>> format_in("Thirty-two wide channel vectorized row major Int8 format")
    'int8.chw32'
    >>> format_in("(NC/2HW2) Two wide channel vectorized format Half")
    'fp16.chw2'
    """
    text = words.lower()
    if not (dtype := next(filter(None, map(dtypes.named, text.split())), None)):
        return "" if "n/a" in text else words.strip()
    depth, name = "d" if "3 spatial" in text else "", formats.NAMES[formats.LINEAR]
    if width := _WIDTHS.get(text.partition(" wide")[0].split()[-1]):
        name = f"c{depth}hw{width}"
    elif "channel major" in text:
        name = f"{depth}hwc{''.join(re.findall(r'channel (?:%|==) ([0-9]+)', text))}"
    return formats.label(dtype.name, name).replace(" ", ".")
