"""The targets of strided_qkv, paged_state, graph_workspace and context_memory, from one run."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from common import MIB, Figure, at_least, at_most, outcomes_of
from plugbench.core.case import Case
from plugbench.core.errors import UsageError
from plugbench.core.result import NVML_SLACK_BYTES, Outcome
from plugbench.device.discovery import DeviceInfo
from plugbench.suite import catalog

Outcomes = Mapping[str, Outcome]

_CASES = (
    r"^(strided_qkv|paged_state|graph_workspace)/tuned/direct/",
    r"^strided_qkv/torch/torch/fp16/(25616x0|0x25616)",
    r"^paged_state/(torch/torch/|corrected/direct/fp16/mamba-64x64)",
    r"^context_memory/(corrected|max_profile)/direct/.*/prompts-37",
)


def _run(info: DeviceInfo, pattern: str) -> Outcomes:
    cases = [case for case in catalog.select(catalog.all_cases(), pattern) if _has_time(case)]
    outcomes = {case.id: outcome for case, outcome in outcomes_of(cases, info).items()}
    timed = {name: outcome for name, outcome in outcomes.items() if outcome.timings}
    if not timed:
        raise UsageError(f"Nothing was timed. {next(iter(outcomes.values())).reason}")
    return timed


def _has_time(case: Case) -> bool:
    return not catalog.plan(case).invalid


def _cold(outcome: Outcome) -> float:
    return outcome.timings["cold"].median


def _ratios(
    outcomes: Outcomes,
    pattern: str,
    rival: str,
    of: Callable[[Outcome], float] = _cold,
    least_bytes: int = 0,
) -> dict[str, float]:
    """Of each case that matches, over the same of `rival`, which is a variant and a host."""
    ratios = {}
    for name, outcome in outcomes.items():
        family, _, _, setting = name.split("/", 3)
        if re.search(pattern, name) and outcome.bytes_expected >= least_bytes:
            if (other := f"{family}/{rival}/{setting}") not in outcomes:
                raise UsageError(f"{other} was not timed; `plugbench run` on it says why.")
            ratios[setting] = of(outcome) / of(outcomes[other])
    return ratios


def _worst(limit: float, name: str, ratios: Mapping[str, float]) -> Figure:
    at = max(ratios, key=ratios.__getitem__)
    detail = f"at {at}; the least is {min(ratios.values()):.3f}, of {len(ratios)} cases"
    return at_most(limit, name, ratios[at], "×", detail)


def _speed_up(limit: float, name: str, ratios: Mapping[str, float]) -> Figure:
    at = max(ratios, key=ratios.__getitem__)
    detail = f"at {at}; the most is {1 / min(ratios.values()):.2f}, of {len(ratios)} cases"
    return at_least(limit, name, 1 / ratios[at], "×", detail)


def measure(info: DeviceInfo) -> Iterator[Figure]:
    run = _run(info, "|".join(_CASES))
    q, kv = (f"^strided_qkv/tuned/.*/{shape}$" for shape in ("25616x0", "0x25616"))
    yield _speed_up(1.75, "strided_qkv: speed-up over torch, Q", _ratios(run, q, "torch/torch"))
    on_kv = _speed_up(
        0, "strided_qkv: speed-up over torch, K and V", _ratios(run, kv, "torch/torch")
    )
    yield replace(on_kv, target=None, met=None)

    paged = _ratios(run, "^paged_state/tuned/", "torch/torch", least_bytes=16 * MIB)
    yield _speed_up(1.2, "paged_state: speed-up over torch, from 16 MiB", paged)
    at_64 = _ratios(run, "^paged_state/tuned/.*/mamba-64x64", "corrected/direct")
    yield _speed_up(5, "paged_state: speed-up over corrected, batch 64", at_64)

    replayed = [o for name, o in run.items() if re.search("^graph_workspace/tuned/.*/graphs", name)]
    count = sum(outcome.metrics["allocations_warm"].value for outcome in replayed)
    yield at_most(
        0, "graph_workspace: allocations in tuned's replays", count, "", f"{len(replayed)} cases"
    )

    yield from _context_memory(run, "direct")


def engines(info: DeviceInfo) -> Iterator[Figure]:
    run = _run(info, "^context_memory/(corrected|max_profile)/engine.pinned/.*/prompts-37")
    yield from _context_memory(run, "engine.pinned")


def _context_memory(run: Outcomes, host: str) -> Iterator[Figure]:
    def metric(name: str) -> Callable[[Outcome], float]:
        return lambda outcome: outcome.metrics[name].value

    for limit, name, of in (
        (0.1, "peak bytes", metric("memory_peak")),
        (0.1, "bytes by NVML", metric("memory_nvml")),
        (1.03, "time", _cold),
    ):
        ratios = _ratios(run, "^context_memory/corrected/", f"max_profile/{host}", of)
        yield _worst(limit, f"context_memory on {host}: corrected over max_profile, {name}", ratios)
    gaps = [
        abs(metric("memory_nvml")(outcome) - metric("memory_reserved")(outcome)) / MIB
        for outcome in run.values()
        if "memory_nvml" in outcome.metrics
    ]
    name = "widest gap between NVML and the allocators' own account"
    yield at_most(NVML_SLACK_BYTES / MIB, name, max(gaps), "MiB", f"{len(gaps)} cases")
