"""Recurrent state in slots: one batch's is scattered to them, and the next batch's gathered.

After TensorRT-LLM's recurrent state manager. The native variants are in plugin_src/paged_state.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from plugbench.core.case import Case
from plugbench.core.dtypes import BF16, FP16, FP32, INT32, DType
from plugbench.core.finding import Kind
from plugbench.core.job import Prediction
from plugbench.core.plan import Array, Layout, Moved, Plan, Region, Step, Tensor, Write
from plugbench.device.base import Enqueue
from plugbench.hosts.pytorch import TorchHost
from plugbench.suite import copies
from plugbench.suite.base import Family
from plugbench.suite.state_layout import SLOT_SHAPES, Paging

_KINDS = ("state", "conv")
_ONE, _BEAMS, _BAD_SLOT = "mamba-64x1", "mamba-4x1-beams4", "mamba-4x2-badslot"
_SMALL = ("mamba-8x1", _BEAMS, _BAD_SLOT)
_EVERY_DTYPE = (*_SMALL, _ONE, "mamba-64x8", "mamba2-64x1")
_FP16_ONLY = (
    "mamba-24x1",
    "mamba-64x64",
    "mamba-64x2-beams4",
    "mamba2-4x1",
    "mamba2-64x8",
    f"{_BEAMS}-badbeams",
)


@dataclass(frozen=True, kw_only=True)
class PagedPlan(Plan):
    paging: Paging


def _table(
    name: str, shape: tuple[int, ...], values: Callable[[Mapping[str, int]], object]
) -> Tensor:
    return Tensor(
        name=name,
        dtype=INT32,
        shape=shape,
        direction="in",
        host_values=lambda addresses: np.asarray(values(addresses)),
    )


def _moves(kind: str, pool: Tensor, paging: Paging) -> list[Write]:
    nbytes = pool.element_strides[1] * pool.dtype.itemsize

    def at(position: int, count: int) -> Layout:
        return Layout(position * nbytes, (count * nbytes,))

    def region(layout: Layout) -> Region:
        return Region(nbytes, (paging.layers,), layout)

    writes = []
    slots = zip(paging.slots(paging.storing), paging.slots(paging.loading), strict=True)
    for row, (stored, loaded) in enumerate(slots):
        packed, to, source = at(row, paging.rows), *(at(s, pool.shape[1]) for s in (stored, loaded))
        writes.append(Write(f"{kind}_out", region(packed), Moved(pool.name, source)))
        writes.append(Write(pool.name, region(to), Moved(kind, packed)))
    return writes


def plan(dtype: DType, shape: str) -> Plan:
    """`dtype` is the model's, and so the convolution state's. Paging reads the shape."""
    paging = Paging.parse(shape)
    batches = [
        Tensor(name=kind, dtype=own, shape=(paging.layers, paging.rows, *slot), direction="in")
        for kind, own, slot in zip(_KINDS, (FP32, dtype), SLOT_SHAPES[paging.model], strict=True)
    ]
    outputs = [replace(batch, name=f"{batch.name}_out", direction="out") for batch in batches]
    pools = [
        replace(
            batch,
            name=f"{batch.name}_pool",
            shape=(paging.layers, paging.slot_count, *batch.shape[2:]),
            direction="in-out",
        )
        for batch in batches
    ]

    def pointers(addresses: Mapping[str, int]) -> Array:
        """In halves, since TensorRT 8.5 has no int64."""
        layers = np.arange(paging.layers, dtype=np.int64)
        starts = [addresses[p.name] + layers * (p.nbytes // paging.layers) for p in pools]
        return np.stack(starts).view(np.int32)

    inputs = (
        *batches,
        _table("layer_pointers", (len(pools), paging.layers, 2), pointers),
        _table("limits", (2,), lambda _: (paging.most_sequences, paging.most_beams)),
        _table("storing", (len(paging.storing),), lambda _: paging.storing),
        _table("loading", (len(paging.loading),), lambda _: paging.loading),
    )
    writes = [
        w for kind, pool in zip(_KINDS, pools, strict=True) for w in _moves(kind, pool, paging)
    ]
    return PagedPlan(
        tensors=(*inputs, *outputs, *pools),
        steps=(Step(inputs=tuple(t.name for t in inputs), outputs=tuple(t.name for t in outputs)),),
        writes=() if paging.invalid else tuple(writes),
        bytes_read=2 * sum(batch.nbytes for batch in batches),
        cpu_max_tensor_bytes=96 << 20,
        invalid=paging.invalid,
        paging=paging,
    )


def _fates(paging: Paging, cell_of: Callable[[int, int], int]) -> Counter[str]:
    """Follows one kind of state, a slot at a time, through copies that find slots by `cell_of`."""
    rows = list(zip(paging.slots(paging.storing), paging.slots(paging.loading), strict=True))
    moves = [
        (layer, row, *slots) for layer in range(paging.layers) for row, slots in enumerate(rows)
    ]
    due = {layer * paging.slot_count + to: (layer, row) for layer, row, to, _ in moves}
    held: dict[int, tuple[int, int]] = {}
    fates: Counter[str] = Counter()
    for layer, row, to, source in moves:
        held[cell_of(layer, to)] = layer, row
        read = cell_of(layer, source)
        is_right = read == layer * paging.slot_count + source and read not in held
        fates["right" if is_right else "wrong"] += 1
        fates["read poison"] += read in due and read not in held
    for cell, own in due.items():
        fates["unwritten" if cell not in held else "right" if held[cell] == own else "wrong"] += 1
    fates["modified"] = len(held.keys() - due.keys())
    return fates


def predict(variant: str, plan: Plan) -> Prediction:
    assert isinstance(plan, PagedPlan)
    paging, batches = plan.paging, [plan.tensor(kind) for kind in _KINDS]
    state, conv = batches
    if variant == "unchecked_slot" and max(paging.storing) >= paging.most_sequences:
        # One slot past each layer is the next layer's first, or the guard band.
        return Prediction(
            kinds=frozenset({"input-modified", "out-of-bounds"}),
            bytes_correct=0,
            overrun_bytes=state.nbytes // paging.layers * paging.slots_per_sequence,
        )
    if plan.invalid:
        return Prediction(bytes_correct=0)
    if variant == "state_in_model_dtype" and conv.dtype != state.dtype:
        right = 2 * (state.elements * conv.dtype.itemsize + conv.nbytes)
        return Prediction(kinds=frozenset({"unwritten"}), bytes_correct=right)

    stride = paging.rows if variant == "layer_stride" else paging.slot_count
    early = variant == "beam_offset" and paging.beams > 1
    fates = _fates(paging, lambda layer, slot: layer * stride + slot - early)
    shown: dict[Kind, int] = {
        "unwritten": fates["unwritten"],
        "wrong-values": fates["wrong"],
        "nondeterministic": fates["read poison"],
        "input-modified": fates["modified"],
    }
    cells = paging.layers * paging.rows
    return Prediction(
        kinds=frozenset(kind for kind, does_show in shown.items() if does_show),
        bytes_correct=fates["right"] * (state.nbytes + conv.nbytes) // cells,
        lucky_bytes=sum(
            copies.lucky_bytes(fates["wrong"] * t.elements // cells, t) for t in batches
        ),
    )


def _by_index(host: TorchHost) -> Enqueue:
    assert isinstance(host.plan, PagedPlan)
    paging, tensors = host.plan.paging, host.tensors
    storing, loading = (
        host.torch.tensor(paging.slots(sequences), device=tensors["state"].device)
        for sequences in (paging.storing, paging.loading)
    )

    def work() -> None:
        for kind in _KINDS:
            pool = tensors[f"{kind}_pool"]
            pool.index_copy_(1, storing, tensors[kind])
            host.torch.index_select(pool, 1, loading, out=tensors[f"{kind}_out"])

    return work


def _offers(case: Case) -> bool:
    is_bad = "-bad" in case.shape
    if case.role == "baseline":
        return case.host == ("torch" if case.variant == "torch" else "direct") and not is_bad
    if case.host == "torch":
        return False
    if case.variant == "unchecked_slot":
        return case.shape in (_BAD_SLOT, _BEAMS)
    if case.role == "faulty":
        is_whole = (case.host, case.dtype, case.shape) == ("direct", "fp16", _ONE)
        return is_whole or (case.shape in _SMALL and not is_bad)
    return case.host == "direct" or case.shape in (*_SMALL, _ONE)


FAMILY = Family(
    name="paged_state",
    variants={
        "memcpy": "baseline",
        "torch": "baseline",
        "corrected": "corrected",
        "tuned": "tuned",
        "state_in_model_dtype": "faulty",
        "beam_offset": "faulty",
        "layer_stride": "faulty",
        "unchecked_slot": "faulty",
    },
    grid=(
        *((FP16, shape) for shape in _EVERY_DTYPE + _FP16_ONLY),
        *((dtype, shape) for dtype in (BF16, FP32) for shape in _EVERY_DTYPE),
    ),
    plan=plan,
    predict=predict,
    hosts=("direct", "torch", "plugin", "engine.pinned"),
    offers=_offers,
    in_python=lambda case: partial(TorchHost, _by_index) if case.variant == "torch" else None,
    background=(
        "A recurrent model keeps each sequence's state in a slot of each layer. One batch's state "
        "is stored and the next one's loaded, and every other slot must stay as it was."
    ),
    fix=(
        "Check each sequence and beam count first, take each layer's own pointer, skip the "
        "context's slot, and size each state by its own type."
    ),
)
