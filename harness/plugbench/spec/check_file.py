"""A check as a TOML file. Its paths are relative to the file."""

from pathlib import Path
from typing import Any

import msgspec

from plugbench.core import functions
from plugbench.core.errors import UsageError
from plugbench.spec import parsers
from plugbench.spec.options import OPTIONS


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
        _require_sound(settings)
        folder = path.absolute().parent
        return {key: OPTIONS[key].anchor(value, folder) for key, value in settings.items()}
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def _require_sound(settings: dict[str, Any]) -> None:
    parsers.require_known(settings, OPTIONS, "")
    for key, value in settings.items():
        form = OPTIONS[key].form
        try:
            msgspec.convert(value, form.type)
        except msgspec.ValidationError as error:
            raise UsageError(f"{key} is {value!r:.60}. Give {form.wanted}.") from error
    if not settings.keys() & {"library", "plugin", "op"}:
        raise UsageError(
            'It names nothing to check. Give library and plugin, or op = "file.py:fn".'
        )
