"""`plugbench check` on a folder, or on several check files."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from plugbench import api
from plugbench.checking import folders, known, lanes
from plugbench.checking.phrases import first_of
from plugbench.checking.tree import ReportGroup, ReportTree
from plugbench.cli import ending, op_options
from plugbench.core.errors import UsageError
from plugbench.report.reports import FolderReport
from plugbench.spec import acceptance, check_file


def check(targets: Sequence[str], given: Mapping[str, Any]) -> FolderReport:
    """Raises UsageError."""
    began, (files, foreign) = time.monotonic(), folders.files_of(targets)
    flags = op_options.with_flags({}, given)  # a malformed one is no file's fault
    known.require_edges(accepted := acceptance.parse(flags.get("accept", [])))
    checks = {name: partial(_of_file, name, path, given) for name, path in files.items()}
    each = lanes.run(checks, given["device"]).values()
    if not (reports := [one for one in each if one is not None]):
        raise UsageError(f"No check file has the plugin {given['plugin']}. Drop --plugin.")
    passed_over = (
        f"Passed over, since they name nothing to check: {first_of(map(str, foreign), 3)}."
    )
    return FolderReport(
        label=targets[0] if len(targets) == 1 else f"{len(reports)} check files",
        children=reports,
        accepted_for_all=accepted,
        notes=[passed_over] if foreign else [],
        seconds=round(time.monotonic() - began, 3),
    )


def _of_file(
    name: str, path: Path, given: Mapping[str, Any], device: str | None
) -> ReportTree | None:
    """None if `--plugin` names another plugin than the file's."""
    try:
        settings = check_file.read(path)
        if given["plugin"] and given["plugin"] != settings.get("plugin"):
            return None
        if not ("op" in settings or settings.get("plugin")):
            raise UsageError('It names no plugin. Give one, as in plugin = "Name".')
        settings = op_options.with_flags(settings, {**given, "device": device})
        return replace(api.check_settings(settings), name=name)
    except Exception as error:
        status, why = ending.explained(error)
        if status != 2:  # it was interrupted
            raise
        return ReportGroup(label=name, gaps=[why])
