"""The command line of a user's op or model, which `check`, `compare` and `profile` share."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from plugbench.checking import arguments
from plugbench.cli import outputs
from plugbench.core import engine_files
from plugbench.core.errors import UsageError
from plugbench.models import runner
from plugbench.models.options import OF_A_MODEL, ModelOptions
from plugbench.models.results import NodeCheck
from plugbench.report.progress import busy
from plugbench.spec import check_file
from plugbench.spec.declaration import GROUPS, OUTPUT, SWITCH, Option, is_given
from plugbench.spec.options import OPTIONS
from plugbench.whole.options import OF_ENGINES

_IN_ORDER = {"inputs": OPTIONS["inputs"], **OPTIONS, **OF_A_MODEL}
_FLAGGED = {key: option for key, option in _IN_ORDER.items() if option.flags}


class OpCommand(outputs.WithFiles):
    """It has each declared option that it does not define itself, and its help is in groups."""

    def __init__(
        self, *, groups: Mapping[str, str] = {}, builds: bool = False, **details: Any
    ) -> None:
        """`groups` has the heading of each option of its own that is not about output."""
        super().__init__(**details)
        own = {param.name for param in self.params}
        flagged = _FLAGGED | OF_ENGINES if builds else _FLAGGED
        self.params[:0] = [_flag(option) for key, option in flagged.items() if key not in own]
        self._groups = {**{key: option.group for key, option in flagged.items()}, **groups}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {group: [] for group in GROUPS}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                rows[self._groups.get(param.name or "", OUTPUT)].append(row)
        for group, own in (one for one in rows.items() if one[1]):
            with formatter.section(group):
                formatter.write_dl(own)


def _flag(option: Option) -> click.Option:
    names, help_ = [*option.flags, option.key], arguments.help_of(option)
    if option.form is SWITCH:
        return click.Option(names, help=help_, is_flag=True)
    is_repeated = bool(option.form.gather or option.by_op_type)
    return click.Option(names, help=help_, metavar=option.usage.split()[-1], multiple=is_repeated)


def is_model(target: str | None) -> bool:
    return str(target).lower().endswith(".onnx")


def require_suited(given: Mapping[str, Any], *targets: str | None) -> None:
    """Raises UsageError for a built engine, or for a model's options with no model."""
    for target in filter(None, targets):
        engine_files.refuse(Path(target))
    of_engines = [option.flags[0] for key, option in OF_ENGINES.items() if given.get(key)]
    if of_engines and not given["whole"]:
        raise UsageError(f"{of_engines[0]} is for whole engines. Add --whole, or drop it.")
    flags = [*of_engines, *(option.flags[0] for key, option in OF_A_MODEL.items() if given[key])]
    if flags and not any(map(is_model, targets)):
        raise UsageError(
            f"{flags[0]} is for a model. Give its .onnx file too, as in "
            "`plugbench check model.onnx --library libmine.so`."
        )


def of_target(target: str | None) -> dict[str, Any]:
    """What a library, FILE.py:FUNCTION or FILE.toml says, as a check's file would."""
    if not target:
        return {}
    if target.lower().endswith(".toml"):
        return check_file.read(Path(target))
    if ":" not in target or os.path.exists(target):  # noqa: PTH110
        return {"library": target}
    if found := re.fullmatch(r"(.+\.so[.0-9]*):((?:[^:]+::)*[^:]+)(?::([^:]+))?", target):
        named = zip(("library", "plugin", "version"), found.groups(), strict=True)
        return {key: value for key, value in named if value}
    return {"op": target}


def with_flags(
    settings: Mapping[str, Any], given: Mapping[str, Any], *, for_model: bool = False
) -> dict[str, Any]:
    """A flag takes the place of what a file says, but a table's entries are added to its own."""
    found = dict(settings)
    for key, option in _FLAGGED.items():
        if not is_given(typed := given.get(key)) or (key in OF_A_MODEL and not for_model):
            continue
        if option.form.gather:
            found[key] = option.form.gather(option, given[key], settings.get(key))
        else:
            found[key] = given[key][-1] if option.by_op_type and not for_model else typed
    is_solution = str(found.get("library")).endswith((".py", ".json")) and not found.get("plugin")
    if found.get("task") and is_solution:
        found["op"] = found.pop("library")
    return found


def of_model(model: str, given: Mapping[str, Any]) -> ModelOptions:
    return ModelOptions.of(model, with_flags({}, given, for_model=True))


def runnable(
    asked: ModelOptions, *, writes: bool = False
) -> tuple[list[NodeCheck], list[str], bool]:
    """The distinct checks that can run, the gaps, and whether TensorRT would refuse any of it.

    It prints the notes and the refusals.
    """
    with outputs.prints_to_stderr(), busy("Reading the model"):
        found = runner.unrun(asked, writes=writes)
    for line in (*(f"Note: {note}" for note in found.notes), *found.refused):
        click.echo(line, err=True)
    return [own for own in found.checks if own.settings], found.unchecked, bool(found.refused)
