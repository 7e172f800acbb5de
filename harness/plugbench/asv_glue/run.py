"""`asv run`: once a device, each its own machine, saved only under a commit that it matches."""

import copy
import platform
import sys
from pathlib import Path
from typing import Any
from unittest import mock

from asv import util
from asv.commands.run import Run
from asv.console import log
from asv.environment import ExistingEnvironment
from asv.machine import MachineCollection

from plugbench.asv_glue.measuring import JUST_DISCOVER, measured_by
from plugbench.asv_glue.staging import staged
from plugbench.checking.repository import suite_at
from plugbench.core.errors import UsageError
from plugbench.core.job import Settings
from plugbench.core.result import Result
from plugbench.device import discovery
from plugbench.execute.suite import Suite, exit_status
from plugbench.report import across_devices, tables
from plugbench.storage import git, provenance, store
from plugbench.storage.checkout import Checkout

_asv_run = Run.run
_PYTHON = ".".join(platform.python_version_tuple()[:2])


def run(conf: Any, **options: Any) -> int:
    """Stands in for asv's Run.run, and returns plugbench's exit status."""
    checkout = Checkout.containing(Path.cwd())
    suite = suite_at(Path.cwd())
    head = checkout.head()
    _check_options(options, checkout, head)
    devices, notice = discovery.gpus_or_cpu()
    if notice:
        log.warning(notice)
    try:
        runs = [_run_on(suite, device, checkout, head, conf, options) for device in devices]
    except OSError as error:
        raise UsageError(
            f"Cannot write the results: {error}. Those stored before are as they were."
        ) from error
    across_devices.print_comparison(tables.console(), (r for _, ran in runs for r in ran))
    return max(status for status, _ in runs)


def continuous(*_: object, **__: object) -> int:
    """Stands in for asv's Continuous.run, which would build and install each commit itself."""
    log.error(
        "`asv continuous` cannot be used, because plugbench measures only what is installed and "
        "built. For each of the two commits: check it out, build it and run `asv run`. Then run "
        "`asv compare OLD NEW`. For your own checks, `plugbench compare --revisions OLD NEW` is "
        "quicker and sharper."
    )
    return 2


def _check_options(options: dict[str, Any], checkout: Checkout, head: str) -> None:
    try:
        names_head = git.commit_of(checkout.root, options["set_commit_hash"] or "HEAD") == head
    except UsageError:
        names_head = False
    if not names_head or options["range_spec"] not in (None, "HEAD", "HEAD^!"):
        raise UsageError(
            "`asv run` measures the installed plugbench, so it takes no commit but HEAD. "
            "For another commit, check it out and run `make bench`."
        )
    this_python = ("existing", "existing:same", ":same", f"existing:{sys.executable}")
    if any(spec not in this_python for spec in options["env_spec"] or ()):
        raise UsageError(
            "`asv run` measures the Python environment that it runs in. "
            "For another, run `make bench PYTHON=/path/to/python`."
        )


def _why_not_saved(
    suite: Suite, checkout: Checkout, head: str, options: dict[str, Any]
) -> str | None:
    if options["quick"] or options["dry_run"]:
        return f"That is how {'--quick' if options['quick'] else '--dry-run'} works."
    if checkout.head() != head:
        return "HEAD moved during the run."
    return checkout.objection(suite.code_files, suite.files_used)


def _describe_machine(name: str, device: discovery.DeviceInfo) -> dict[str, str]:
    """asv starts a new line in its graphs when any of these changes, so they are few."""
    hardware = {"gpu": device.name} if device.is_gpu else {"cpu": util.get_cpu_info()}
    return {"machine": name, "os": platform.system(), "arch": platform.machine(), **hardware}


def _run_on(
    suite: Suite,
    device: discovery.DeviceInfo,
    checkout: Checkout,
    head: str,
    conf: Any,
    options: dict[str, Any],
) -> tuple[int, list[Result]]:
    environment = provenance.environment(device, suite.code_files)
    machine = store.machine_name(environment, options["machine"])
    stack = store.stack_name(environment)
    not_saved = _why_not_saved(suite, checkout, head, options)
    if not_saved:
        log.warning(f"These results will not be saved. {not_saved}")

    results_folder, locks = Path(conf.results_dir), checkout.root / ".asv" / "locks"
    with staged(results_folder, locks, machine, head, stack) as staging:
        if not not_saved:
            staging.load()
        MachineCollection.save(machine, _describe_machine(machine, device), staging.machine_file)
        staged_conf = copy.copy(conf)
        staged_conf.results_dir = str(staging.folder)
        chosen = {
            "machine": machine,
            "_machine_file": staging.machine_file,
            "set_commit_hash": head,
            "range_spec": None,
            "env_spec": None,
        }
        with (
            measured_by(suite, device, Settings(quick=options["quick"]), staging.stored) as results,
            # asv would put the interpreter's path in both.
            mock.patch.multiple(ExistingEnvironment, name=stack, python=_PYTHON),
        ):
            status = int(bool(_asv_run(staged_conf, **{**options, **chosen})))
        if options["bench"] == JUST_DISCOVER:
            staging.put_in_place("benchmarks.json")
            return 0, []

        log.flush()
        out = tables.console()
        if results:
            out.print(f"\n{tables.describe(environment)}", style="bold")
            tables.print_details(out, results)
            out.print(tables.summary(results))
            status = max(status, exit_status(results))
            if not any(result.outcome.is_news for result in results):
                not_saved = "Nothing was measured."
        if not_saved := not_saved or _why_not_saved(suite, checkout, head, options):
            out.print(f"Not saved. {not_saved}", style="yellow")
        else:
            out.print(f"Saved in {staging.save(results)}; `plugbench report` shows the results.")
    return status, results
