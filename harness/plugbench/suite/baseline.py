"""The `memcpy` variant of every family: one flat copy with the family's traffic."""

from dataclasses import replace
from functools import partial

from plugbench.core.case import Case
from plugbench.core.dtypes import INT8
from plugbench.core.job import Job
from plugbench.core.ops import Variant
from plugbench.core.plan import Moved, Plan, Region, Step, Tensor, Terms, Write
from plugbench.core.result import Outcome
from plugbench.properties import graph

VARIANT = "memcpy"
OP = Variant("baseline/memcpy")

# CUDA's copy is slower at odd lengths, which would flatter whatever stands beside it.
_GRAIN_BYTES = 4096


def plan_of(traffic_bytes: int, _: Terms | None = None) -> Plan:
    size = traffic_bytes // 2
    if size > _GRAIN_BYTES:
        size -= size % _GRAIN_BYTES
    return Plan(
        tensors=(
            Tensor(name="source", dtype=INT8, shape=(size,), direction="in"),
            Tensor(name="copy", dtype=INT8, shape=(size,), direction="out"),
        ),
        steps=(Step(inputs=("source",), outputs=("copy",)),),
        writes=(Write("copy", Region(size), Moved("source")),),
        bytes_read=size,
    )


def job_of(traffic_bytes: int) -> Job:
    """For a user's op, which has no family."""
    shape = str(traffic_bytes // 2)
    case = Case(
        family="baseline",
        variant=VARIANT,
        host="direct",
        dtype="int8",
        shape=shape,
        role="baseline",
    )
    job = Job(case=case, op=OP, plan=partial(plan_of, traffic_bytes), probes={"graph": graph.probe})
    return job.without("fences", "repeats")


def beside(outcome: Outcome, memcpy: Outcome) -> Outcome:
    """The outcome with that copy's throughput among its figures."""
    if speed := memcpy.metrics.get("throughput"):
        return replace(outcome, metrics={**outcome.metrics, "memcpy_throughput": speed})
    return outcome


def plan_like(original: Plan) -> Plan:
    plan = plan_of(original.traffic_bytes)
    # On cpu it runs wherever the cases beside it do.
    limit = original.cpu_max_tensor_bytes
    size = plan.bytes_read if limit and original.largest_bytes <= limit else 0
    return replace(plan, cpu_max_tensor_bytes=limit and max(limit, size))
