"""What the side-by-side comparisons share."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from plugbench.case import Case
from plugbench.device.base import Gpu
from plugbench.device.discovery import DeviceInfo
from plugbench.device.memory import Memory
from plugbench.errors import HarnessError
from plugbench.families import catalog
from plugbench.hosts.base import Instance
from plugbench.hosts.direct import DirectInstance
from plugbench.verify.bench import Bench
from plugbench.verify.checks import Verifier

DIRECT = "update_inputs/.*/direct/"
MIB = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Figure:
    name: str
    value: float
    unit: str
    detail: str = ""
    target: str | None = None
    met: bool | None = None


def at_most(limit: float, name: str, value: float, unit: str, detail: str = "") -> Figure:
    target = f"{limit:g} or less"
    return Figure(
        name=name, value=value, unit=unit, detail=detail, target=target, met=value <= limit
    )


def at_least(limit: float, name: str, value: float, unit: str, detail: str = "") -> Figure:
    target = f"{limit:g} or more"
    return Figure(
        name=name, value=value, unit=unit, detail=detail, target=target, met=value >= limit
    )


def open_gpu(info: DeviceInfo) -> Gpu:
    gpu = info.open()
    assert isinstance(gpu, Gpu)
    return gpu


def direct_cases() -> list[Case]:
    return catalog.select(catalog.all_cases(), DIRECT)


def fp16_case(variant: str, shape: str) -> Case:
    wanted = f"update_inputs/{variant}/direct/fp16/{shape}"
    return next(case for case in catalog.all_cases() if case.id == wanted)


@contextlib.contextmanager
def verified(case: Case, gpu: Gpu) -> Iterator[tuple[Bench, Instance]]:
    """The case's buffers and variant, once they are known to be right."""
    plan = catalog.plan(case)
    with (
        contextlib.closing(Memory(gpu)) as memory,
        contextlib.closing(DirectInstance(catalog.native_name(case), plan, gpu, memory)) as variant,
    ):
        bench = Bench(plan, gpu, memory, seed=0)
        verifier = Verifier(bench, variant)
        verifier.verify()
        if verifier.findings:
            raise HarnessError(f"{case.id} is faulty: {verifier.findings[0].message}")
        yield bench, variant
