"""The options that describe a user's op, which `check`, `compare` and `profile` share."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from plugbench.core import dtypes
from plugbench.core.errors import UsageError
from plugbench.models.request import BY_OP_TYPE
from plugbench.properties.table import SKIPPABLE
from plugbench.spec import check_file, inputs, precision, values
from plugbench.trt import fields

_Command = TypeVar("_Command", bound=Callable[..., Any])

NO_INPUT = f"There is no input. Give one with --input, as {inputs.FORMS}."

_OF_THE_OP = (
    click.option(
        "--plugin",
        metavar="NAME",
        help="The plugin's name. Without it, the library's plugins are listed.",
    ),
    click.option(
        "--plugin-version",
        "--version",
        "version",
        metavar="V",
        help="The plugin's version, if its name has several.",
    ),
    click.option(
        "--namespace",
        metavar="NAME",
        help="The plugin's namespace, if its name has several. --init is given it too.",
    ),
    click.option(
        "--init",
        metavar="FUNCTION",
        help="A function of the library or Python file to call first, such as initTrtLlmPlugins.",
    ),
    click.option(
        "--tensorrt",
        metavar="VERSION",
        help="The TensorRT that the library was built for, such as 11, if it does not say.",
    ),
    click.option(
        "--field",
        "fields",
        multiple=True,
        metavar="NAME[:TYPE]=VALUE",
        help="Set a plugin field to numbers, text or a .npy file. With a type, as in "
        "axes:int32=1,2, the plugin need not declare it.",
    ),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="SPEC",
        help=f"One for each input: {inputs.FORMS}. For a model, NAME is a tensor's.",
    ),
    click.option(
        "--host-input",
        "host_inputs",
        multiple=True,
        metavar="NAME",
        help="An input that the plugin reads from host memory.",
    ),
    click.option(
        "--shape-input",
        "shape_inputs",
        multiple=True,
        metavar="NAME=N,...",
        help="The values of a V3 plugin's shape input, as in size=2,3.",
    ),
    click.option(
        "--size",
        "sizes",
        multiple=True,
        metavar="NAME=N,...",
        help="The values to try for a named size, as in B=1,8; or its limits, as in H=8..4096/8.",
    ),
    click.option(
        "--reference",
        multiple=True,
        metavar="identity|FILE.py:FUNCTION",
        help="What computes the expected outputs. identity expects a copy of the inputs. "
        "For a model, put an op type first, as in Norm=ref.py:norm.",
    ),
    click.option(
        "--output",
        "outputs",
        multiple=True,
        metavar="SPEC",
        help="An output's type and shape, for a callable, where no reference gives them.",
    ),
    click.option(
        "--returns",
        is_flag=True,
        default=None,
        help="The op is op(*inputs), and returns its results.",
    ),
    click.option(
        "--canonical",
        multiple=True,
        metavar="FILE.py:FUNCTION",
        help="fn(outputs, inputs) gives the arrays to compare: cut short, sorted or looked up.",
    ),
    click.option(
        "--precision",
        metavar="NAME",
        help=f"The coarsest arithmetic that the op is meant to use: {precision.NAMES}.",
    ),
    click.option(
        "--values", metavar="KIND", help=f"Draw only this kind of values: {values.NAMES}."
    ),
    click.option(
        "--flops",
        multiple=True,
        metavar="EXPR",
        help="The op's arithmetic in the names of its sizes, as in 2*M*N*K.",
    ),
    click.option("--strict", is_flag=True, default=None, help="Fail on notes too."),
    click.option("--rtol", multiple=True, metavar="[DTYPE=]X", help="The relative tolerance."),
    click.option("--atol", multiple=True, metavar="[DTYPE=]X", help="The absolute tolerance."),
    click.option(
        "--in-place",
        multiple=True,
        metavar="OUTPUT=INPUT",
        help="An output that shares an input's memory, as in 0=x.",
    ),
    click.option(
        "--only",
        metavar="FORMAT,...",
        help="Run only these types and formats, inputs first, as in fp16.chw2,fp32.",
    ),
    click.option("--tactic", metavar="N", help="Run only this tactic of a V3 plugin."),
    click.option(
        "--skip", multiple=True, metavar="NAME", help=f"Leave out any of: {' '.join(SKIPPABLE)}."
    ),
    click.option(
        "--host",
        metavar="plugin|engine",
        help="Call the plugin's methods directly, or build engines around it. [default: plugin]",
    ),
)
_OF_THE_RUN = (
    click.option(
        "--device",
        metavar="cpu|N",
        help="Where to run. [default: GPU 0 for a plugin, if there is one; else cpu]",
    ),
    click.option("--seed", metavar="N", help="The seed of the random inputs. [default: 0]"),
    click.option(
        "--timeout", metavar="SECONDS", help="After this long, a case counts as hung. [default: 30]"
    ),
    click.option(
        "--max-mib",
        metavar="N",
        help="The largest tensor to run, in MiB. [default: 1024, and 32 for added shapes]",
    ),
)


def of_the_op(command: _Command) -> _Command:
    for option in reversed(_OF_THE_OP):
        command = option(command)
    return command


def of_the_run(command: _Command) -> _Command:
    for option in reversed(_OF_THE_RUN):
        command = option(command)
    return command


def is_given(value: object) -> bool:
    return value not in (None, False, (), {})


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


def _pairs(flag: str, texts: Sequence[str], example: str) -> dict[str, str]:
    for text in texts:
        if not text.partition("=")[0].strip() or "=" not in text:
            raise UsageError(f"{flag} {text!r} is malformed. Write it as {example}.")
    return {text.partition("=")[0].strip(): text.partition("=")[2] for text in texts}


def with_options(settings: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """An option takes the place of what a file says; fields and sizes are added to its own."""
    given = {**options, **{key: next(reversed(options[key]), None) for key in BY_OP_TYPE}}
    named = _pairs("--field", given["fields"], "scale=2")
    given["fields"] = {**settings.get("fields", {}), **fields.with_files(named, Path.cwd())}
    given["sizes"] = {**settings.get("sizes", {}), **_pairs("--size", given["sizes"], "B=1,8")}
    given["shape_inputs"] = {
        **settings.get("shape_inputs", {}),
        **_pairs("--shape-input", given["shape_inputs"], "size=2,3"),
    }
    given["in_place"] = _pairs("--in-place", given["in_place"], "0=x")
    for name in ("rtol", "atol"):
        plain = [text for text in given[name] if "=" not in text]
        each = _pairs(f"--{name}", [text for text in given[name] if "=" in text], "fp16=1e-2")
        given[name] = {**dict.fromkeys(dtypes.FLOATS, plain[-1]), **each} if plain else each
    return {**settings, **{k: v for k, v in given.items() if is_given(v)}}
