"""A speculative-decoding plugin that extends its ids and passes hidden states through.

After NVIDIA/TensorRT issue 4118. The variants are in plugin_src/update_inputs.
"""

import math

from plugbench import dtypes
from plugbench.dtypes import FP16, INT64, DType
from plugbench.families.base import Family, Prediction
from plugbench.plan import Layout, Moved, Plan, Region, Step, Tensor, Write, Zeros
from plugbench.result import Kind

NEW_IDS = 5

_EVERY_DTYPE = ("1x1x4096", "1x128x4096", "1x8192x4096", "3x37x4099")
_FP16_ONLY = (
    "1x5x4096",
    "1x2048x4096",
    "64x1x4096",
    "8x128x4096",
    "8x8192x4096",
    "1x2048x8192",
    "1x4099x4099",
    "64x8192x4096",
    "1x0x4096",
    "1x128x4096-ids64",
    "128x4096",
)

_NEVER_READ = (
    Tensor(name="logits", dtype=FP16, shape=(1, 6, 32), direction="in"),
    Tensor(name="retrieve_indices", dtype=INT64, shape=(1, 7, 6), direction="in"),
    Tensor(name="draft_tokens", dtype=INT64, shape=(1, 2, 13), direction="in"),
    Tensor(name="candidates", dtype=INT64, shape=(1, 7, 6), direction="in"),
    Tensor(name="accept_length", dtype=INT64, shape=(1,), direction="in"),
    Tensor(name="sample_probabilities", dtype=FP16, shape=(1, 1, 32), direction="in"),
    Tensor(name="best_candidate", dtype=INT64, shape=(1,), direction="in"),
)


def plan(dtype: DType, shape: str) -> Plan:
    """`shape` is the hidden states': BxSxH, or packed TxH. With `-idsN`, a row has N ids."""
    dims_text, _, ids_text = shape.partition("-ids")
    dims = tuple(int(dim) for dim in dims_text.split("x"))
    batch = math.prod(dims[:-2])
    seq = int(ids_text) if ids_text else dims[-2]

    ids = Tensor(name="ids", dtype=INT64, shape=(batch, seq), direction="in")
    hidden = Tensor(name="hidden", dtype=dtype, shape=dims, direction="in")
    ids_out = Tensor(name="ids_out", dtype=INT64, shape=(batch, seq + NEW_IDS), direction="out")
    hidden_out = Tensor(name="hidden_out", dtype=dtype, shape=dims, direction="out")
    inputs, outputs = (ids, hidden, *_NEVER_READ), (ids_out, hidden_out)

    row, new = seq * INT64.itemsize, NEW_IDS * INT64.itemsize
    old_ids = Region(row, (batch,), Layout(0, (row + new,)))
    new_ids = Region(new, (batch,), Layout(row, (row + new,)))
    return Plan(
        tensors=inputs + outputs,
        steps=(Step(inputs=tuple(t.name for t in inputs), outputs=tuple(t.name for t in outputs)),),
        writes=(
            Write("ids_out", old_ids, Moved("ids", Layout(0, (row,)))),
            Write("ids_out", new_ids, Zeros()),
            Write("hidden_out", Region(hidden.nbytes), Moved("hidden")),
        ),
        bytes_read=ids.nbytes + hidden.nbytes,
    )


def predict(variant: str, plan: Plan) -> Prediction:
    if variant == "wrong_stream":
        # All of its work runs ahead of a late producer, and is then overwritten.
        return Prediction(kinds=frozenset({"stream-order"}), bytes_correct=0)

    ids, hidden = plan.tensor("ids"), plan.tensor("hidden")
    kinds: set[Kind] = set()
    ids_correct = plan.bytes_written("ids_out")
    if variant in ("tail_unwritten", "as_reported"):
        kinds.add("unwritten")
        ids_correct = ids.nbytes
    if variant == "as_reported" and ids.shape[0] > 1 and ids.elements:
        kinds.add("wrong-values")  # in one block, only the first row lands where it belongs
        ids_correct = ids.nbytes // ids.shape[0]

    copied = _hidden_bytes_copied(variant, ids, hidden)
    if copied != hidden.nbytes:
        kinds.add("unwritten" if copied < hidden.nbytes else "out-of-bounds")
    return Prediction(
        kinds=frozenset(kinds),
        bytes_correct=ids_correct + min(copied, hidden.nbytes),
        overrun_bytes=max(copied - hidden.nbytes, 0),
    )


def _hidden_bytes_copied(variant: str, ids: Tensor, hidden: Tensor) -> int:
    itemsize = hidden.dtype.itemsize
    first_three = (*hidden.shape, 0, 0)[:3]
    return {
        "as_reported": _counted_in_int32(ids.elements * first_three[2]) * FP16.itemsize,
        "any_format": hidden.elements * FP16.itemsize,
        "rows_from_ids": ids.elements * hidden.shape[-1] * itemsize,
        "assumes_rank3": math.prod(first_three) * itemsize,
        "int32_size": _counted_in_int32(hidden.elements) * itemsize,
    }.get(variant, hidden.nbytes)


def _counted_in_int32(count: int) -> int:
    """A count that wraps below zero is refused, so nothing is copied."""
    wrapped = count % 2**32
    return wrapped if wrapped < 2**31 else 0


FAMILY = Family(
    name="update_inputs",
    variants={
        "memcpy": "baseline",
        "corrected": "corrected",
        "tuned": "tuned",
        "as_reported": "faulty",
        "any_format": "faulty",
        "rows_from_ids": "faulty",
        "assumes_rank3": "faulty",
        "int32_size": "faulty",
        "tail_unwritten": "faulty",
        "wrong_stream": "faulty",
    },
    grid=(
        *((FP16, shape) for shape in _EVERY_DTYPE + _FP16_ONLY),
        *((dtype, shape) for dtype in dtypes.ALL if dtype != FP16 for shape in _EVERY_DTYPE),
    ),
    plan=plan,
    predict=predict,
)
