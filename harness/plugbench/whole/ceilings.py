"""Builds and times engines with empty stand-ins: the most that a plugin could gain, and how."""

import math
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace

from plugbench.comparing.results import TimeRatio
from plugbench.comparing.verdicts import Criteria
from plugbench.graphs.graph import Node
from plugbench.spec.combinations import TensorFormat
from plugbench.trt.whole.recipe import StandInNode
from plugbench.whole import stand_ins
from plugbench.whole.in_worker import Inspected
from plugbench.whole.results import Ceiling
from plugbench.whole.study import Study

_CRITERIA = Criteria.of(None, on_gpu=True)
_LAYER_ERROR = 0.2
"""The share by which a short layer's time may be off."""


def of(place: str, groups: Sequence[Sequence[Node]], study: Study) -> Ceiling:
    """With a stand-in for each group of nodes. Raises BuildError, CannotRun and Fault."""
    workshop, setting, real = study.workshop, study.setting, study.inspected
    empty = [stand_ins.in_place_of(nodes, study.plan, setting) for nodes in groups]
    file = workshop.build(replace(study.new, recipe=replace(setting.recipe, stand_ins=empty)))
    free, race = (
        workshop.inspect(file, study.nodes, setting.inputs),
        study.race([(study.new, file)]),
    )
    time = TimeRatio.of(race.figures[0]["cold"])
    verdict = "unsure" if race.was_busy else _CRITERIA.verdict(time.estimate)
    ceiling = Ceiling(place=place, time=replace(time, verdict=verdict))
    if not all(one.replaces == {one.name} and one.name in real.given for one in empty):
        return ceiling
    chosen = (_formats(free, one) for one in empty if _formats(free, one) != _formats(real, one))
    if not (formats := Counter(filter(None, chosen))):
        return ceiling
    names = {one.name for one in empty}
    return replace(
        ceiling,
        formats=dict(formats.most_common()),
        conversions_saved=_conversions(real) - _conversions(free),
        format_seconds=None if race.was_busy else _beyond_their_own(time, names, study),
    )


def _beyond_their_own(time: TimeRatio, nodes: Set[str], study: Study) -> float | None:
    """What the stand-ins save that is not the time of the plugins themselves, if that is sure."""
    assert study.report.new
    layers, seconds = study.report.new.layers, time.old_seconds or 0
    own = sum(one.seconds for one in layers if one.role == "plugin" and one.nodes & nodes) / seconds
    with_own = replace(time.estimate, log=math.log(time.ratio + own), slack=_LAYER_ERROR * own)
    return seconds * (1 - with_own.value) if _CRITERIA.verdict(with_own) == "faster" else None


def _conversions(engine: Inspected) -> int:
    return sum(layer.role == "conversion" for layer in engine.layers)


def _formats(engine: Inspected, own: StandInNode) -> str:
    """Of its first input, and of its first output if that has another."""
    tensors = engine.given.get(own.name, ())
    ends = (*tensors[:1], *tensors[len(own.inputs) :][:1])
    return " -> ".join(dict.fromkeys(str(TensorFormat(one.dtype, one.format)) for one in ends))
