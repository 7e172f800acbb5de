"""What OLD took and NEW does not: a type, a format, a field or a shape.

Each check alone passes, since an op may refuse whatever nobody asked for. A type, format or shape
counts only if OLD was right in it, so that a fix may drop what never worked.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from plugbench.cases.case import SweepCase
from plugbench.checking import runner
from plugbench.checking.examiner import Examiner
from plugbench.checking.phrases import first_of
from plugbench.checking.results import ReportData
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Settings
from plugbench.core.ops import Plugin, name_of
from plugbench.device.base import Device
from plugbench.subjects import plugin_info
from plugbench.subjects.plugin import PluginSubject
from plugbench.trt import creators

_MOST_NAMED = 4


def findings(
    old: Examiner, old_report: ReportData, new: Examiner, new_report: ReportData
) -> list[Finding]:
    """A callable declares nothing, so it is held only to the shapes of one of its own name."""
    kinds = {isinstance(one.options.op, Plugin) for one in (old, new)}
    are_namesakes = name_of(old.options.op) == name_of(new.options.op)
    lost: dict[str, Sequence[str]] = {}
    if kinds == {True}:
        lost["types and formats"] = [*_formats(old_report, new, new_report)]
        lost["fields"] = _fields(old, new) if are_namesakes else []
    if kinds == {True} or (kinds == {False} and are_namesakes and not new.options.task):
        lost["shapes"] = _shapes(old, new, new_report)
    return [
        Finding(
            kind="dropped",
            symptom=f"OLD takes these {what}, and NEW does not: "
            f"{first_of(dict.fromkeys(names), _MOST_NAMED)}. Whatever relies on them would break.",
        )
        for what, names in lost.items()
        if names
    ]


def _formats(old_report: ReportData, new: Examiner, new_report: ReportData) -> Iterator[str]:
    """A check may leave out some that its plugin accepts, so NEW is asked about each."""
    seen = {case.swept.formats for case in new_report.ran}
    shapes = {case.swept.point.key for case in new_report.ran}
    for swept in (case.swept for case in old_report.ran if not case.findings):
        if swept.point.key in shapes and swept.formats not in seen:
            seen.add(swept.formats)
            if _refuses(new, swept):
                yield replace(swept, tactic=0).types


def _refuses(new: Examiner, case: SweepCase) -> bool:
    assert isinstance(new.subject, PluginSubject)
    offers = new.subject.offers
    inputs = SweepCase(point=replace(case.point, dtypes=case.input_types)).input_tensors()
    asked = offers.plugin, offers.info, inputs, new.options.in_place, case.formats, False
    try:
        return not new.worker.call(partial(plugin_info.layer, *asked)).accepted
    except Fault:
        return True
    except (CannotRun, UsageError):  # such as for another number of outputs, which gets no ratio
        return False


def _fields(old: Examiner, new: Examiner) -> list[str]:
    before, after = (one.worker.call(partial(_declared, one.options.op)) for one in (old, new))
    return [
        f"{name}, which now has another type" if name in after else name
        for name, kind in before.items()
        if after.get(name) != kind
    ]


def _declared(plugin: object, device: Device, _: Settings) -> Mapping[str, int]:
    assert isinstance(plugin, Plugin)
    return dict(creators.find(plugin, device).fields)


def _shapes(old: Examiner, new: Examiner, new_report: ReportData) -> list[str]:
    """OLD is run wherever NEW declines."""
    ran = {case.swept.point.key for case in new_report.ran}
    declined = {case.swept.point.key for case in new_report.cases if case.left_out_by == "op"}
    points = [
        point
        for point in old.points()
        if not (point.key in ran or point.grown)
        and (point.key in declined or new.subject.declines(point))
    ]
    with contextlib.suppress(UsageError):  # the reference fails there, so OLD is not known to work
        cases = runner.examine(old, points).ran if points else []
        return [case.shape for case in cases if not case.findings]
    return []
