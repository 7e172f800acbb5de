"""Copies that involve two devices. The variants are in plugin_src/gpu_pair."""

from dataclasses import replace

from plugbench.core.case import Case
from plugbench.core.dtypes import FP16, DType
from plugbench.core.job import Prediction, no_finding
from plugbench.core.plan import Moved, Plan, Region, Step, Tensor, Write
from plugbench.suite import baseline
from plugbench.suite.base import Family

_TOKENS = (1, 256, 8192, 65536)
_ACROSS = ("no_peer_access", "peer_access")


def plan(dtype: DType, shape: str) -> Plan:
    """At `each-TxH`, each device copies a tensor. At `across-TxH`, one goes between them."""
    way, _, dims = shape.partition("-")
    first = Tensor(
        name="first", dtype=dtype, shape=tuple(map(int, dims.split("x"))), direction="in"
    )
    first_out = replace(first, name="first_out", direction="out")
    second = replace(first, name="second", on_peer=True)
    second_out = replace(first_out, name="second_out", on_peer=True)
    moves = [(first, first_out), (second, second_out)] if way == "each" else [(first, second_out)]
    inputs, outputs = zip(*moves, strict=True)
    return Plan(
        tensors=inputs + outputs,
        steps=(Step(inputs=tuple(t.name for t in inputs), outputs=tuple(t.name for t in outputs)),),
        writes=tuple(Write(to.name, Region(to.nbytes), Moved(source.name)) for source, to in moves),
        bytes_read=sum(tensor.nbytes for tensor in inputs),
    )


def predict(variant: str, plan: Plan) -> Prediction:
    on_first = plan.bytes_written("first_out")
    if variant == "first_only":
        return Prediction(kinds=frozenset({"unwritten"}), bytes_correct=on_first)
    if variant == "unordered":
        # The second copy runs ahead of a late producer, and is then overwritten.
        return Prediction(kinds=frozenset({"stream-order"}), bytes_correct=on_first)
    return no_finding(plan)


def _offers(case: Case) -> bool:
    if case.variant == baseline.VARIANT:
        return True
    return (case.variant in _ACROSS) == case.shape.startswith("across")


FAMILY = Family(
    name="gpu_pair",
    variants={
        "memcpy": "baseline",
        "in_turn": "corrected",
        "at_once": "tuned",
        "no_peer_access": "corrected",
        "peer_access": "tuned",
        "first_only": "faulty",
        "unordered": "faulty",
    },
    grid=tuple((FP16, f"{way}-{n}x4096") for way in ("each", "across") for n in _TOKENS),
    plan=plan,
    predict=predict,
    offers=_offers,
    needs_peer=True,
    background=(
        "Copies that involve two devices: one on each at the same time, and one from the first to "
        "the second, with and without peer access."
    ),
    fix="Give the second GPU a stream that starts from the caller's and rejoins it.",
)
