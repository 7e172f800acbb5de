"""A whole check: the op is loaded into a worker, and its sweep is run there."""

import contextlib
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from plugbench.cases import sweep
from plugbench.cases.point import Point
from plugbench.checking.examiner import Examiner
from plugbench.checking.results import ReportData
from plugbench.checking.sweep_run import SweepRun
from plugbench.core import progress
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Settings
from plugbench.core.ops import Function, Op, Plugin, name_of
from plugbench.device import discovery
from plugbench.device.discovery import DeviceInfo
from plugbench.execute import rehearsing
from plugbench.execute.local_worker import LocalWorker
from plugbench.execute.workers import ProcessWorker
from plugbench.hosts import loading
from plugbench.oracle.reference import Reference
from plugbench.spec.options import Options
from plugbench.storage import provenance
from plugbench.trt import fields, libraries
from plugbench.trt.creators import Creator, UnknownCreator
from plugbench.trt.loader.missing import Lacking

_LIST_SECONDS = 90
_WHILE_LOADING = "While it was loaded: "


def run(options: Options, device: DeviceInfo) -> ReportData:
    """Raises UsageError, or CannotRun if this machine lacks what the op needs."""
    began = time.monotonic()
    sweep.points(options)  # a sweep that is past a limit is refused before anything is loaded
    with contextlib.ExitStack() as life:
        try:
            examiner = life.enter_context(examiner_for(options, device, Settings()))
        except (Fault, Lacking) as error:
            report = unloaded(options.op, options.host, device, error)
        else:
            examiner = examiner.at_sizes_taken()
            report = examine(examiner, examiner.points())
    return replace(report, seconds=round(time.monotonic() - began, 3))


def unloaded(op: Op, host: str, device: DeviceInfo, error: Fault | Lacking) -> ReportData:
    """The report of a plugin for which no case could run."""
    return ReportData(
        op=name_of(op) or str(getattr(op, "library", "")),
        host=host,
        interface=None,
        environment=provenance.environment(device, op=op),
        cases=(),
        failures=(),
        suspects={},
        not_run={},
        objections=[error.finding] if isinstance(error, Fault) else (),
        incomplete=[str(error)] if isinstance(error, Lacking) else (),
    )


def examine(examiner: Examiner, points: Sequence[Point]) -> ReportData:
    return SweepRun(examiner, points).report()


@contextlib.contextmanager
def examiner_for(
    options: Options, device: DeviceInfo, settings: Settings, stand_in: Reference | None = None
) -> Iterator[Examiner]:
    """With the op loaded: in a worker process, if that can find it.

    Raises Fault for a plugin that TensorRT could not load, and Lacking if only this one cannot.
    """
    options = _with_scalars_as_fields(options)
    op, load = options.op, partial(loading.load, options.op, options.host)
    settings = replace(settings, seed=options.seed, timeout_seconds=options.timeout_seconds)
    beside = options.reference, options.canonical, options.generator
    if isinstance(op, (Plugin, Function)):
        steps = loading.slow_steps(op, options.host, on_gpu=device.is_gpu)
        with ProcessWorker(device, settings, load, steps) as worker:
            worker.sidecar.expect(*beside)
            worker.environment = provenance.environment(device, op=op)
            with progress.step("loading the reference"):  # while the op is imported
                examiner = Examiner(options, worker, stand_in)
            try:
                _start(worker, op)
            except UnknownCreator:
                # The caller may have registered it, in this process alone.
                if isinstance(op, Plugin) and (op.library or "tensorrt" not in sys.modules):
                    raise
            else:
                yield examiner
                return
    with _in_this_process(options, device, settings) as local:
        local.sidecar.expect(*beside)
        local.environment = provenance.environment(device, op=op)
        local.call(load)
        yield Examiner(options, local, stand_in)


@contextlib.contextmanager
def _in_this_process(
    options: Options, device: DeviceInfo, settings: Settings
) -> Iterator[LocalWorker]:
    """Whoever skips the fences gets no copy of the op."""
    may_copy = "fences" not in options.skip
    if may_copy and rehearsing.suits(options.op, device):
        with rehearsing.RehearsingWorker(device, settings) as worker:
            worker.engage(options.op, options.reference)
            yield worker
    else:
        with LocalWorker(device, settings, forks=may_copy) as local:
            yield local


def _with_scalars_as_fields(options: Options) -> Options:
    """A plugin takes a scalar as its field of that name, if it has one."""
    scalars = [one for example in options.examples for one in example.scalars.values()]
    if not (isinstance(op := options.op, Plugin) and op.library and scalars):
        return options
    declared = {name for one in creators_of(op) if one.name == op.name for name in one.fields}
    declared -= {fields.split(key)[0] for key in op.fields or ()}
    found: dict[str, object] = {}
    for one in (one for one in scalars if one.name in declared and one.value is not None):
        if found.setdefault(one.name, one.value) != one.value:
            raise UsageError(
                f"The scalar {one.name!r} has several values, and a plugin's field has one. Choose "
                f"it with `--field {one.name}={one.value}`."
            )
    return replace(options, op=replace(op, fields={**found, **(op.fields or {})}))


def _start(worker: ProcessWorker, op: Plugin | Function) -> None:
    """Each case will report a crash of Python code."""
    try:
        with progress.step("loading the op"):
            worker.start()
    except Fault as fault:
        is_shared = isinstance(op, Plugin) and op.library and not str(op.library).endswith(".py")
        if isinstance(op, Plugin) and (is_shared or fault.finding.kind == "unloadable"):
            raise why_not_loaded(op, fault) from fault


def creators_of(plugin: Plugin) -> list[Creator]:
    """Loads the library in a worker, which needs no GPU for this. Raises as `examiner_for` does."""
    try:
        with ProcessWorker(discovery.CPU, Settings()) as worker:
            return worker.call(partial(loading.list_creators, plugin), _LIST_SECONDS)
    except Fault as fault:
        raise why_not_loaded(plugin, fault) from fault


def why_not_loaded(plugin: Plugin, fault: Fault) -> Fault | UsageError:
    """A crash or a hang is the library's fault, unless this machine may be to blame."""
    library, seen = str(plugin.library), fault.finding.message.removeprefix(_WHILE_LOADING)
    if fault.finding.kind == "unloadable":
        return Fault(replace(fault.finding, symptom=seen))
    said = f"{library} cannot be loaded. {seen}"
    if not plugin.library or library.endswith(".py"):
        return UsageError(said)
    if libraries.uses_cuda(library) and not discovery.gpus_or_cpu()[0][0].is_gpu:
        return Lacking(f"{said} It uses CUDA, and may need a GPU as it loads.")
    why = None if plugin.tensorrt else libraries.why_version_is_unknown(library)
    has_crashed = fault.finding.kind == "crash" and fault.finding.signal != signal.SIGXCPU
    if why and has_crashed and _loads_without_tensorrt(plugin):
        return Lacking(f"{said} {why}")
    cure = "Look at the constructors of its static objects and creators, and at its entry points."
    return Fault(Finding(kind="unloadable", symptom=f"{said} {cure}", signal=fault.finding.signal))


def _loads_without_tensorrt(plugin: Plugin) -> bool:
    with contextlib.suppress(Fault), ProcessWorker(discovery.CPU, Settings()) as worker:
        with contextlib.suppress(CannotRun, UsageError):
            worker.call(partial(loading.list_without_tensorrt, plugin), _LIST_SECONDS)
        return True
    return False
