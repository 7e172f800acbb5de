"""Cross-attention's Q, K and V, as views of packed projections, made contiguous.

After vLLM pull request 9626. The native variants are in plugin_src/strided_qkv.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from plugbench.core.case import Case
from plugbench.core.dtypes import BF16, FP16, FP32, DType
from plugbench.core.finding import Kind
from plugbench.core.job import Prediction, no_finding
from plugbench.core.plan import Array, Layout, Moved, Plan, Region, Step, Tensor, Write
from plugbench.device.base import Enqueue
from plugbench.hosts.pytorch import TorchHost
from plugbench.suite import attention, copies
from plugbench.suite.attention import GROUP, HEAD_SIZE, IMAGE_TOKENS, KV_HEADS
from plugbench.suite.base import Family, HostMaker

_ATTEND = "attend-"
_IMAGES = tuple(IMAGE_TOKENS * count for count in (1, 2, 4))
_ONE_IMAGE, _ODD, _Q_ALONE = "6404x6404", "37x101-odd", "25616x0"


def _views(dtype: DType, shape: str) -> tuple[Tensor, Tensor, Tensor]:
    """With `-odd`, each row of a projection starts one element late."""
    queries, keys = map(int, shape.removesuffix("-odd").split("x"))
    late, kv_width = int(shape.endswith("-odd")), KV_HEADS * HEAD_SIZE
    q = Tensor(
        name="q",
        dtype=dtype,
        shape=(KV_HEADS, GROUP, queries, HEAD_SIZE),
        direction="in",
        strides=(GROUP * HEAD_SIZE, HEAD_SIZE, (GROUP + 2) * kv_width + late, 1),
        offset=late,
    )
    k = replace(
        q,
        name="k",
        shape=(KV_HEADS, GROUP, keys, HEAD_SIZE),
        strides=(HEAD_SIZE, 0, 2 * kv_width + late, 1),
    )
    return q, k, replace(k, name="v", offset=kv_width + late)


def _packing(views: tuple[Tensor, ...]) -> Plan:
    outputs = tuple(
        Tensor(name=f"{v.name}_out", dtype=v.dtype, shape=v.shape, direction="out") for v in views
    )

    def layout(tensor: Tensor) -> Layout:
        size = tensor.dtype.itemsize
        return Layout(tensor.offset * size, tuple(s * size for s in tensor.element_strides[:-1]))

    q, k, v = outputs
    return Plan(
        tensors=views + outputs,
        steps=(Step(inputs=("q", "k", "v"), outputs=(q.name, k.name, v.name)),),
        writes=tuple(
            Write(
                out.name,
                Region(HEAD_SIZE * out.dtype.itemsize, out.shape[:-1], layout(out)),
                Moved(view.name, layout(view)),
            )
            for view, out in zip(views, outputs, strict=True)
        ),
        bytes_read=q.nbytes + (k.nbytes + v.nbytes) // GROUP,
        cpu_max_tensor_bytes=96 << 20,
    )


def plan(dtype: DType, shape: str) -> Plan:
    """`QxK` packs Q queries and K keys. `attend-QxK` goes on to attention over them."""
    views = _views(dtype, shape.removeprefix(_ATTEND))
    return attention.plan(*views) if shape.startswith(_ATTEND) else _packing(views)


def _row_starts(shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    heads, group, tokens = np.ix_(*map(np.arange, shape[:-1]))
    starts: Array = heads * strides[0] + group * strides[1] + tokens * strides[2]
    return starts


def predict(variant: str, plan: Plan) -> Prediction:
    views = [view for view in map(plan.tensor, "qkv") if view.elements]
    if variant == "assumes_aligned" and any(v.offset * v.dtype.itemsize % 16 for v in views):
        return Prediction(kinds=frozenset({"crash"}), bytes_correct=0)
    if variant not in ("assumes_contiguous", "offset_ignored"):
        return no_finding(plan)

    wrong = lucky = past_end = 0
    for view in views:
        out = plan.tensor(f"{view.name}_out")
        misplaced = view.elements if view.offset else 0
        if variant == "assumes_contiguous":
            own, read = (_row_starts(t.shape, t.element_strides) for t in (view, out))
            misplaced = int(np.count_nonzero(own != read)) * HEAD_SIZE
            past_end = max(past_end, view.offset * view.dtype.itemsize + out.nbytes - view.nbytes)
        wrong += misplaced * view.dtype.itemsize
        lucky += GROUP * copies.lucky_bytes(misplaced // GROUP, out)  # a group may be lucky as one
    shown: dict[Kind, int] = {"wrong-values": wrong, "nondeterministic": past_end}  # a guard band
    return Prediction(
        kinds=frozenset(kind for kind, does_show in shown.items() if does_show),
        bytes_correct=plan.bytes_written() - wrong,
        lucky_bytes=lucky,
        overrun_bytes=past_end,
        reads_outside=past_end > 0,
    )


def _contiguous(host: TorchHost) -> Enqueue:
    """What `.contiguous()` runs, into the harness's outputs."""
    pairs = [(host.tensors[f"{name}_out"], host.tensors[name]) for name in "qkv"]

    def work() -> None:
        for out, view in pairs:
            out.copy_(view)

    return work


def _attend_on_views(host: TorchHost) -> Enqueue:
    return lambda: attention.attend(host, *(host.tensors[name] for name in "qkv"))


def _attend_after_torch(host: TorchHost) -> Enqueue:
    return lambda: attention.attend(host, *(host.tensors[name].contiguous() for name in "qkv"))


def _attend_after_tuned(host: TorchHost) -> Enqueue:
    views = [host.tensors[name] for name in "qkv"]
    packed = [view.new_empty(view.shape) for view in views]
    packing = _packing(tuple(map(host.plan.tensor, "qkv")))
    pack = host.native("strided_qkv/tuned", packing, views + packed)

    def work() -> None:
        pack()
        attention.attend(host, *packed)

    return work


_ATTENDING = {
    "on_views": _attend_on_views,
    "torch": _attend_after_torch,
    "tuned": _attend_after_tuned,
}


def _in_python(case: Case) -> HostMaker | None:
    if case.shape.startswith(_ATTEND) and case.variant in _ATTENDING:
        return partial(TorchHost, _ATTENDING[case.variant], allocates=True)
    return partial(TorchHost, _contiguous) if case.variant == "torch" else None


def _offers(case: Case) -> bool:
    if case.shape.startswith(_ATTEND):
        return case.host == "torch" and case.variant in _ATTENDING
    if case.variant == "on_views" or (case.host == "torch") != (case.variant == "torch"):
        return False
    if case.role != "faulty" or case.shape == _ODD:
        return True
    # On Q alone, assumes_contiguous stays within its buffers, and so has a time.
    shape = _Q_ALONE if case.variant == "assumes_contiguous" else _ONE_IMAGE
    return (case.dtype, case.shape) == ("fp16", shape)


FAMILY = Family(
    name="strided_qkv",
    variants={
        "memcpy": "baseline",
        "torch": "baseline",
        "on_views": "baseline",
        "corrected": "corrected",
        "tuned": "tuned",
        "assumes_contiguous": "faulty",
        "assumes_aligned": "faulty",
        "offset_ignored": "faulty",
    },
    grid=(
        *(
            (dtype, shape)
            for dtype in (FP16, BF16, FP32)
            for shape in (_ODD, *(f"{n}x{n}" for n in _IMAGES), f"{_ATTEND}37x101")
        ),
        *((FP16, shape) for shape in ("128x6404", _Q_ALONE, "0x25616")),
        *((BF16, f"{_ATTEND}128x{keys}") for keys in _IMAGES),
    ),
    plan=plan,
    predict=predict,
    hosts=("direct", "torch"),
    offers=_offers,
    in_python=_in_python,
    background=(
        "Cross-attention in vLLM's Mllama crashed on Q, K and V that were views of larger tensors. "
        "Making them contiguous cured it, at the price of a copy."
    ),
    fix="Start at the view's offset, step by its own strides, and use words that it is aligned to.",
)
