"""A speculative-decoding plugin that extends its ids and passes hidden states through.

After NVIDIA/TensorRT issue 4118. The variants are in plugin_src/update_inputs.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from plugbench.core import dtypes, formats
from plugbench.core.case import Case
from plugbench.core.dtypes import FP16, INT64, DType
from plugbench.core.errors import CannotRun
from plugbench.core.finding import Kind
from plugbench.core.job import Prediction
from plugbench.core.plan import Layout, Moved, Plan, Profile, Region, Step, Tensor, Terms, Write
from plugbench.suite import baseline, copies
from plugbench.suite.base import Family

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
_SMALL = ("1x128x4096", "3x37x4099")

_NEVER_READ = (
    Tensor(name="logits", dtype=FP16, shape=(1, 6, 32), direction="in"),
    Tensor(name="retrieve_indices", dtype=INT64, shape=(1, 7, 6), direction="in"),
    Tensor(name="draft_tokens", dtype=INT64, shape=(1, 2, 13), direction="in"),
    Tensor(name="candidates", dtype=INT64, shape=(1, 7, 6), direction="in"),
    Tensor(name="accept_length", dtype=INT64, shape=(1,), direction="in"),
    Tensor(name="sample_probabilities", dtype=FP16, shape=(1, 1, 32), direction="in"),
    Tensor(name="best_candidate", dtype=INT64, shape=(1,), direction="in"),
)

# Of the hidden states: one long sequence, a batch of short ones, and packed tokens. The usual
# shapes are large enough for the builder's timing to tell its reformat kernels apart.
_PROFILES = (
    Profile((1, 0, 4096), (1, 2048, 4096), (1, 8192, 4096)),
    Profile((1, 1, 4096), (16, 128, 4096), (64, 128, 4099)),
    Profile((1, 4096), (2048, 4096), (8192, 4096)),
)


class HiddenShape(NamedTuple):
    """Written BxSxH, or packed TxH. With `-idsN`, a row has N ids."""

    hidden: tuple[int, ...]
    ids_per_row: int

    @classmethod
    def parse(cls, text: str) -> "HiddenShape":
        dims_text, _, ids_text = text.partition("-ids")
        dims = tuple(int(dim) for dim in dims_text.split("x"))
        return cls(dims, int(ids_text) if ids_text else dims[-2])

    @property
    def ids(self) -> tuple[int, int]:
        return math.prod(self.hidden[:-2]), self.ids_per_row

    def __str__(self) -> str:
        ids = f"-ids{self.ids_per_row}" if self.ids_per_row != self.hidden[-2] else ""
        return "x".join(map(str, self.hidden)) + ids


def _profiles(shape: HiddenShape) -> tuple[Profile, Profile]:
    """Of the ids and the hidden states. An unusual shape gets an engine of its own."""
    for hidden in _PROFILES:
        ids = Profile(*(HiddenShape(dims, dims[-2]).ids for dims in hidden))
        if hidden.holds(shape.hidden) and ids.holds(shape.ids):
            return ids, hidden
    # The builder runs the plugin at the usual shape, so that is small, and has an id for each row.
    *batch, rows, width = shape.hidden
    rows = min(rows, shape.ids_per_row, 128)
    small = HiddenShape((*(min(n, 1) for n in batch), rows, width), rows)
    ids = Profile(small.ids, small.ids, shape.ids)
    return ids, Profile(small.hidden, small.hidden, shape.hidden)


def plan(dtype: DType, shape: str, terms: Terms = Terms()) -> Plan:  # noqa: B008
    """`shape` is the hidden states', as HiddenShape reads it."""
    parsed, id_type = HiddenShape.parse(shape), terms.index_type or terms.widest_int
    (batch, seq), (ids_profile, profile) = parsed.ids, _profiles(parsed)

    ids = Tensor(name="ids", dtype=id_type, shape=(batch, seq), direction="in", profile=ids_profile)
    ids_out = Tensor(name="ids_out", dtype=id_type, shape=(batch, seq + NEW_IDS), direction="out")
    hidden_out = Tensor(
        name="hidden_out", dtype=dtype, shape=parsed.hidden, direction="out", format=terms.format
    )
    hidden = replace(hidden_out, name="hidden", direction="in", profile=profile)
    unread = (replace(t, dtype=id_type) if t.dtype == INT64 else t for t in _NEVER_READ)
    inputs, outputs = (ids, hidden, *unread), (ids_out, hidden_out)

    row, new = seq * id_type.itemsize, NEW_IDS * id_type.itemsize
    old_ids = Region(row, (batch,), Layout(0, (row + new,)))
    new_ids = Region(new, (batch,), Layout(row, (row + new,)))
    return Plan(
        tensors=inputs + outputs,
        steps=(Step(inputs=tuple(t.name for t in inputs), outputs=tuple(t.name for t in outputs)),),
        writes=(
            Write("ids_out", old_ids, Moved("ids", Layout(0, (row,)))),
            Write("ids_out", new_ids, "zeros"),
            Write("hidden_out", Region(hidden.nbytes), Moved("hidden")),
        ),
        bytes_read=ids.nbytes + hidden.nbytes,
    )


def predict(variant: str, plan: Plan) -> Prediction:
    if any(plan.given(name).format != formats.LINEAR for name in ("ids", "ids_out")):
        raise CannotRun("The builder gave it vectorised ids, for which there is no prediction.")
    if variant == "wrong_stream":
        if any(map(plan.is_staged, ("ids", "hidden", "ids_out", "hidden_out"))):
            raise CannotRun(
                "It races with the builder's reformats, so its outcome cannot be predicted."
            )
        # All of its work runs ahead of a late producer, and is then overwritten.
        return Prediction(kinds=frozenset({"stream-order"}), bytes_correct=0)

    copied = _hidden_bytes_copied(variant, plan.given("ids"), plan.given("hidden"))
    hidden, ids = copies.predict_flat(plan, "hidden", "hidden_out", copied), _ids(variant, plan)
    return Prediction(
        kinds=hidden.kinds | ids.kinds,
        bytes_correct=hidden.bytes_correct + ids.bytes_correct,
        overrun_bytes=max(hidden.overrun_bytes, ids.overrun_bytes),
        lucky_bytes=hidden.lucky_bytes,
        is_refused_by_cuda=not copied and plan.given("hidden").elements >= 2**31,
    )


def _ids(variant: str, plan: Plan) -> Prediction:
    ids, needed = plan.tensor("ids"), plan.bytes_written("ids_out")
    if variant == "tail_unwritten":
        return Prediction(kinds=frozenset({"unwritten"}), bytes_correct=ids.nbytes)
    if variant != "as_reported":
        return Prediction(bytes_correct=needed)
    # In one block, only the first row lands where it belongs.
    copied = ids.elements * plan.terms.widest_int.itemsize
    first_row = ids.shape[1] * ids.dtype.itemsize
    shown: dict[Kind, bool] = {
        "unwritten": copied < needed,
        "wrong-values": copied > first_row,
        "nondeterministic": copied > ids.nbytes,  # it reads a guard band
        "out-of-bounds": copied > needed,
    }
    return Prediction(
        kinds=frozenset(kind for kind, does_show in shown.items() if does_show),
        bytes_correct=first_row,
        overrun_bytes=max(copied - needed, 0),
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


def _offers(case: Case) -> bool:
    """`direct` has the whole grid. Every other host has the cases that say something new there."""
    if case.host == "direct":
        return True
    if case.variant == baseline.VARIANT:
        return False
    if case.host == "direct.chw2":
        takes_it = case.variant in ("any_format", "as_reported")
        return takes_it and case.dtype == "fp16" and case.shape in _SMALL
    if case.host == "plugin":
        return case.shape in (*_SMALL, "1x128x4096-ids64", "128x4096")
    if case.dtype != "fp16":
        # int8 and fp8 need scales in a network. Without a flag, a builder has no bf16.
        return (
            case.dtype not in ("int8", "fp8")
            and case.host != "engine.weak"
            and case.variant in ("corrected", "tuned", "any_format")
            and case.shape in ("1x128x4096", "1x8192x4096")
        )
    if case.shape == "64x8192x4096":
        return case.host != "engine.weak" and case.variant in ("corrected", "tuned", "int32_size")
    races = (case.variant, case.host) == ("wrong_stream", "engine.weak")
    return not races and any(p.holds(HiddenShape.parse(case.shape).hidden) for p in _PROFILES)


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
        *((dtype, shape) for dtype in dtypes.NATIVE if dtype != FP16 for shape in _EVERY_DTYPE),
    ),
    plan=plan,
    predict=predict,
    reads_terms=True,
    hosts=("direct", "direct.chw2", "plugin", "engine.weak", "engine.weak-fp16", "engine.strong"),
    offers=_offers,
    reported="/(corrected|tuned|as_reported|any_format)/(direct/fp32|engine.weak/fp16)/1x128x4096$",
    background=(
        "A public report had a TensorRT plugin return half of its fp16 hidden states as zeros. A "
        "copy sized for the wrong type does that, and so does one sized from the wrong tensor. "
        "Which of them the reporter met is not known; both are among these variants."
    ),
    fix=(
        "Accept the linear format only, give each output its input's type, and size each copy "
        "from that tensor's own descriptor, in 64 bits."
    ),
)
