"""How far timed cases are from the card's limits, as people read it."""

from collections.abc import Iterable, Iterator, Mapping

from plugbench.core.result import Result
from plugbench.core.units import format_count, format_seconds, three_digits
from plugbench.report.document import Block, Bullets, Heading, filled_table

_ORIGINS = {
    "stated": "The arithmetic is that of `--flops`.",
    "counted": "The arithmetic is PyTorch's count of the reference's products, convolutions and "
    "attention, with no mask. `--flops` states another.",
    None: "Where no FLOP/s are shown, only bytes are counted. `--flops` states the arithmetic.",
}


def write_up(
    results: Mapping[str, Result], title: str = "Distance from the limit"
) -> Iterator[Block]:
    """Of those that have a roofline or a reference's time, each under its name."""
    shown = {name: one for name, one in results.items() if one.outcome.roofline or _reference(one)}
    if not shown:
        return
    yield Heading(title)
    yield filled_table([_row(name, result) for name, result in shown.items()])
    yield sources(shown.values())


def sources(results: Iterable[Result]) -> Bullets:
    """Where the arithmetic and the peaks come from."""
    return Bullets(list(dict.fromkeys(text for one in results for text in _sources(one))))


def _reference(result: Result) -> str:
    gated, ungated = map(result.outcome.metric, ("reference_time", "reference_time_ungated"))
    return format_seconds(gated) if gated else f"{format_seconds(ungated)}*" if ungated else ""


def _row(name: str, result: Result) -> dict[str, str]:
    own = result.outcome.roofline
    share = own.share if own else None
    return {
        "case": name,
        "FLOP/s": format_count(own.flop_per_s, "FLOP/s") if own and own.flop_per_s else "",
        "FLOP/byte": three_digits(own.flops_per_byte) if own and own.flops_per_byte else "",
        "of the roofline": "" if share is None else f"{share:.{0 if share >= 0.1 else 1}%}",
        "bound by": own.bound if own and own.bound else "",
        "cold": format_seconds(result.outcome.timings["cold"].median),
        "reference": _reference(result),
    }


def _sources(result: Result) -> Iterator[str]:
    if own := result.outcome.roofline:
        yield _ORIGINS.get(own.flops_from, "")
        if own.peak_flop_per_s:
            yield (
                f"The peak of {format_count(own.peak_flop_per_s, 'FLOP/s')} is {own.peak_from}: "
                "the card's top clock, and its generation's rate for dense operands."
            )
        if own.share is not None:
            yield (
                f"The peak of {result.environment.peak_gb_per_s:.0f} GB/s is the card's memory "
                "clock × the width of its bus."
            )
        if own.bound == "launch latency" and own.launch_seconds:
            yield (
                f"Launch latency is the {format_seconds(own.launch_seconds)} that a copy of one "
                "byte took. It bounds a case that would take less at the peaks."
            )
        if (own.share or 0) > 1:
            yield "Over 100% means that the op needs less than all its inputs, or less arithmetic."
    if told := _reference(result):
        yield "`reference` is the reference's cold time on the GPU, in the op's own types."
        if told.endswith("*"):
            yield "* This time includes the host's work."
