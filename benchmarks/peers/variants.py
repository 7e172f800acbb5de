"""`tuned` beside `corrected` and `memcpy`, and every figure beside itself in other runs."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from common import MIB, Figure, at_most, direct_cases, outcomes_of
from plugbench.core.case import Case
from plugbench.core.result import Outcome
from plugbench.device.discovery import DeviceInfo
from plugbench.storage import differences
from plugbench.suite import catalog

RUNS = 5

# The rival, the figure, the sizes of the hidden states, and the least speed-up.
_SPEED_UPS = (
    ("corrected", "cold", "up to 1 MiB", range(1, MIB + 1), 1.6),
    ("corrected", "graph", "up to 1 MiB", range(1, MIB + 1), 2.7),
    ("memcpy", "graph", "from 512 MiB", range(512 * MIB, 1 << 60), 1.2),
)


def _run(info: DeviceInfo) -> dict[Case, Outcome]:
    return outcomes_of(direct_cases(), info)


def measure(info: DeviceInfo) -> Iterator[Figure]:
    runs = [_run(info) for _ in range(RUNS)]
    yield from _speed_ups(runs[0])
    for figure in differences.FIGURES:
        yield _agreement(runs, figure)
        yield _false_regressions(runs, figure)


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


def _agreement(runs: Sequence[Mapping[Case, Outcome]], figure: str) -> Figure:
    """Of every pair of runs, since one pair may be lucky."""
    medians = [{c.id: s for c, o in run.items() if (s := o.seconds(figure))} for run in runs]
    shares, misses, is_for_history = [], [], figure == "kernels"
    for first, second in itertools.combinations(medians, 2):
        pairs = [(first[key], second[key], key) for key in first if key in second]
        missed = [(a, b, key) for a, b, key in pairs if abs(a - b) > max(0.02 * a, 0.1e-6)]
        shares.append(100 * (1 - len(missed) / len(pairs)))
        misses += missed
    by_pair = ", ".join(f"{share:.1f}" for share in sorted(shares))
    detail = f"of {len(medians[0])} cases; by pair: {by_pair}%"
    if misses:
        a, b, key = max(misses, key=lambda miss: abs(miss[0] - miss[1]))
        detail += (
            f"; all above {max(miss[0] for miss in misses) * 1e6:.1f} µs agree; "
            f"the widest miss is {key}, {a * 1e6:.2f} and {b * 1e6:.2f} µs"
        )
        by_variant = Counter(key.split("/")[1] for *_, key in misses)
        detail += f"; the misses by variant are {dict(by_variant.most_common())}"
    return Figure(
        name=f"{figure} medians that agree, in the worst pair of {len(runs)} runs",
        value=min(shares),
        unit="%",
        detail=detail,
        target="97% within 2% or 0.1 µs" if is_for_history else None,
        met=min(shares) >= 97 if is_for_history else None,
    )


def _false_regressions(runs: Sequence[Mapping[Case, Outcome]], figure: str) -> Figure:
    noise, each = (
        differences.noise_of(figure, on_gpu=True),
        [{c: differences.spreads(o) for c, o in run.items()} for run in runs],
    )
    pairs = [
        (one[case][figure], other[case][figure])
        for one, other in itertools.permutations(each, 2)
        for case in one
        if figure in one[case] and figure in other.get(case, ())
    ]
    needed = max(a.median - b.median * (1 + noise.share) for a, b in pairs)
    detail = (
        f"of {len(pairs)}, with an allowance of {noise.share:.0%} + {noise.seconds * 1e6:g} µs; "
        f"beside that share, {needed * 1e6:.3f} µs would have done"
    )
    flagged = sum(differences.is_slower(a, b, noise) for a, b in pairs)
    return at_most(0, f"{figure} times that history would call regressions", flagged, "", detail)
