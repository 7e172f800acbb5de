"""A check as a TOML file. Its paths are relative to the file."""

import difflib
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from plugbench.core import array_files, functions
from plugbench.core.errors import UsageError
from plugbench.core.ops import Plugin
from plugbench.spec.inputs import Input
from plugbench.trt import fields

# Each type comes with the words that ask for it.
_Table = dict[str, Any]
_TEXT = Annotated[str, "text in quotes"]
_NAME = Annotated[str | int, "text in quotes or a whole number"]
_WHOLE = Annotated[int, "a whole number"]
_LIST = Annotated[list[Any] | str, "a list or text in quotes"]
_TABLE = Annotated[_Table, "a table"]
_TOLERANCE = Annotated[float | _Table, "a number or a table"]

OF_PLUGIN = {
    **dict.fromkeys(("library", "plugin", "namespace", "init"), _TEXT),
    "version": _NAME,
    "fields": _TABLE,
    "tensorrt": _NAME,
    "shape_inputs": _TABLE,
    "host_inputs": _LIST,
}
_KEYS: dict[str, Any] = {
    **OF_PLUGIN,
    **dict.fromkeys(("op", "reference", "canonical", "precision", "values", "only", "host"), _TEXT),
    **dict.fromkeys(("returns", "strict"), Annotated[bool, "true or false"]),
    **dict.fromkeys(("inputs", "outputs", "skip"), _LIST),
    **dict.fromkeys(("rtol", "atol"), _TOLERANCE),
    **dict.fromkeys(("seed", "max_mib", "tactic"), _WHOLE),
    "build": _TEXT,
    "flops": Annotated[str | float, "a formula in quotes, or a number"],
    "sizes": _TABLE,
    "in_place": Annotated[bool | _Table, "true or false, or a table"],
    "device": _NAME,
    "timeout": Annotated[float, "a number"],
}


def read(path: Path) -> dict[str, Any]:
    """Its settings, with every path made absolute."""
    try:
        settings = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. {functions.nearby(path, '*.toml')}"
        ) from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 ({error}). Save it as that.") from error
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
    try:
        return _anchored(_checked(settings), path.absolute().parent)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def _require_known(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise UsageError(f"Unknown key {key!r}{where}.{hint} The keys are: {', '.join(known)}.")


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    _require_known(settings, _KEYS, "")
    for key, value in settings.items():
        try:
            msgspec.convert(value, _KEYS[key])
        except msgspec.ValidationError as error:
            wanted = typing.get_args(_KEYS[key])[1]
            raise UsageError(f"{key} is {value!r:.60}. Give {wanted}.") from error
    if not settings.keys() & {"library", "plugin", "op"}:
        raise UsageError(
            'It names nothing to check. Give library and plugin, or op = "file.py:fn".'
        )
    return settings


def _anchored(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    def anchored(text: str) -> Path:
        return folder / Path(text).expanduser()

    for key in {"op", "reference", "canonical"} & settings.keys():
        if settings[key].rpartition(":")[0].endswith(".py"):
            settings[key] = str(anchored(settings[key]))
    if library := settings.get("library"):
        is_here = "/" in library or library in (path.name for path in folder.iterdir())
        settings["library"] = str(anchored(library)) if is_here else library
    if "fields" in settings:
        settings["fields"] = fields.with_files(settings["fields"], folder)
    for key in {"inputs", "outputs"} & settings.keys():
        each = [settings[key]] if isinstance(settings[key], str) else settings[key]
        settings[key] = [_input(one, folder) for one in each]
    return settings


def _input(given: object, folder: Path) -> Input:
    if isinstance(given, str):
        return Input.parse(given, folder)
    if not isinstance(given, dict) or "name" not in given:
        raise UsageError(f'The input {given!r:.60} has no name. Write "x:fp16:8x64", or a table.')
    _require_known(given, ("name", "dtype", "shape", "values"), f" in input {given['name']!r}")
    if file := array_files.named_by(given.get("values"), folder):
        given["values"] = file
    return Input(**given)


def arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For `plugbench.check`, from a file's settings or a command line's."""
    rest = {key: value for key, value in settings.items() if key not in (*OF_PLUGIN, "build")}
    of_plugin = {key: value for key, value in settings.items() if key in OF_PLUGIN}
    if "op" in rest and of_plugin:
        raise UsageError(f"The op is a callable, and {min(of_plugin)} is for a plugin. Drop one.")
    if "op" not in rest:
        rest["op"] = Plugin(
            of_plugin.pop("library", None), of_plugin.pop("plugin", ""), **of_plugin
        )
    inputs = tuple(rest.pop("inputs", ()))
    return {**rest, "examples": [inputs] if inputs else []}
