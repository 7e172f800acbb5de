"""A KernelBench problem: a Python file with `Model`, `get_inputs()` and `get_init_inputs()`.

Its sizes are whole numbers at the top of the file. They are fixed, unless `--size` sets them.
"""

import ast
import contextlib
import functools
import importlib
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from plugbench.core import arrays, dtypes, functions
from plugbench.core.errors import SidecarLost, UsageError
from plugbench.core.job import Settings
from plugbench.core.ops import Function, Scalar
from plugbench.core.units import format_bytes
from plugbench.execute.sidecar import Sidecar
from plugbench.hosts import instances
from plugbench.spec import examples, shapes
from plugbench.spec.examples import Example, TaskTolerance
from plugbench.spec.inputs import Input
from plugbench.spec.options import MOST_EDGE_BYTES, require_few
from plugbench.tasks import task
from plugbench.tasks.task import Task

_TOLERANCE = TaskTolerance(atol=1e-4, rtol=1e-4)
"""KernelBench's own, for fp32."""
_CUDNN = re.compile(r"conv(transpose|_transpose)?[123]d|nn\.(LSTM|GRU|RNN)", re.IGNORECASE)

_Values = tuple[tuple[str, int], ...]
"""Of some of the problem's sizes, by its own names."""


class _Outline(NamedTuple):
    values: _Values
    inputs: list[Input | Scalar]
    weights: list[Input]
    nbytes: list[int]
    """Of each input, result and weight."""
    runs: bool
    """On the `meta` device."""
    constructed_with: str

    @property
    def largest_bytes(self) -> int:
        return max(self.nbytes, default=0)


def read(path: Path, sizes: Any, most_bytes: int, *, for_plugin: bool) -> Task:
    """A plugin gets the module's weights as further inputs. Raises UsageError."""
    source = task.text_of(path)
    symbols = task.symbols_of(_numbers(path))
    given = task.sizes_of(sizes, symbols)
    listed: dict[str, tuple[int, ...]] = {}
    for name in (name for name in symbols if symbols[name] in given):
        if isinstance(values := given[symbols[name]], shapes.Limits):
            raise UsageError(f"A KernelBench problem is not swept. Give {name} values, not limits.")
        listed[name] = values
    require_few(math.prod(map(len, listed.values())))
    each = [tuple(zip(listed, one, strict=True)) for one in itertools.product(*listed.values())]
    try:
        with contextlib.closing(Sidecar(Settings())) as sidecar:
            work = partial(_survey, path, each, most_bytes)
            found, left_out = sidecar.call(Function("torch", "empty"), work)
    except SidecarLost as error:
        raise UsageError(f"The task {path} cannot be read: it {error}.") from error
    if len({one.constructed_with for one in found}) > 1:
        raise UsageError("These sizes change the module's weights. Give each one value.")
    first = found[0].values
    weights = found[0].weights if for_plugin else []
    made = examples.parse([(*one.inputs, *weights) for one in found])
    names = [one.name for one in found[0].inputs]
    return Task(
        examples=[
            Example(
                example.inputs,
                sizes={symbols[name]: size for name, size in one.values},
                scalars=example.scalars,
                tolerance=_TOLERANCE,
            )
            for example, one in zip(made, found, strict=True)
        ],
        sizes=given,
        reference=Function(
            str(path), "Model", partial(_functional if weights else _load_class, path, first)
        ),
        generator=Function(
            str(path), "get_inputs", partial(_generator, path, names, bool(weights))
        ),
        left_out=left_out,
        uses_cudnn=bool(_CUDNN.search(source)),
    )


def _tree(path: Path) -> ast.Module:
    try:
        return ast.parse(task.text_of(path), str(path))
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"The task {path} is not valid Python: {error}.") from error


def _assigned(statement: ast.stmt) -> list[str]:
    targets = statement.targets if isinstance(statement, ast.Assign) else ()
    return [node.id for one in targets for node in ast.walk(one) if isinstance(node, ast.Name)]


def _numbers(path: Path) -> list[str]:
    """The names that may be sizes, in the file's order."""
    return list(dict.fromkeys(name for one in _tree(path).body for name in _assigned(one)))


@functools.cache
def _problem(path: Path, values: _Values) -> ModuleType:
    """Each value is set right after the file's own, so that what follows from it does too."""
    tree, body = _tree(path), []
    for statement in tree.body:
        own = (f"{name} = {size}" for name, size in values if name in _assigned(statement))
        body += [statement, *ast.parse("\n".join(own)).body]
    tree.body = body
    module = task.module_of(compile(tree, str(path), "exec"))
    if lacking := [n for n in ("Model", "get_inputs") if not callable(getattr(module, n, None))]:
        raise UsageError(f"The task {path} has no {lacking[0]}, as a KernelBench problem has.")
    return module


def _init_inputs(problem: ModuleType) -> Sequence[Any]:
    return instances.seeded(getattr(problem, "get_init_inputs", list))  # type: ignore[no-any-return]


def _survey(
    path: Path, each: Sequence[_Values], most_bytes: int, _: object
) -> tuple[list[_Outline], list[str]]:
    """Where a tensor is over the limit, sizes are halved: first those that leave the weights."""
    found, left_out = [], []
    for values in each:
        asked = best = _outline(path, values)
        names = [name for name in _numbers(path) if name not in dict(values)]
        for keeps_weights in (True, False):
            goal = min(most_bytes, MOST_EDGE_BYTES) if best.largest_bytes > most_bytes else math.inf
            while best.largest_bytes > goal:
                if not (less := _halved(path, best, names, keeps_weights=keeps_weights)):
                    break
                best = less
        if best.largest_bytes > most_bytes:
            best = asked
        elif best is not asked:
            told = " ".join(f"--size {name}={size}" for name, size in best.values)
            left_out.append(
                f"The task's own sizes give a tensor of {format_bytes(asked.largest_bytes)}, which "
                f"is over the limit, so it ran with `{told}`. Give that, or raise --max-mib."
            )
        found.append(best)
    return found, left_out


def _halved(
    path: Path, outline: _Outline, names: Sequence[str], *, keeps_weights: bool
) -> _Outline | None:
    """In the largest size that saves an eighth of its bytes, and with which it still runs."""
    own = vars(_problem(path, outline.values))
    sizes = {name: own[name] for name in names if type(own.get(name)) is int and own[name] > 3}
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        with contextlib.suppress(UsageError):
            less = _outline(path, (*{**dict(outline.values), name: sizes[name] // 2}.items(),))
            is_allowed = less.constructed_with == outline.constructed_with or not keeps_weights
            is_smaller = 8 * sum(less.nbytes) < 7 * sum(outline.nbytes)
            if is_allowed and is_smaller and less.runs >= outline.runs:
                return less
    return None


def _without_memory(make: Callable[[], Any]) -> Any:
    """On PyTorch's `meta` device, unless it needs its tensors' values."""
    with (
        contextlib.suppress(RuntimeError, TypeError),
        importlib.import_module("torch").device("meta"),
    ):
        return make()
    return make()


def _outline(path: Path, values: _Values) -> _Outline:
    problem, torch, results = _problem(path, values), importlib.import_module("torch"), []
    try:
        given, init = list(_without_memory(problem.get_inputs)), _init_inputs(problem)
        module = _without_memory(partial(problem.Model, *init))
    except Exception as error:
        raise UsageError(f"The task {path} raised {functions.describe(error)}.") from error
    with contextlib.suppress(Exception), torch.device("meta"), torch.no_grad():
        # Recurrent layers go step by step there, which takes many seconds.
        if not any(isinstance(one, torch.nn.RNNBase) for one in module.modules()):
            results = arrays.flattened(module.to("meta")(*given)) or []

    def described(name: str, value: Any) -> Any:
        if not arrays.is_torch(value):
            return Scalar(name, value)
        return Input(name, dtypes.parse(value.dtype).name, tuple(value.shape))

    names = [*functions.parameters_of(module), *(f"input{n}" for n in range(len(given)))]
    return _Outline(
        values,
        list(map(described, names, given)),
        list(itertools.starmap(described, module.named_parameters())),
        [one.nbytes for one in (*given, *results, *module.parameters()) if arrays.is_torch(one)],
        bool(results),
        repr(init),
    )


def _load_class(path: Path, values: _Values, function: Function) -> Callable[..., Any]:
    """The problem's `Model` or a solution's class, with the constructor's arguments given."""
    problem = _problem(path, values)
    own = (
        problem.Model
        if function.place == str(path)
        else functions.load(Function(function.place, function.name))
    )
    return _bound(own, problem) if isinstance(own, type) else own


def like_problems(cls: Any, reference: Function) -> type[Any]:
    """For a solution's class that only this process has."""
    assert isinstance(reference.loader, partial)
    return _bound(cls, _problem(*reference.loader.args))


@functools.cache
def _bound(cls: type[Any], problem: ModuleType) -> type[Any]:
    def initialize(self: Any) -> None:
        cls.__init__(self, *_init_inputs(problem))

    # KernelBench runs batch norms as in training.
    return type(cls.__name__, (cls,), {"__init__": initialize, "eval": lambda self: self})


@functools.cache
def _instance(path: Path, values: _Values) -> Any:
    return instances.build(_load_class(path, values, Function(str(path), "Model")))


def _functional(path: Path, values: _Values, _: Function) -> Callable[..., Any]:
    module, torch = _instance(path, values), importlib.import_module("torch")
    names = [name for name, _ in module.named_parameters()]

    def model(*given: Any) -> Any:
        inputs, weights = given[: -len(names)], given[-len(names) :]
        module.to(weights[0].device, weights[0].dtype)  # for its buffers
        return torch.func.functional_call(module, dict(zip(names, weights, strict=True)), inputs)

    return model


def _generator(path: Path, names: Sequence[str], with_weights: bool, _: Function) -> Any:
    importlib.import_module("torch")  # so that it is seeded
    own = {symbol: name for name, symbol in task.symbols_of(_numbers(path)).items()}

    def generate(_rng: object, **sizes: int) -> Mapping[str, Any]:
        values = tuple((own[symbol], size) for symbol, size in sizes.items())
        made = dict(zip(names, _problem(path, values).get_inputs(), strict=True))
        made |= _instance(path, values).named_parameters() if with_weights else ()
        return {name: one for name, one in made.items() if arrays.is_torch(one)}

    return generate
