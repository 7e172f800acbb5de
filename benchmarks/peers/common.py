"""What the side-by-side comparisons share."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from plugbench.core.case import Case
from plugbench.core.errors import HarnessError
from plugbench.core.job import Settings
from plugbench.core.result import Outcome
from plugbench.device.base import Gpu
from plugbench.device.discovery import DeviceInfo
from plugbench.execute import pipeline
from plugbench.hosts.base import Host
from plugbench.suite import catalog
from plugbench.suite.families import Families
from plugbench.verify.buffers import Buffers
from plugbench.verify.verifier import Verifier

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
def verified(case: Case, gpu: Gpu) -> Iterator[tuple[Buffers, Host]]:
    """The case's buffers and variant, once they are known to be right."""
    with pipeline.prepared(catalog.job(case, Settings(), on_gpu=True), gpu, Settings()) as op:
        verifier = Verifier(op.buffers, op.host)
        verifier.verify(skip=["repeats"])
        if verifier.findings:
            raise HarnessError(f"{case.id} is faulty: {verifier.findings[0].message}")
        yield op.buffers, op.host


def outcomes_of(cases: Sequence[Case], info: DeviceInfo) -> dict[Case, Outcome]:
    """Through a worker, as `plugbench run` measures them. All must be as predicted."""
    outcomes = {one.case: one.outcome for one in Families().run(cases, info, Settings())}
    if surprises := {case.id: one for case, one in outcomes.items() if not one.as_predicted}:
        first = next(iter(surprises.values()))
        told = " ".join([str(first.reason), *(finding.message for finding in first.findings)])
        raise HarnessError(f"{told} Not as predicted: {', '.join(surprises)}.")
    return outcomes


def run_here(case: Case, gpu: Gpu) -> Outcome:
    """Quickly, and in this process, whose memory can then be measured."""
    settings = Settings(quick=True)
    return pipeline.run(catalog.job(case, settings, on_gpu=True), None, gpu, settings)
