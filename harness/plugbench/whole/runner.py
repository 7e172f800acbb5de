"""A run of `--whole`, from what was asked to its report."""

import contextlib
import importlib.util
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from plugbench.checking import arguments
from plugbench.core import progress
from plugbench.core.errors import HOW_TO_GET_EXTRA, BuildError, CannotRun, UsageError
from plugbench.core.finding import Fault
from plugbench.core.ops import Plugin
from plugbench.device.discovery import DeviceInfo
from plugbench.models.options import ModelOptions
from plugbench.storage import provenance
from plugbench.whole import ceilings, recipes
from plugbench.whole.node_checks import ChosenChecks
from plugbench.whole.options import WholeRun
from plugbench.whole.results import WholeData
from plugbench.whole.sides import Sides
from plugbench.whole.study import Study
from plugbench.whole.verifying import OutputJudge
from plugbench.whole.workshop import Workshop

_UNJUDGED = "`--reference original.onnx` judges the outputs, and times that engine too."

Tracer = Callable[[Study], None]


def run(asked: WholeRun, trace: Tracer | None = None) -> WholeData:
    """Raises UsageError."""
    began, device = time.monotonic(), _device(asked.new)
    with contextlib.ExitStack() as life:
        with progress.step("reading the models"):
            sides = Sides(asked, life)
        report = WholeData(
            label=sides.label,
            environment=provenance.environment(device, op=Plugin(None, "")),
            strict=bool(asked.new.settings.get("strict")),
            objections=sides.plan.libraries.objections,
            gaps=sides.plan.libraries.gaps,
        )
        if report.ok:
            report = _in_a_workshop(asked, sides, device, report, trace)
    return replace(report, seconds=round(time.monotonic() - began, 3))


def _device(asked: ModelOptions) -> DeviceInfo:
    device = arguments.device_named(asked.settings.get("device"))
    lacked, cure = [] if device.is_gpu else ["a GPU"], "`plugbench doctor` says what is missing."
    if not importlib.util.find_spec("tensorrt"):
        lacked, cure = [*lacked, "TensorRT's builder"], HOW_TO_GET_EXTRA
    if lacked:
        raise UsageError(f"--whole builds engines, so it needs {' and '.join(lacked)}. {cure}")
    return device


def _in_a_workshop(
    asked: WholeRun, sides: Sides, device: DeviceInfo, report: WholeData, trace: Tracer | None
) -> WholeData:
    plan = sides.plan
    setting = recipes.setting_of(plan, asked.engines, sides.fixed_sizes)
    cache = asked.engines.timing_cache_file
    with (
        ThreadPoolExecutor(1) as meanwhile,  # at Ctrl-C, the builder is ended before it is awaited
        Workshop(sides.libraries, device, plan.libraries.settings, cache) as workshop,
    ):
        checks = meanwhile.submit(ChosenChecks, plan, setting.sizes)
        try:
            workshop.start(sides.shared)
        except (CannotRun, Fault) as error:
            raise UsageError(str(error)) from error
        study = Study(plan, setting, workshop, report, checks)
        study.add(shapes={name: array.shape for name, array in setting.inputs.items()})
        if sides.unused:
            study.add(**{"gaps" if sides.shared else "notes": [sides.unused]})
        try:
            if _steps(asked, sides, study) and trace:
                trace(study)
        except (BuildError, CannotRun) as error:
            study.add(gaps=[str(error)])
        except Fault as fault:
            told = "An engine failed after its first run, and it is not known which, or why."
            study.add(gaps=[f"{told} {fault}"])
        return replace(study.report, build_seconds=round(workshop.build_seconds, 3))


def _steps(asked: WholeRun, sides: Sides, study: Study) -> bool:
    """Gives whether the engine was timed. One that has a finding is not."""
    old = (sides.old, study.build_other(sides.old)) if sides.old else None
    if not study.build_new(sides.new_name):
        return False
    try:
        study.check_plugins()
        judge = None
        if other := sides.judge:
            theirs = old[1] if old and old[0] is other else study.build_other(other)
            judge = OutputJudge(study, other, theirs, asked.tolerances())
            judge.before_timing()
        elif study.nodes:
            study.add(notes=[_UNJUDGED])
        if old and judge and not study.report.findings:
            can_fail = not asked.is_a_profile
            judge.after_timing(study.time_against(*old, asked.threshold, can_fail=can_fail))
        if study.report.findings:
            return False
        study.profile(old)
        _try_stand_ins(asked, sides, study)
        return True
    finally:
        study.workshop.save_timings()


def _try_stand_ins(asked: WholeRun, sides: Sides, study: Study) -> None:
    places = {text: [nodes] for text, nodes in sides.ranges.items()}
    names_plugins = len(asked.new.nodes) > len(study.plan.ranges)
    has_plugins = (names_plugins or not places) and not asked.engines.no_stand_ins
    for node in study.plan.chosen if has_plugins else ():
        places.setdefault(node.op_type, []).append([node])
    for place in progress.counted("stand-in", places):
        try:
            study.add(ceilings=[*study.report.ceilings, ceilings.of(place, places[place], study)])
        except (BuildError, CannotRun, Fault) as error:
            told = f"No stand-in could be timed in place of {place}: {str(error).rstrip('.')}."
            study.add(**{"gaps" if asked.new.nodes else "notes": [told]})
