"""The `memcpy` variant of every family: one flat copy with the family's traffic."""

from dataclasses import replace

from plugbench.dtypes import INT8
from plugbench.plan import Moved, Plan, Region, Step, Tensor, Write

VARIANT = "memcpy"
NATIVE_NAME = "baseline/memcpy"

# CUDA's copy is slower at odd lengths, which would flatter whatever stands beside it.
_GRAIN_BYTES = 4096


def plan_of(traffic_bytes: int) -> Plan:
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


def plan_like(original: Plan) -> Plan:
    plan = plan_of(original.traffic_bytes)
    # On cpu it runs wherever the cases beside it do.
    limit, largest = original.cpu_max_tensor_bytes, max(t.nbytes for t in original.tensors)
    size = plan.bytes_read if limit and largest <= limit else 0
    return replace(plan, cpu_max_tensor_bytes=limit and max(limit, size))
