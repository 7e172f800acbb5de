"""The parts of a report that only a run of whole engines has."""

import math
from collections.abc import Iterator
from typing import Any, TextIO

from plugbench.checking.phrases import count_of
from plugbench.comparing.results import TimeRatio
from plugbench.comparing.verdicts import BY_WEIGHT
from plugbench.core.units import format_bytes, format_seconds
from plugbench.report import check_report, compare_report, model_report, tables, traces
from plugbench.report.document import Block, Bullets, Heading, Paragraph, filled_table, section
from plugbench.spec import shapes
from plugbench.whole.attribution import PARTS, Part
from plugbench.whole.layers import EngineLayer
from plugbench.whole.results import Ceiling, EngineProfile, PluginCost, WholeData

MOST_LAYERS = 20
_HEADERS: dict[Part, str] = {**{part: part for part in PARTS}, "plugin": "its own"}
_KEY = (
    "Each figure is what that adds to NEW's cold time. `fused` was computed inside a neighbour. "
    "The rest is what the changed layers do not explain."
)


def signed(seconds: float) -> str:
    """
    >>> signed(3.1e-5), signed(-2e-3), signed(0)
    ('+31 µs', '-2 ms', '0')
    """
    if abs(seconds) < 5e-9:
        return "0"
    return f"{'+' if seconds > 0 else '-'}{format_seconds(abs(seconds))}"


def answer(report: WholeData) -> str:
    if faulty := sum(bool(child.findings) for child in report.children):
        checks = count_of(len(report.children), "plugin check")
        return f"{faulty} of {checks} found a fault, so nothing was timed"
    if report.findings:
        return f"The engine has a finding: {report.findings[0].kind}"
    if report.times:
        return _of_times(report)
    if not report.new:
        return "Nothing was timed"
    is_unjudged = report.children and not report.judged_by
    doubt = ", and no reference judged its outputs" if is_unjudged else ""
    return f"The engine takes {format_seconds(report.new.seconds)}{doubt}"


def _of_times(report: WholeData) -> str:
    """The cold time speaks for both, unless the other says more."""

    def weight(name: str) -> tuple[bool, int]:
        own = report.times[name]
        return not own.fails, BY_WEIGHT.index("same" if own.verdict == "unsure" else own.verdict)

    name = min(report.times, key=weight)
    time, where = report.times[name], " in a CUDA graph" if name == "graph" else ""
    if time.verdict == "same":
        return "NEW's engine takes the same time"
    if time.verdict == "unsure":
        return "It is unsure which engine is faster"
    told = f"NEW's engine is {time.verdict}{where}, by {abs(time.ratio - 1):.1%}"
    if time.verdict == "slower" and not time.fails and report.threshold_percent is not None:
        told += f", and not surely by more than the threshold of {report.threshold_percent:g}%"
    return told


def _row(name: str, time: TimeRatio) -> dict[str, str]:
    return {
        "time": (name if time.gated else f"{name}*") + tables.clock_mark(time.throttled_mhz),
        **compare_report.ratio_cells(time),
    }


def ratios(report: WholeData) -> Iterator[Block]:
    if not report.times:
        return
    yield filled_table([_row(*one) for one in report.times.items()])
    told = []
    if not report.times["cold"].gated:
        told.append(
            "* An engine waits for the GPU or allocates, so both times include the host's work."
        )
    elif "graph" not in report.times:
        told.append("An engine cannot be captured in a CUDA graph, so there is no graph time.")
    if any(time.throttled_mhz is not None for time in report.times.values()):
        told.append(tables.THROTTLED.format("a power or thermal limit"))
    yield from map(Paragraph, told)


def _cell(cost: PluginCost, part: Part) -> str:
    if part == "replaced" and not cost.seconds(part) and any(c.was_fused for c in cost.changes):
        return "fused"
    count = cost.added(part) if part in ("conversions", "copies") else 0
    return signed(cost.seconds(part)) + (f" ({count})" if count else "")


def _cause_in_words(cost: PluginCost) -> str:
    part, was_fused = cost.cause, any(change.was_fused for change in cost.changes)
    if part == "plugin" and cost.added("replaced"):
        return f"{cost.op_type} takes longer than what it replaced"
    if part == "plugin":
        fused = ", where OLD did that work inside a neighbour" if was_fused else ""
        return f"the time of {cost.op_type} itself{fused}"
    if part != "neighbours":
        return f"the {part} around {cost.op_type}"
    is_split = was_fused or cost.added("neighbours") > 0
    return f"{'a lost fusion' if is_split else 'other formats or tactics'} next to {cost.op_type}"


def differences(report: WholeData) -> Iterator[Block]:
    if not (report.times and report.other_changes):
        return
    rows = [
        {
            "plugin": cost.op_type,
            "nodes": str(len(cost.changes)),
            **{_HEADERS[part]: _cell(cost, part) for part in PARTS},
            "in all": signed(cost.total),
        }
        for cost in report.costs
    ]
    others = report.other_changes
    if not (rows or others.old or others.new):
        return
    totals = {"other changes": others.total} if others.old or others.new else {}
    totals |= {"the rest": report.rest_seconds, "measured": report.difference_seconds}
    rows += [{"plugin": name, "in all": signed(seconds)} for name, seconds in totals.items()]
    yield filled_table(rows, elastic=("plugin",))
    worst = max(report.costs, key=lambda cost: cost.total, default=None)
    is_slower = report.times["cold"].verdict == "slower"
    if is_slower and worst and worst.total > max(others.total, report.rest_seconds, 0):
        yield Paragraph(f"The largest part of the slowdown: {_cause_in_words(worst)}.")


def _advice(ceiling: Ceiling, report: WholeData) -> Iterator[str]:
    if ceiling.format_seconds:
        count = ceiling.conversions_saved
        what = f"remove {count_of(count, 'conversion')}," if count > 0 else "save"
        first, *others = ceiling.formats
        also = "".join(
            f", and `{one}` in {count_of(ceiling.formats[one], 'node')}" for one in others
        )
        accepting = f"accepting `{first}`{also}{',' if also else ''}"
        yield f"{ceiling.place}: {accepting} would {what} {format_seconds(ceiling.format_seconds)}."
    time, cold = ceiling.time, report.times.get("cold")
    seconds = format_seconds((time.old_seconds or 0) * time.ratio)
    of_old = f", which is {time.ratio * cold.ratio:.3f} of OLD's time" if cold else ""
    told = f"With an empty stand-in for {ceiling.place}, the engine takes {seconds}{of_old}."
    if time.verdict == "faster":
        gain = f"{format_seconds(ceiling.gain_seconds)}, or {1 - time.ratio:.1%}"
        yield f"{told} So no plugin there could save more than {gain}."
    elif time.verdict == "unsure":
        yield f"{told} It is unsure whether any plugin there could save time."
    elif (least := time.interval[0]) < 1:
        yield f"{told} So no plugin there could save more than {max(1 - least, 0.001):.1%}."
    else:
        yield f"{told} So no plugin there could save time."


def in_brief(report: WholeData) -> Iterator[Block]:
    yield from ratios(report)
    yield from differences(report)
    if report.new and not report.times:
        yield from layers(report.new, MOST_LAYERS)
    yield from stand_ins(report)
    yield from judges(report)


def stand_ins(report: WholeData) -> Iterator[Block]:
    if advice := [text for one in report.ceilings for text in _advice(one, report)]:
        yield Bullets(advice)


def judges(report: WholeData) -> Iterator[Block]:
    right = [one for one in report.outputs if one.error <= one.allowed < math.inf]
    if right and not report.findings:
        worst = max(right, key=lambda one: one.error and one.error / one.allowed)
        told = f"{worst.error:.2g}, where rounding explains {worst.allowed:.2g}"
        yield Paragraph(f"Against {report.judged_by}, the outputs' error is {told}.", most_lines=1)
    if report.children and not report.findings:
        each = ", ".join(dict.fromkeys(map(check_report.judge_of, report.children)))
        checks = count_of(len(report.children), "plugin check")
        yield Paragraph(
            f"No finding in {checks} in the engine's formats, judged by {each}.", most_lines=1
        )


def summary(engine: EngineProfile) -> str:
    count, memory = count_of(len(engine.layers), "layer"), format_bytes(engine.memory_bytes)
    told = (
        f"{engine.name}: {count}, {format_seconds(engine.seconds)}, and {memory} for its context."
    )
    if not engine.owners:
        return told
    own = format_seconds(sum(one.seconds for one in engine.owners if one.role == "plugin"))
    moving = format_seconds(sum(one.seconds for one in engine.owners if one.moves_data))
    return f"{told} Its plugins take {own}, and their conversions and copies {moving}."


def _mark(layer: EngineLayer, engine: EngineProfile) -> str:
    if layer.role == "other":
        return ""
    return f"plugin's {layer.role}" if layer.moves_data and layer in engine.owners else layer.role


def layers(engine: EngineProfile, most: int | None = None) -> Iterator[Block]:
    """By time."""
    ranked = sorted(engine.layers, key=lambda one: -one.seconds)
    shown = ranked[:most] if most else ranked
    rows = [
        {
            "time": format_seconds(one.seconds),
            "share": f"{one.seconds / engine.seconds:.1%}",
            "is": _mark(one, engine),
            "layer": one.name,
            "format": one.formats,
            "tactic": one.tactic,
        }
        for one in shown
    ]
    yield Paragraph(summary(engine))
    yield filled_table(rows, elastic=("layer", "tactic") if most else ())
    if left := ranked[len(shown) :]:
        seconds = format_seconds(sum(one.seconds for one in left))
        yield Paragraph(f"And {count_of(len(left), 'more layer')}, with {seconds} in all.")


def engines(report: WholeData) -> list[EngineProfile]:
    return [one for one in (report.old, report.new) if one]


def origin(report: WholeData) -> Paragraph:
    given = ",".join(
        f"{name}:{shapes.text_of(tuple(shape))}" for name, shape in report.shapes.items()
    )
    told = f"Run on {tables.describe(report.environment)}{f', at {given}' if given else ''}."
    told += f" It took {report.seconds:.1f} s, and {report.build_seconds:.1f} s of that for builds."
    if report.builder_noise is not None:
        told += f" A second build moved the ratio by {report.builder_noise:.2%}."
    return Paragraph(told)


def changed_layers(report: WholeData) -> Iterator[Block]:
    changes = [change for cost in report.costs for change in cost.changes]
    changes += filter(None, [report.other_changes])
    rows = [
        {
            "for": change.node or "no plugin",
            "part": part,
            "in": side,
            "time": format_seconds(one.seconds),
            "layer": one.name,
        }
        for change in changes
        for part in PARTS
        for side, own in (("OLD", change.old), ("NEW", change.new))
        for one in own.get(part, ())
    ]
    if rows:
        yield from (Paragraph(_KEY), Heading("The layers that changed"), filled_table(rows))


def details(report: WholeData) -> Iterator[Block]:
    yield origin(report)
    yield from ratios(report)
    yield from differences(report)
    yield from stand_ins(report)
    yield from changed_layers(report)
    for engine in engines(report):
        yield from layers(engine)
    yield from model_report.of_outputs(report.outputs)
    yield from section("Notes", report.notes)


def layer_records(engine: EngineProfile) -> list[dict[str, Any]]:
    """In the order that they run."""
    return [
        {
            "engine": engine.name,
            "layer": one.name,
            "type": one.type,
            "role": one.role,
            "plugin_node": engine.owners.get(one),
            "seconds": float(f"{one.seconds:.4g}"),
            "formats": one.formats,
            "tactic": one.tactic,
            "nodes": sorted(one.nodes),
        }
        for one in engine.layers
    ]


def write_layers(file: TextIO, report: WholeData) -> None:
    records = [record for engine in engines(report) for record in layer_records(engine)]
    flat = [{**one, "nodes": " ".join(one["nodes"])} for one in records]
    traces.write_csv(file, [*flat[0]] if flat else [], flat)
