"""What TensorRT's ONNX parser makes of a node: whether it is a plugin, and its fields and types.

The rules are those of github.com/onnx/onnx-tensorrt, from 8.5 on.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto

from plugbench.core import dtypes
from plugbench.core.array_files import ArrayFile
from plugbench.core.dtypes import DType
from plugbench.core.errors import CannotRun
from plugbench.core.onnx_file import OnnxFile, escaped
from plugbench.models.graph import Node
from plugbench.trt import fields
from plugbench.trt.creators import Creator

SHAPE_INPUTS = "tensorrt_plugin_shape_input_indices"
MOST_LISTED = 64
"""A longer list stays in the model, and is named by its place there."""

_FOR_THE_PARSER = {"plugin_version", "plugin_namespace", "aot", SHAPE_INPUTS}
_OWN_OPS = """
    ImageScaler ParametricSoftplus ScaledTanh TRT_Attention TRT_AveragePool TRT_Conv TRT_Deconv
    TRT_FP4DynamicQuantize TRT_FP8DequantizeLinear TRT_FP8QuantizeLinear TRT_FloorDiv
    TRT_FullyConnected TRT_Gather TRT_INT4DequantizeLinear TRT_INT4QuantizeLinear TRT_KVCacheUpdate
    TRT_MXFP8DequantizeLinear TRT_MXFP8DynamicQuantize TRT_MXFP8QuantizeLinear TRT_MatMul
    TRT_MaxAverageBlendPool TRT_MaxPool TRT_MoE TRT_RNNv2 TRT_RaggedSoftmax TRT_Resize TRT_Scale
    TRT_Shuffle TRT_Slice TRT_TopK_Min
"""
"""The parser imports these itself, though ONNX has no such ops."""
_LACKING_IN_8 = "CastLike Gelu GroupNormalization Hardmax IsInf LayerNormalization Mish"
_LACKING = """
    AffineGrid Attention Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    BlackmanWindow CenterCropPad Col2Im Compress ConvInteger DFT DeformConv Det
    DynamicQuantizeLinear HammingWindow HannWindow MatMulInteger MaxRoiPool MaxUnpool
    MelWeightMatrix Multinomial NegativeLogLikelihoodLoss QLinearConv QLinearMatMul STFT
    SoftmaxCrossEntropyLoss Unique
"""
"""Ops of ONNX that the parser of 10.1 lacks, and so takes for plugins; as are all newer ones."""
_NEWEST_OPSET_OF_10 = 20
_TAKE_NO_INT64 = """
    CustomEmbLayerNormPluginDynamic CustomQKVToContextPluginDynamic EfficientNMS_Explicit_TF_TRT
    EfficientNMS_Implicit_TF_TRT EfficientNMS_ONNX_TRT EfficientNMS_TRT
    MultiscaleDeformableAttnPlugin_TRT PillarScatterPlugin ROIAlign_TRT ScatterND
    VoxelGeneratorPlugin
"""
"""NVIDIA's plugins, whose int64 inputs the parser casts."""


class CreatorName(NamedTuple):
    name: str
    version: str
    namespace: str

    @classmethod
    def of(cls, node: Node) -> "CreatorName":
        version, namespace = map(node.attributes.get, ("plugin_version", "plugin_namespace"))
        return cls(
            node.op_type,
            "1" if version is None else escaped(version.s),
            "" if namespace is None else escaped(namespace.s),
        )


def is_plugin(node: Node, creator: Creator | None, *, has_function: bool) -> bool:
    """A node that needs a creator is one, even where there is none. Its domain does not count."""
    if not (onnx.defs.has(node.op_type) or node.op_type in _OWN_OPS.split()):
        return bool(creator) or not has_function
    if "plugin_namespace" in node.attributes:
        return True
    if not creator or node.op_type in _OWN_OPS.split():
        return False
    lacking = _LACKING.split() + (_LACKING_IN_8.split() if creator.major < 10 else [])
    return node.op_type in lacking or not onnx.defs.has(node.op_type, _NEWEST_OPSET_OF_10)


def shape_inputs(node: Node, creator: Creator) -> set[int]:
    """Their positions among the node's inputs."""
    if creator.interface == "V2" or SHAPE_INPUTS not in node.attributes:
        return set()
    attribute, count = node.attributes[SHAPE_INPUTS], len(node.inputs)
    is_list = attribute.type == AttributeProto.INTS
    if not (is_list and all(-count <= n < count for n in attribute.ints)):
        raise CannotRun(f"its {SHAPE_INPUTS} must be a list of positions among its inputs")
    return {position % count for position in attribute.ints}


def dtype_of(element_type: int) -> DType | None:
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    return dtypes.named(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)


def type_name(element_type: int) -> str:
    names: dict[int, str] = {number: name for name, number in TensorProto.DataType.items()}
    return names.get(element_type, f"type {element_type}")


def as_given_to(creator: Creator, dtype: DType, *, is_weights: bool) -> DType:
    """The type that a tensor has by the time that it reaches the plugin."""
    is_cast = creator.major < 10 or creator.name in _TAKE_NO_INT64.split()
    if (dtype == dtypes.INT64 and is_cast) or (dtype == dtypes.UINT8 and is_weights):
        return dtypes.INT32
    return dtypes.FP32 if dtype == dtypes.FP64 else dtype


def fields_of(node: Node, creator: Creator, file: OnnxFile) -> dict[str, Any]:
    """The attributes that the creator declares, in its order. Each has its own type, whatever type
    the creator declares. Raises CannotRun."""
    found = {}
    for name in (name for name in creator.fields if name in node.attributes):
        kind, value = _field(name, attribute := node.attributes[name], creator)
        if value is None:
            value = ArrayFile(file.path, file.key_of(attribute))
        found[f"{name}:{kind}"] = value
    return found


def _field(name: str, attribute: AttributeProto, creator: Creator) -> tuple[str, Any]:
    """The value is None if it is to stay in the model."""
    kind = attribute.type
    value: Any = onnx.helper.get_attribute_value(attribute) if kind else None
    each = value if isinstance(value, list) else [value]
    if kind in (AttributeProto.STRING, AttributeProto.STRINGS):
        is_plain = len(each) == 1 and escaped(each[0]).encode() == each[0]
        return (fields.STRING, each[0].decode()) if is_plain else ("char", None)
    if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        name_of_type, numbers = "fp32", [float(str(np.float32(one))) for one in each]
    elif kind in (AttributeProto.INT, AttributeProto.INTS):
        name_of_type, numbers = "int32", np.array(each, np.int64).astype(np.int32).tolist()
    elif kind == AttributeProto.TENSOR and (dtype := dtype_of(value.data_type)):
        given = as_given_to(creator, dtype, is_weights=True)
        name_of_type, numbers = "int8" if given == dtypes.BOOL else given.name, None
    else:
        name_of_type, numbers = "", None
    if name_of_type not in fields.TYPE_NAMES:
        what = AttributeProto.AttributeType.Name(kind)
        if kind == AttributeProto.TENSOR:
            what = f"a tensor of {type_name(value.data_type)}"
        raise CannotRun(f"its attribute {name!r} is {what}, which no plugin field can hold")
    if numbers is None or (len(numbers) > MOST_LISTED and name_of_type == "fp32"):
        return name_of_type, None
    return name_of_type, numbers if isinstance(value, list) else numbers[0]


def surprises(node: Node, creator: Creator, given: dict[str, Any]) -> Iterator[str]:
    """Where the plugin gets something else than its author may think."""
    if dropped := [n for n in node.attributes if n not in {*creator.fields, *_FOR_THE_PARSER}]:
        yield f"The parser drops {', '.join(dropped)}, which the creator does not declare."
    for key, value in given.items():
        name, kind = fields.split(key)
        declared = fields.type_name(creator.fields[name])
        if declared not in ("unknown", "char" if kind == fields.STRING else kind):
            yield f"The parser passes {name} as {kind}, and the creator declares {declared}."
        attribute = node.attributes[name]
        if any(not -(2**31) <= number < 2**31 for number in (attribute.i, *attribute.ints)):
            yield f"The parser cuts {name} to 32 bits, which leaves {value!r:.60}."
