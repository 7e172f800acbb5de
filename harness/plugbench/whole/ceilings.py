"""Builds and times engines with empty stand-ins: the most that a plugin could gain, and how."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from plugbench.comparing.results import TimeRatio
from plugbench.comparing.verdicts import Criteria
from plugbench.core.plan import Tensor
from plugbench.graphs.graph import Node
from plugbench.spec.combinations import TensorFormat
from plugbench.trt.network import Pin
from plugbench.trt.whole.recipe import StandIn
from plugbench.whole import stand_ins
from plugbench.whole.in_worker import EngineFile, Inspected
from plugbench.whole.results import Ceiling
from plugbench.whole.study import Study


def of(place: str, groups: Sequence[Sequence[Node]], study: Study) -> Ceiling:
    """With a stand-in for each group of nodes. Raises BuildError, CannotRun and Fault."""
    workshop, setting, given = study.workshop, study.setting, study.inspected.given
    empty = [stand_ins.in_place_of(nodes, study.plan, setting) for nodes in groups]

    def built(each: Sequence[StandIn]) -> tuple[EngineFile, Inspected]:
        file = workshop.build(replace(study.new, recipe=replace(setting.recipe, stand_ins=each)))
        return file, workshop.inspect(file, study.nodes, setting.inputs)

    free, inspected = built(empty)
    pairs, saved = [(study.new, free)], 0
    are_plugins = all(one.replaces == {one.name} and one.name in given for one in empty)
    seen = (one for one in empty if one.name in inspected.given)
    others = [one for one in seen if _pins(inspected.given, one) != _pins(given, one)]
    if are_plugins and others:
        pinned, as_now = built([replace(one, pins=_pins(given, one)) for one in empty])
        pairs.append((pinned, free))
        saved = _conversions(as_now) - _conversions(inspected)
    race, criteria = study.race(pairs), Criteria.of(None, on_gpu=True)
    whole, *of_formats = (
        replace(time, verdict="unsure" if race.was_busy else criteria.verdict(time.estimate))
        for time in (TimeRatio.of(own["cold"]) for own in race.figures)
    )
    gains = ((t.old_seconds or 0) * (1 - t.ratio) for t in of_formats if t.verdict == "faster")
    chosen = Counter(_formats(inspected.given[one.name], one) for one in others)
    return Ceiling(
        place=place,
        time=whole,
        formats=" and ".join(text for text, _ in chosen.most_common()),
        conversions_saved=saved,
        format_seconds=next(gains, None),
    )


def _pins(given: Mapping[str, Sequence[Tensor]], own: StandIn) -> list[Pin]:
    return [Pin(tensor.dtype, tensor.format) for tensor in given.get(own.name, ())]


def _conversions(engine: Inspected) -> int:
    return sum(layer.role == "conversion" for layer in engine.layers)


def _formats(tensors: Sequence[Tensor], own: StandIn) -> str:
    """Of its first input, and of its first output if that has another."""
    ends = (*tensors[:1], *tensors[len(own.inputs) :][:1])
    return " -> ".join(dict.fromkeys(str(TensorFormat(one.dtype, one.format)) for one in ends))
