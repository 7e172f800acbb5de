"""Tokens routed to experts and back, through a workspace that CUDA graphs have captured.

After a review of TensorRT-LLM's mixture-of-experts op. The variants are in
plugin_src/graph_workspace.
"""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from plugbench.core.case import Case
from plugbench.core.dtypes import BF16, FP16, FP32, INT32, DType
from plugbench.core.job import Prediction, no_finding
from plugbench.core.plan import Array, Computed, Layout, Moved, Plan, Region, Step, Tensor, Write
from plugbench.suite.base import Family

HIDDEN, EXPERTS, EXPERTS_A_TOKEN = 4096, 8, 2

_GRAPHS = "graphs-"
_ODD, _USUAL = "37x4096", "1024x4096"
_EVERY_DTYPE = ("1x4096", _ODD, _USUAL, "8192x4096", "graphs-256-37-1-then-512")
_FP16_ONLY = ("2048x4096", "graphs-256-37-1", "graphs-256-then-512")


def rows_of(experts: Array) -> Array:
    """Where each of a token's copies lies once they are sorted by expert, and then by token.

    >>> rows_of(np.array([[2, 0], [0, 1]])).tolist()
    [[3, 0], [1, 2]]
    """
    return np.argsort(np.argsort(experts, axis=None, kind="stable")).reshape(experts.shape)


def _routing(dtype: DType, count: int, hidden: int, suffix: str = "") -> Plan:
    def choose(rng: np.random.Generator) -> Array:
        return np.argsort(rng.random((count, EXPERTS)))[:, :EXPERTS_A_TOKEN]

    def expected_rows(inputs: Mapping[str, Array]) -> Array:
        return rows_of(inputs[experts.name])

    each, row = (count, EXPERTS_A_TOKEN), hidden * dtype.itemsize
    tokens = Tensor(name=f"tokens{suffix}", dtype=dtype, shape=(count, hidden), direction="in")
    experts = Tensor(
        name=f"experts{suffix}", dtype=INT32, shape=each, direction="in", values=choose
    )
    back = Tensor(name=f"returned{suffix}", dtype=dtype, shape=(*each, hidden), direction="out")
    rows = Tensor(name=f"rows{suffix}", dtype=INT32, shape=each, direction="out")
    returned = Region(row, each, Layout(0, (EXPERTS_A_TOKEN * row, row)))
    return Plan(
        tensors=(tokens, experts, back, rows),
        steps=(Step(inputs=(tokens.name, experts.name), outputs=(back.name, rows.name)),),
        writes=(
            Write(back.name, returned, Moved(tokens.name, Layout(0, (row, 0)))),
            Write(rows.name, Region(rows.nbytes), Computed(expected_rows)),
        ),
        bytes_read=tokens.nbytes + experts.nbytes,
    )


def plan(dtype: DType, shape: str) -> Plan:
    """`TxH` routes T tokens once. `graphs-A-B-then-C` captures A and B, launches C, and replays."""
    if shape.startswith(_GRAPHS):
        sizes = shape.removeprefix(_GRAPHS).partition("-then-")[::2]
        captured, launched = (
            [_routing(dtype, int(n), HIDDEN, f"_{n}") for n in part.split("-") if n]
            for part in sizes
        )
    else:
        count, hidden = map(int, shape.split("x"))
        captured, launched = [], [_routing(dtype, count, hidden)]
    sorted_bytes = sum(one.tensors[2].nbytes for one in captured + launched)
    return Plan(
        tensors=tuple(tensor for one in captured + launched for tensor in one.tensors),
        steps=(
            *(replace(one.steps[0], action="capture") for one in captured),
            *(one.steps[0] for one in launched),
            *(replace(one.steps[0], action="replay") for one in captured),
        ),
        writes=tuple(write for one in captured + launched for write in one.writes),
        bytes_read=sum(one.bytes_read for one in captured + launched),
        scratch_traffic_bytes=2 * sorted_bytes,
        loan_bytes=8 * sorted_bytes,
        cpu_max_tensor_bytes=32 << 20,
    )


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % 256


def predict(variant: str, plan: Plan) -> Prediction:
    calls = [step for step in plan.steps if step.action != "replay"]
    counts = [plan.tensor(step.inputs[0]).shape[0] for step in calls]
    captures = sum(step.action == "capture" for step in calls)
    right = no_finding(plan)

    grows = any(b > a for a, b in itertools.pairwise(itertools.accumulate(counts, max)))
    if (variant == "grow_only" and grows) or (variant == "replaced_on_capture" and captures > 1):
        # Memory that nobody has taken over still gives the right answer.
        return replace(right, kinds=frozenset({"stale-capture"}), shows_on_cpu=True)
    short = max(_aligned(4 * EXPERTS_A_TOKEN * n) - _aligned(4 * n) for n in counts)
    if variant == "undersized" and short:
        return replace(right, kinds=frozenset({"out-of-bounds"}), loan_overrun_bytes=short)
    if variant == "misaligned" and any(4 * EXPERTS_A_TOKEN * n % 16 for n in counts):
        return Prediction(kinds=frozenset({"crash"}), bytes_correct=0)
    if variant == "wrong_device":
        return replace(right, kinds=frozenset({"wrong-device"}), shows_on_cpu=True)
    return right


def _offers(case: Case) -> bool:
    has_graphs = case.shape.startswith(_GRAPHS)
    if case.host == "direct.peer":
        return case.variant in ("corrected", "tuned", "wrong_device") and case.shape == _USUAL
    if case.variant in ("undersized", "misaligned"):
        # An engine pads a workspace by an amount of its own.
        return case.host != "engine.pinned" and case.shape in (_ODD, _USUAL)
    if case.host != "direct":  # where the workspace is TensorRT's
        return case.variant in ("corrected", "tuned") and case.shape in (_ODD, _USUAL, "8192x4096")
    return case.role != "faulty" or (has_graphs and case.variant != "wrong_device")


FAMILY = Family(
    name="graph_workspace",
    variants={
        "memcpy": "baseline",
        "per_call": "baseline",
        "corrected": "corrected",
        "tuned": "tuned",
        "grow_only": "faulty",
        "replaced_on_capture": "faulty",
        "undersized": "faulty",
        "misaligned": "faulty",
        "wrong_device": "faulty",
    },
    grid=(
        *((FP16, shape) for shape in _EVERY_DTYPE + _FP16_ONLY),
        *((dtype, shape) for dtype in (BF16, FP32) for shape in _EVERY_DTYPE),
    ),
    plan=plan,
    predict=predict,
    hosts=("direct", "plugin", "engine.pinned", "direct.peer"),
    offers=_offers,
    background=(
        "A CUDA graph keeps the address of the workspace that it was captured with. If that is "
        "replaced, each replay writes to freed memory, and its own output is still right."
    ),
    fix="Give each graph its own workspace, on the inputs' device, and free it with the graph.",
)
