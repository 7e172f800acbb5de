"""The options for an ONNX model, which `check`, `compare` and `profile` share."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from plugbench.cli import op_options, outputs
from plugbench.core import engine_files
from plugbench.core.errors import UsageError
from plugbench.models import runner
from plugbench.models.request import BY_OP_TYPE, ModelRequest
from plugbench.models.results import NodeCheck
from plugbench.report.progress import busy

_Command = TypeVar("_Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option(
        "--library",
        "libraries",
        multiple=True,
        metavar="FILE",
        help="A library or Python file that has a model's plugins.",
    ),
    click.option(
        "--node",
        "nodes",
        multiple=True,
        metavar="NAME",
        help="Only this node of a model. [default: every distinct plugin node]",
    ),
    click.option(
        "--minShapes", "min_shapes", multiple=True, metavar="SPEC", help="A model's least shapes."
    ),
    click.option(
        "--optShapes",
        "--shapes",
        "opt_shapes",
        multiple=True,
        metavar="SPEC",
        help="A model's usual shapes, as for trtexec: x:8x128x4096,mask:8x128.",
    ),
    click.option(
        "--maxShapes",
        "max_shapes",
        multiple=True,
        metavar="SPEC",
        help="A model's greatest shapes.",
    ),
)


def of_a_model(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def is_model(target: str | None) -> bool:
    return str(target).lower().endswith(".onnx")


def runnable(asked: ModelRequest) -> tuple[list[NodeCheck], list[str]]:
    """The distinct checks that can run, and why the others cannot. It prints the notes."""
    with outputs.prints_to_stderr(), busy("Reading the model"):
        found = runner.unrun(asked)
    for note in found.notes:
        click.echo(f"Note: {note}", err=True)
    return [own for own in found.checks if not own.gap], found.unchecked


class ModelOptions(NamedTuple):
    libraries: Sequence[str]
    nodes: Sequence[str]
    min_shapes: Sequence[str]
    opt_shapes: Sequence[str]
    max_shapes: Sequence[str]

    @classmethod
    def taken_from(cls, given: MutableMapping[str, Any], *targets: str | None) -> "ModelOptions":
        """Raises UsageError if they are given with no model."""
        own = cls(*map(given.pop, cls._fields))
        for target in filter(None, targets):
            engine_files.refuse(Path(target))
        if any(own) and not any(map(is_model, targets)):
            raise UsageError(
                "--library, --node, --minShapes, --optShapes and --maxShapes are for a model. "
                "Give its .onnx file too, as in `plugbench check model.onnx --library libmine.so`."
            )
        return own

    def request(self, model: str, given: Mapping[str, Any]) -> ModelRequest:
        settings = op_options.with_options({}, given)
        return ModelRequest(
            model=Path(model).expanduser(),
            libraries=self.libraries,
            nodes=self.nodes,
            shapes=[",".join(own) for own in (self.min_shapes, self.opt_shapes, self.max_shapes)],
            settings=settings | {key: given[key] for key in BY_OP_TYPE},
        )
