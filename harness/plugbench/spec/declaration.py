"""What an option declares about itself.

A setting is an option's value as the user gives it: after a flag, in a check's file, or in Python.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from plugbench.core import dtypes
from plugbench.core.errors import UsageError

WHAT, INPUTS, RIGHT, NARROW, ENGINES, OUTPUT = GROUPS = (
    "Say what to check",
    "Give inputs",
    "Say what is right",
    "Narrow the run",
    "Build whole engines",
    "Output",
)
"""The headings of `--help`."""


class Form(NamedTuple):
    """How a setting is typed."""

    type: Any
    """In a check's file."""
    wanted: str
    """The words that ask for that type."""
    gather: "Callable[[Option, Sequence[str], Any], Any] | None" = None
    """For a flag that may be repeated: makes the setting from its texts and a file's setting."""


def _pairs(option: "Option", texts: Sequence[str], _of_file: Any = None) -> dict[str, str]:
    found = {}
    for text in texts:
        name, sign, value = text.partition("=")
        if not (name.strip() and sign):
            raise UsageError(f"{text!r} is malformed. Write {option.usage}. {option.help}")
        found[name.strip()] = value
    return found


def _added(option: "Option", texts: Sequence[str], of_file: Any) -> dict[str, Any]:
    return {**(of_file or {}), **option.anchor(_pairs(option, texts), Path.cwd())}


def _appended(_option: "Option", texts: Sequence[str], of_file: Any) -> list[Any]:
    own = of_file if isinstance(of_file, list) else [of_file] if of_file else []
    return [*own, *texts]


def _by_dtype(option: "Option", texts: Sequence[str], _of_file: Any) -> dict[Any, str]:
    for_all = {dtype: text for text in texts if "=" not in text for dtype in dtypes.FLOATS}
    return {**for_all, **_pairs(option, [text for text in texts if "=" in text])}


TEXT = Form(str, "text in quotes")
NAME = Form(str | int, "text in quotes or a whole number")
WHOLE = Form(int, "a whole number")
NUMBER = Form(float, "a number")
FORMULA = Form(str | float, "a formula in quotes, or a number")
SWITCH = Form(bool, "true or false")
LIST = Form(list[Any] | str, "a list or text in quotes", lambda _, texts, __: list(texts))
ADDED_LIST = Form(list[Any] | str | dict[str, Any], "a list of text in quotes or tables", _appended)
TABLE = Form(dict[str, Any], "a table", _added)
SWITCH_OR_TABLE = Form(bool | dict[str, Any], "true or false, or a table", _pairs)
BY_DTYPE = Form(float | dict[str, Any], "a number or a table", _by_dtype)


@dataclass(frozen=True)
class Option:
    usage: str
    """Its flags, and then what they take, as in `--seed N`. Empty if it has no flag."""
    help: str
    group: str
    form: Form = TEXT
    parse: Callable[[Any], Any] = lambda setting: setting
    """From a setting to the field's value. Raises UsageError."""
    show: Callable[[Any], Any] = lambda value: value
    """From the field's value to a setting that `parse` takes."""
    _: KW_ONLY
    anchor: Callable[[Any, Path], Any] = lambda setting, _: setting
    """Makes the paths in a setting start from a folder."""
    only_for: Literal["plugin", "callable", None] = None
    is_shared: bool = True
    """Whether both ops of a comparison get NEW's setting. If not, each keeps its own."""
    by_op_type: bool = False
    """Whether a model takes one for each op type, as `OP=VALUE`."""
    is_keyword: bool = True
    """Whether `plugbench.check` takes it by keyword alone."""
    key: str = ""
    """In a check's file and in Python, if that is not the field's name."""
    name: str = ""
    """The field's, as is the default."""
    default: Any = None

    def field(self, default: Any = None) -> Any:
        """For a dataclass."""
        own = replace(self, default=default)
        return dataclasses.field(default_factory=lambda: default, metadata={"option": own})

    @property
    def flags(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("--")]

    def suits(self, *, is_plugin: bool) -> bool:
        return self.only_for in (None, "plugin" if is_plugin else "callable")


def declared(record: Any) -> dict[str, Option]:
    """A dataclass's options by key, in the order of its fields."""
    each = [
        replace(own, key=own.key or one.name, name=one.name)
        for one in dataclasses.fields(record)
        if (own := one.metadata.get("option"))
    ]
    return {option.key: option for option in each}


def parsed(options: Mapping[str, Option], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those options that are set, by the name of the field."""
    given = (option for key, option in options.items() if settings.get(key) is not None)
    return {option.name: option.parse(settings[option.key]) for option in given}


def is_given(setting: object) -> bool:
    """
    >>> [is_given(one) for one in (None, False, (), {}, 0, "")]
    [False, False, False, False, True, True]
    """
    if isinstance(setting, (bool, list, tuple, dict, frozenset)):
        return bool(setting)
    return setting is not None
