"""Faults of one token in a function's source. None knows what the function computes."""

import ast
import itertools
import random
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

_BOUNDS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_OPPOSITES = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.FloorDiv: ast.Mod, ast.Mod: ast.FloorDiv}
_NARROWER = {"float32": "float16", "int64": "int32"}
_ROUGHLY = 1.01

_Changes = Iterator[ast.AST]


class Edit(NamedTuple):
    kind: str
    function: str
    line: int
    """Within the function."""
    before: str
    after: str
    source: str
    """Of the whole function, with the fault."""

    def __str__(self) -> str:
        return f"{self.kind}: `{self.before}` to `{self.after}`"


def _with(node: ast.AST, **fields: object) -> ast.AST:
    return type(node)(**{**dict(ast.iter_fields(node)), **fields})


def _is_call(node: ast.AST, *names: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) in names


def _bound(node: ast.AST, _: Collection[str]) -> _Changes:
    if isinstance(node, ast.Compare) and (other := _BOUNDS.get(type(node.ops[0]))):
        yield _with(node, ops=[other()])
        yield _with(node, comparators=[ast.BinOp(node.comparators[0], ast.Sub(), ast.Constant(1))])
    if isinstance(node, ast.Call) and _is_call(node, "cdiv"):
        yield ast.BinOp(node.args[0], ast.FloorDiv(), node.args[1])


def _mask(node: ast.AST, _: Collection[str]) -> _Changes:
    if isinstance(node, ast.keyword) and node.arg == "mask":
        yield _with(node, value=ast.BinOp(node.value, ast.BitOr(), ast.Constant(True)))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
        yield from (node.left, node.right)
    if isinstance(node, ast.Call) and _is_call(node, "where"):
        yield node.args[1]


def _stride(node: ast.AST, sizes: Collection[str]) -> _Changes:
    if isinstance(node, ast.Name) and node.id in sizes and isinstance(node.ctx, ast.Load):
        yield from (ast.Name(other) for other in sizes if other != node.id)


def _padding(node: ast.AST, _: Collection[str]) -> _Changes:
    if isinstance(node, ast.keyword) and node.arg == "other":
        is_zero = isinstance(node.value, ast.Constant) and not node.value.value
        yield _with(node, value=ast.Constant(int(is_zero)))
    if isinstance(node, ast.Call) and ast.unparse(node).startswith("float("):
        yield ast.Constant(0.0)


def _cast(node: ast.AST, _: Collection[str]) -> _Changes:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and _is_call(node, "to"):
        yield node.func.value
    if isinstance(node, ast.Attribute) and node.attr in _NARROWER:
        yield _with(node, attr=_NARROWER[node.attr])


def _constant(node: ast.AST, _: Collection[str]) -> _Changes:
    if isinstance(node, ast.Constant) and isinstance(node.value, float):
        yield ast.Constant(node.value * _ROUGHLY or 0.01)
    elif isinstance(node, ast.Constant) and type(node.value) is int:
        yield ast.Constant(node.value + 1)


def _term(node: ast.AST, _: Collection[str]) -> _Changes:
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.BitAnd):
        yield node.left
        if isinstance(node.op, ast.Mult):
            yield node.right
    if isinstance(node, ast.BinOp) and (other := _OPPOSITES.get(type(node.op))):
        yield _with(node, op=other())
    if isinstance(node, ast.AugAssign):
        yield ast.Pass()
    if isinstance(node, ast.Call) and _is_call(node, "maximum", "minimum", "abs"):
        yield from node.args


KINDS: dict[str, Callable[[ast.AST, Collection[str]], _Changes]] = {
    "bound": _bound,
    "mask": _mask,
    "stride": _stride,
    "padding": _padding,
    "cast": _cast,
    "constant": _constant,
    "term": _term,
}


class _Replacing(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self._new if node is self._old else self.generic_visit(node)


def _sizes(function: ast.FunctionDef) -> list[str]:
    """The parameters that something is multiplied by, or compared with."""
    parameters, used = {one.arg for one in function.args.args}, list[ast.expr]()
    for node in ast.walk(function):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            used += [node.left, node.right]
        elif isinstance(node, ast.Compare) and type(node.ops[0]) in _BOUNDS:
            used += node.comparators
    return sorted({one.id for one in used if isinstance(one, ast.Name)} & parameters)


def _parsed(source: str) -> tuple[ast.FunctionDef, list[ast.AST]]:
    (function,) = ast.parse(source).body
    assert isinstance(function, ast.FunctionDef)
    return function, [node for statement in function.body for node in ast.walk(statement)]


def of(source: str) -> Iterator[Edit]:
    """
    >>> [str(edit) for edit in of("def f(x): return x + 0.5")]
    ['term: `x + 0.5` to `x`', 'term: `x + 0.5` to `x - 0.5`', 'constant: `0.5` to `0.505`']
    """
    original, nodes = _parsed(source)
    sizes = _sizes(original)
    for (position, node), (kind, changes) in itertools.product(enumerate(nodes), KINDS.items()):
        for number, after in enumerate(changes(node, sizes)):
            function, own = _parsed(source)
            new = list(changes(own[position], sizes))[number]
            mutated = ast.unparse(_Replacing(own[position], new).visit(function))
            line = getattr(node, "lineno", 0)
            yield Edit(kind, original.name, line, ast.unparse(node), ast.unparse(after), mutated)


def in_turns(edits: Collection[Edit], seed: str) -> list[Edit]:
    """Shuffled, with one of each kind after another."""
    shuffled = random.Random(seed).sample(list(edits), len(edits))
    by_kind = ([edit for edit in shuffled if edit.kind == kind] for kind in KINDS)
    return [edit for turn in itertools.zip_longest(*by_kind) for edit in turn if edit]
