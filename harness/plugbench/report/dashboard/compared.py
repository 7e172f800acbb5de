"""A comparison as its page shows it, with one time for each case and two names that differ."""

from dataclasses import replace

from plugbench.comparing.results import CheckedPair, ComparedCase, ComparisonData
from plugbench.core.result import Metric, Outcome
from plugbench.storage import paths


def for_page(report: ComparisonData) -> ComparisonData:
    old, new = paths.told_apart(report.old, report.new)
    return replace(report, old=old, new=new, checks=list(map(_in_turns, report.checks)))


def _in_turns(pair: CheckedPair) -> CheckedPair:
    """Each op's check timed it alone. The times behind the ratios take the place of those."""
    if pair.old is None or pair.new is None:
        return pair
    olds, news, cases = list(pair.old.cases), list(pair.new.cases), list(pair.cases)
    for position, case in enumerate(cases):
        if case.times and case.rival and case.rival in olds and case.result in news:
            old = replace(case.rival, outcome=_retimed(case.rival.outcome, case, is_old=True))
            new = replace(case.result, outcome=_retimed(case.result.outcome, case, is_old=False))
            olds[olds.index(case.rival)], news[news.index(case.result)] = old, new
            cases[position] = replace(case, rival=old, result=new)
    return replace(
        pair, old=replace(pair.old, cases=olds), new=replace(pair.new, cases=news), cases=cases
    )


def _retimed(outcome: Outcome, compared: ComparedCase, *, is_old: bool) -> Outcome:
    timings, metrics, roofline = dict(outcome.timings), dict(outcome.metrics), outcome.roofline
    for name, time in compared.times.items():
        seconds = time.old_seconds if is_old else time.new_seconds
        if seconds and name in timings:
            timings[name] = replace(
                timings[name],
                median=seconds,
                gated=bool(time.gated),
                throttled_mhz=time.throttled_mhz,
            )
    if compared.host_seconds:
        metrics["host_time"] = Metric(compared.host_seconds[0 if is_old else -1], "s")
    gain = outcome.timings["cold"].median / timings["cold"].median
    if speed := metrics.get("throughput"):
        metrics["throughput"] = replace(speed, value=speed.value * gain)
    if roofline:
        share, rate = (one and one * gain for one in (roofline.share, roofline.flop_per_s))
        roofline = replace(roofline, share=share, flop_per_s=rate)
    return replace(outcome, timings=timings, metrics=metrics, roofline=roofline)
