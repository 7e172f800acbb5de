"""`tuned` beside `corrected` and `memcpy`, and every figure beside itself in a second run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from common import Figure
from plugbench.case import Case
from plugbench.device.discovery import DeviceInfo
from plugbench.errors import HarnessError
from plugbench.families import catalog
from plugbench.result import Outcome
from plugbench.runner import Runner

MIB = 1 << 20

# The rival, the figure, the sizes of the hidden states, and the least speed-up.
_SPEED_UPS = (
    ("corrected", "cold", "up to 1 MiB", range(1, MIB + 1), 1.6),
    ("corrected", "graph", "up to 1 MiB", range(1, MIB + 1), 2.7),
    ("memcpy", "cold", "from 16 MiB", range(16 * MIB, 1 << 60), 1 / 1.02),
    ("memcpy", "graph", "from 512 MiB", range(512 * MIB, 1 << 60), 1.2),
)


def _run(runner: Runner) -> dict[Case, Outcome]:
    outcomes = {case: runner.run(case).outcome for case in catalog.all_cases()}
    if surprises := [case.id for case, outcome in outcomes.items() if not outcome.as_predicted]:
        raise HarnessError(f"Not as predicted: {', '.join(surprises)}.")
    return outcomes


def measure(info: DeviceInfo) -> Iterator[Figure]:
    with Runner(info) as runner:
        first, again = _run(runner), _run(runner)
    with Runner(info) as runner:
        second = _run(runner)
    yield from _speed_ups(first)
    yield from _agreement(first, second, "two runs")
    # A runner times each memcpy once, so those would agree with themselves.
    repeated = {case: outcome for case, outcome in first.items() if case.role != "baseline"}
    yield from _agreement(repeated, again, "two passes of one worker")


def _speed_ups(outcomes: Mapping[Case, Outcome]) -> Iterator[Figure]:
    tuned = [c for c in outcomes if (c.family, c.variant) == ("update_inputs", "tuned")]
    for rival, figure, sizes_name, sizes, least in _SPEED_UPS:
        ratios = {}
        for case in tuned:
            other = replace(
                case, variant=rival, role="baseline" if rival == "memcpy" else "corrected"
            )
            ours, theirs = outcomes[case].seconds(figure), outcomes[other].seconds(figure)
            if ours and theirs and catalog.plan(case).tensor("hidden").nbytes in sizes:
                ratios[f"{case.dtype}/{case.shape}"] = theirs / ours
        worst = min(ratios, key=ratios.__getitem__)
        yield Figure(
            name=f"least speed-up of tuned over {rival}, {figure}, {sizes_name}",
            value=ratios[worst],
            unit="×",
            detail=f"at {worst}; the most is {max(ratios.values()):.3f}, of {len(ratios)} cases",
            target=f"{least:.3g} or more",
            met=ratios[worst] >= least,
        )


def _agreement(
    first: Mapping[Case, Outcome], second: Mapping[Case, Outcome], when: str
) -> Iterator[Figure]:
    for figure in ("cold", "graph"):
        pairs = {
            case.id: (a, b)
            for case in first
            if (a := first[case].seconds(figure)) and (b := second[case].seconds(figure))
        }
        excess = {key: abs(a - b) / max(0.02 * a, 0.1e-6) for key, (a, b) in pairs.items()}
        agreeing = sum(share <= 1 for share in excess.values())
        worst = max(excess, key=excess.__getitem__)
        a, b = pairs[worst]
        missed = [pairs[key][0] for key in pairs if excess[key] > 1]
        longest = f"; none over {max(missed) * 1e6:.0f} µs disagrees" if missed else ""
        yield Figure(
            name=f"{figure} medians that agree in {when}",
            value=100 * agreeing / len(pairs),
            unit="%",
            detail=(
                f"{agreeing} of {len(pairs)}{longest}; "
                f"furthest apart is {worst}, {a * 1e6:.2f} and {b * 1e6:.2f} µs"
            ),
            target="all within 2% or 0.1 µs",
            met=agreeing == len(pairs),
        )
