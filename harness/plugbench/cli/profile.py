"""`plugbench profile`."""

import itertools
import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from plugbench.checking import arguments
from plugbench.checking.repository import suite_of
from plugbench.cli import op_options, options, whole_profile
from plugbench.cli import profile_files as files
from plugbench.core.errors import UsageError
from plugbench.core.trace import Profiled
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.suite import Suite
from plugbench.models import check_files
from plugbench.models.options import ModelOptions
from plugbench.profile import counters, events, ncu, nsys, perfetto, recording, target
from plugbench.report import across_devices, tables, traces
from plugbench.report.progress import busy
from plugbench.spec.declaration import NARROW, is_given
from plugbench.storage import provenance, store
from plugbench.storage.checkout import Checkout
from plugbench.suite import catalog


@click.command("profile", cls=op_options.OpCommand, builds=True, groups={"only_dtypes": NARROW})
@click.argument(
    "pattern", metavar="[PATTERN | MODEL.onnx | LIBRARY | FILE.py:FUNCTION | FILE.toml]", default=""
)
@click.option(
    "--device",
    metavar=options.DEVICES,
    help="Where to run. [default: all, or cpu if there is no GPU; for your own op, as `check`]",
)
@options.dtype
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="profiles",
    help="The folder for the files, which are numbered so that none is replaced.",
)
@click.option(
    "--nsys",
    "named_nsys",
    metavar="PATH",
    help="The nsys program to use. [default: the first that is found]",
)
@click.option(
    "--counters",
    "with_counters",
    is_flag=True,
    help="Also have Nsight Compute count the bytes that each kernel reads and writes.",
)
@click.option("--save", is_flag=True, help="Also store the summary in results/, under HEAD.")
@click.option(
    "--machine",
    metavar="PREFIX",
    help="With --save: put this before the machine's name, as `asv run --machine` does.",
)
@options.seed
@options.timeout
@options.max_mib
@options.as_json
def command(
    pattern: str,
    device: str | None,
    only_dtypes: tuple[str, ...],
    out: Path,
    named_nsys: str | None,
    with_counters: bool,
    save: bool,
    machine: str | None,
    seed: int,
    timeout: float,
    max_mib: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Trace cases with Nsight Systems, and show what they copy.

    It takes your own op or model as `check` does, or a PATTERN of the suite's cases. With neither,
    it traces the reported fault and its fixes. --whole gives the layers of a model's engine.

    \b
    Examples:
      plugbench profile model.onnx --library libmine.so --whole --fp16
      plugbench profile model.onnx --library libmine.so --optShapes x:8x128x4096
      plugbench profile model.onnx --library libmine.so --reference original.onnx
      plugbench profile libmine.so --plugin Name --input x:fp16:1x128x4096 --counters
      plugbench profile
      plugbench profile 'tuned/direct/fp16/1x8192x4096' --out /tmp/traces
      plugbench profile --save
    """
    if machine is not None and not save:
        raise UsageError("--machine names the folder for --save. Give both, or neither.")
    settings = options.settings(seed, timeout, max_mib)
    op_options.require_suited(given, pattern)
    if given["whole"]:
        if save or with_counters or only_dtypes:
            raise UsageError("--save, --counters and --dtype do not go with --whole. Drop them.")
        own = {**given, "device": device, "seed": seed, "timeout": timeout, "max_mib": max_mib}
        whole_profile.run(
            op_options.of_model(pattern, own), given, out, named_nsys, as_json=as_json
        )
    gaps: list[str] = []
    is_refused = False
    program = nsys.find(named_nsys)
    if op_options.is_model(pattern):
        checks, gaps, is_refused = _own_nodes(
            op_options.of_model(pattern, {**given, "max_mib": max_mib})
        )
        devices: Sequence[DeviceInfo] = () if device else [arguments.device_named(None)]
    else:
        checks, devices = _own_op(pattern, given, max_mib, device)
    if checks and save:
        raise UsageError("--save stores the cases of a repository. Put the op in checks/ first.")
    devices = devices or options.devices(device, every_gpu=True)
    suite = suite_of(checks, Path.cwd())
    offered = suite.cases() if pattern or checks else recording.reported_cases(suite, devices)
    order = target.Order(
        checks, catalog.select(offered, "" if checks else pattern, only_dtypes), devices, settings
    )
    if with_counters and not all(one.is_gpu for one in devices):
        raise UsageError("--counters reads a GPU's counters. Drop it, or give --device a GPU.")
    counter = with_counters and ncu.find()
    nsys.native_ranges()
    stored = _places_to_save(suite, devices, machine) if save else {}
    try:
        files.prepare(out)
        with tempfile.TemporaryDirectory(prefix="plugbench-") as name:
            scratch = Path(name)
            results = recording.record(program, scratch, suite, order)
            with busy("Reading the trace"):
                stem = files.free_stem(out)
                recorded = files.read_and_keep(program, scratch, stem)
                profiled = recording.join(results, recorded, program.version)
            if counter:
                profiled, refusals = _counted(counter, order, profiled)
                gaps += refusals
            _write_beside(stem, recorded, profiled)
        written = (stem.name + end for end in (files.PERFETTO, files.CASES, files.OPERATIONS))
        click.echo(f"Wrote in {out}: {', '.join(written)}", err=True)
        if save:
            _require_committed(suite)
            _save(stored, profiled)
    except OSError as error:
        raise UsageError(
            f"Cannot write the profile: {error}. Make room, or give another --out."
        ) from error
    for gap in gaps:
        click.echo(f"plugbench: {gap}", err=True)
    if as_json:
        options.print_json(across_devices.with_flags(results, (one.to_json() for one in profiled)))
    else:
        traces.print_traces(tables.console(), profiled)
        across_devices.print_comparison(tables.console(), results)
    options.finish(results, as_json=as_json, has_gaps=bool(gaps), is_refused=is_refused)


def _own_nodes(asked: ModelOptions) -> tuple[dict[str, Mapping[str, Any]], list[str], bool]:
    """Each distinct node's settings; why any node cannot run; and whether any is refused."""
    ready, gaps, is_refused = op_options.runnable(asked)
    if is_refused and not ready:
        raise SystemExit(1)
    if not ready:
        raise UsageError(gaps[0])
    each = (own.settings for own in ready)
    return dict(zip(check_files.stems(ready), each, strict=True)), gaps, is_refused


def _own_op(
    text: str, given: Mapping[str, Any], max_mib: int | None, device: str | None
) -> tuple[dict[str, Mapping[str, Any]], Sequence[DeviceInfo]]:
    """Its settings and its device, if an op is named and not a pattern."""
    is_file = re.search(r"\.(toml|so[.0-9]*)$|\.(py|so[.0-9]*):\w", text, re.IGNORECASE)
    if not (is_file or any(map(is_given, given.values()))):
        return {}, ()
    settings = op_options.with_flags(op_options.of_target(text), {**given, "max_mib": max_mib})
    if not ("op" in settings or settings.get("plugin")):
        raise UsageError(
            "No op is named. Give FILE.py:FUNCTION, FILE.toml, or a library and --plugin."
        )
    devices = () if device else [arguments.options_and_device(settings)[1]]
    settings.pop("device", None)
    return {"check": settings}, devices


def _counted(
    program: str, order: target.Order, profiled: list[Profiled]
) -> tuple[list[Profiled], list[str]]:
    """The trace is kept where the counters cannot be read."""
    for device in order.devices:
        own = [one.result.environment.label == device.label and bool(one.trace) for one in profiled]
        cases = [one.result.case for one in itertools.compress(profiled, own)]
        try:
            with busy("Reading the counters"):
                counts = ncu.count(program, order._replace(cases=cases, devices=[device]))
        except UsageError as error:
            return profiled, [str(error)]
        profiled = [
            counters.with_counts(one, counts[one.result.case]) if is_own else one
            for one, is_own in zip(profiled, own, strict=True)
        ]
    return profiled, []


def _write_beside(stem: Path, recorded: events.Events, profiled: Sequence[Profiled]) -> None:
    new = partial(files.new, stem)
    faulty = {one.result.case.id for one in profiled if one.result.outcome.verdict == "faulty"}
    with (
        new(files.PERFETTO) as timeline,
        new(files.CASES) as cases,
        new(files.OPERATIONS) as operations,
    ):
        perfetto.write(timeline, recorded, faulty)
        traces.write_cases(cases, profiled)
        traces.write_operations(operations, profiled)


def _require_committed(suite: Suite) -> None:
    if objection := Checkout.containing(Path.cwd()).objection(suite.code_files, suite.files_used):
        raise UsageError(f"--save stores the summary under HEAD. {objection}")


def _places_to_save(
    suite: Suite, devices: Sequence[DeviceInfo], prefix: str | None
) -> dict[str, Path]:
    """By each device's label. Whatever would stop the save is found before the run."""
    checkout = Checkout.containing(Path.cwd())
    _require_committed(suite)
    results = checkout.root / "results"
    paths = {d.label: store.trace_path(results, provenance.environment(d), prefix) for d in devices}
    for path in filter(Path.exists, paths.values()):
        store.read_traces(path)
    return paths


def _save(paths: dict[str, Path], profiled: Sequence[Profiled]) -> None:
    for label, path in paths.items():
        own = [one for one in profiled if one.trace and one.result.environment.label == label]
        commit = own[0].result.environment.commit or "" if own else ""
        if not own:
            click.echo(f"Not saved: nothing was traced on {label}.", err=True)
        elif commit.endswith("-dirty") or not path.name.startswith(commit[:8]):
            raise UsageError("Not saved: the checkout changed during the run. Run it again.")
        else:
            store.add_traces(path, own)
            click.echo(f"Saved in {path}", err=True)
