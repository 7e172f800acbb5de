"""An engine's layers, from its inspector's JSON, each with the ONNX nodes that it computes."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from plugbench.core import dtypes, formats

LayerRole = Literal["plugin", "conversion", "copy", "other"]

_ADDED = re.compile(r"Reformatting CopyNode for .*|.* copy(_\d+)?", re.DOTALL)
_NOT_A_NODE = re.compile(r"\(Unnamed Layer\* \d+\) \[\w+\]")
_IN_METADATA = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\s*\[|$)")
_FOREIGN = re.compile(r"\{ForeignNode\[.*\.\.\..*\]\}")
_WIDTHS = {"two": 2, "four": 4, "sixteen": 16, "thirty-two": 32}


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
    names = "|".join(map(re.escape, sorted(nodes, key=len, reverse=True)))
    pattern = re.compile(rf"(?:^|(?<=[ (\[])|(?<=\.\.\.))({names})(?=$|[ ,)\]]|\.\.\.|_myl)")
    layers = [_layer(one, pattern, plugins) for one in described]
    claimed = {node for layer in layers for node in layer.nodes}
    for number, layer in enumerate(layers):
        if _FOREIGN.fullmatch(layer.name) and layer.nodes:  # it names only its first and last
            first, *_, last = sorted(map(nodes.index, [*layer.nodes] * 2))
            layers[number] = replace(layer, nodes=layer.nodes | {*nodes[first:last]} - claimed)
    return layers


def _layer(told: Mapping[str, Any], node: re.Pattern[str], plugins: Collection[str]) -> EngineLayer:
    name, type_ = told["Name"], told.get("LayerType", "")
    inputs, outputs = ([*map(_tensor, told.get(side, ()))] for side in ("Inputs", "Outputs"))
    nodes = _IN_METADATA.findall(told.get("Metadata", "")) or node.findall(
        _NOT_A_NODE.sub("", name)
    )
    role: LayerRole = "other"
    if type_ in ("Reformat", "NoOp") and _ADDED.fullmatch(name):
        nodes, is_converted = [], len({one.format for one in (*inputs, *outputs)}) > 1
        if type_ == "Reformat":
            role = "conversion" if is_converted or name.startswith("Reformatting") else "copy"
    elif type_.startswith("Plugin") or (nodes and all(one in plugins for one in nodes)):
        role = "plugin"
    return EngineLayer(
        name=name,
        type=type_,
        role=role,
        nodes=frozenset(nodes),
        inputs=inputs,
        outputs=outputs,
        tactic=str(told.get("TacticName") or told.get("TacticValue", "")),
    )


def _tensor(told: Mapping[str, Any]) -> LayerTensor:
    words = told.get("Format/Datatype") or f"{told.get('Format', '')} {told.get('Datatype', '')}"
    return LayerTensor(told["Name"], format_in(words), tuple(told.get("Dimensions", ())))


def format_in(words: str) -> str:
    """
    >>> [format_in(one) for one in ("Row major linear FP32", "Half", "Channel major FP32 format")]
    ['fp32', 'fp16', 'fp32.hwc']
    >>> format_in("Channel major FP16 format where channel % 8 == 0 with 3 spatial dimensions")
    'fp16.dhwc8'
    >>> format_in("Thirty-two wide channel vectorized row major Int8 format")
    'int8.chw32'
    """
    text = words.lower().strip()
    if not (dtype := next(filter(None, map(dtypes.named, text.split())), None)):
        return words.strip()
    depth, name = "d" if "3 spatial" in text else "", formats.NAMES[formats.LINEAR]
    if width := _WIDTHS.get(text.partition(" wide")[0]):
        name = f"c{depth}hw{width}"
    elif "channel major" in text:
        name = f"{depth}hwc{''.join(re.findall(r'channel (?:%|==) ([0-9]+)', text))}"
    return formats.label(dtype.name, name).replace(" ", ".")
