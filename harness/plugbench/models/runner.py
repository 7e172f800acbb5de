"""Checks or compares the plugin nodes of a model."""

import contextlib
import time
from dataclasses import replace

from plugbench.checking import arguments, runner
from plugbench.comparing import runner as comparisons
from plugbench.comparing import sides
from plugbench.comparing.results import CheckedPair
from plugbench.core import progress
from plugbench.core.errors import CannotRun, UsageError
from plugbench.models import repeats, results
from plugbench.models.options import ModelOptions, pairs_of
from plugbench.models.results import ModelData, NodeCheck
from plugbench.spec.options import piece_named_by


def plan(asked: ModelOptions, *, runs_nodes: bool = False, writes: bool = False) -> ModelData:
    """With one check or more for every node. Raises UsageError."""
    from plugbench.core import onnx_file  # first, since it says what to do if onnx is missing

    with contextlib.ExitStack() as life:
        with progress.step("reading the model"):
            file = onnx_file.opened(asked.model)
            for _, reference in pairs_of(asked.settings.get("reference")):
                if named := piece_named_by(reference):
                    onnx_file.opened(named.path)  # refused before any library is loaded
            from plugbench.models import planning
            from plugbench.models.running import node_checks, standalone

            planned = life.enter_context(planning.opened(asked, file))
        if writes:
            return standalone.checks_of(planned)
        return (
            node_checks.with_runs(planned) if runs_nodes else node_checks.with_references(planned)
        )


def unrun(asked: ModelOptions, *, writes: bool = False) -> ModelData:
    """The distinct checks, for a file or a profiler. Raises UsageError."""
    planned = plan(replace(asked, holds_sample=not writes), writes=writes)
    checks = planned.checks if writes else results.distinct(planned.checks)
    for own in (own for own in checks if own.settings):
        arguments.options_and_device(own.settings)
    return replace(planned, checks=checks)


def check(asked: ModelOptions) -> ModelData:
    """What keeps one node from running leaves the others to run."""
    began, planned, checks = time.monotonic(), plan(asked, runs_nodes=True), []
    for own in progress.counted("node", results.distinct(planned.checks), lambda one: one.name):
        if own.settings:
            options, device = arguments.options_and_device(own.settings)
            try:
                own = replace(own, report=runner.run(options, device))
            except (CannotRun, UsageError) as error:
                own = replace(own, gap=str(error))
        checks.append(own)
    done = repeats.in_model(replace(planned, checks=checks), asked)
    return replace(done, seconds=round(time.monotonic() - began, 3))


def compare(old: ModelOptions, new: ModelOptions, threshold: float | None) -> list[CheckedPair]:
    """Each of NEW's nodes against OLD's of the same name, on NEW's inputs."""
    before, planned = (plan(replace(one, holds_sample=True)) for one in (old, new))
    olds = {one.name: one for one in before.checks}

    def likeness(own: NodeCheck) -> object:
        return own.likeness, olds[own.name].likeness if own.name in olds else None

    def compared(own: NodeCheck) -> CheckedPair:
        pair, node = _compared(olds.get(own.name), own, threshold), own.nodes[0]
        each = (pair.old, before, old), (pair.new, planned, new)
        first, second = (
            None if report is None else repeats.in_report(report, node, model, asked)
            for report, model, asked in each
        )
        return _with_verdict(replace(pair, old=first, new=second), own).named(own.title)

    checks = results.distinct(planned.checks, likeness)
    first, *others = [
        compared(own) for own in progress.counted("node", checks, lambda one: one.name)
    ] or [CheckedPair()]
    gone = sorted(olds.keys() - {one.name for one in planned.checks})
    told = [f"Only OLD has the plugin nodes {', '.join(gone)}."] if gone else []
    lost = [f"OLD: {text}" for text in (*before.unmet, *(o.message for o in before.objections))]
    notes, gaps = [*planned.notes, *told, *first.notes], [*lost, *first.incomplete]
    return [_with_verdict(replace(first, notes=notes, incomplete=gaps), planned), *others]


def _with_verdict(pair: CheckedPair, new: NodeCheck | ModelData) -> CheckedPair:
    gaps = [*(f"NEW: {gap}" for gap in new.gaps), *pair.incomplete]
    return replace(pair, objections=[*new.objections, *pair.objections], incomplete=gaps)


def _compared(old: NodeCheck | None, new: NodeCheck, threshold: float | None) -> CheckedPair:
    if not old:
        return CheckedPair(incomplete=["OLD has no plugin node of this name."])
    if not new.settings:
        return CheckedPair()
    if not old.settings:
        why = (*old.gaps, *(one.message for one in old.objections))
        return CheckedPair(incomplete=[f"OLD: {text}" for text in why])
    if len(old.settings["inputs"]) != len(new.settings["inputs"]):
        return CheckedPair(incomplete=["It has another number of inputs in OLD."])
    first = {key: value for key, value in old.settings.items() if key not in ("sizes", "generator")}
    both = sides.on_the_same_inputs(first, new.settings)
    (before, _), (after, device) = map(arguments.options_and_device, both)
    try:
        return comparisons.compare(before, after, device, threshold)
    except (CannotRun, UsageError) as error:
        return CheckedPair(incomplete=[str(error)])
