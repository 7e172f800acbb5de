"""An op's arithmetic: stated as a formula in the names of its sizes, or counted by PyTorch."""

import ast
import importlib
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from plugbench.core.errors import UsageError

_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,
}
_FUNCTIONS: dict[str, Callable[[float], float]] = {"log2": math.log2, "sqrt": math.sqrt}
_HOW = "Write it as 2*M*N*K, with numbers, the names of sizes, + - * / ** ( ), log2 and sqrt."
_LONGEST = 300


@dataclass(frozen=True)
class Formula:
    """
    >>> Formula.parse("2 × M*N^2 + log2(M)").at({"M": 8, "N": 10})
    1603.0
    """

    text: str

    @classmethod
    def parse(cls, given: Any) -> "Formula":
        text = " ".join(str(given).replace("×", "*").replace("^", "**").split())
        try:
            nodes = list(ast.walk(ast.parse(text, mode="eval"))) if len(text) <= _LONGEST else []
        except (SyntaxError, ValueError):
            nodes = []
        if not (nodes and all(map(_is_allowed, nodes))):
            raise UsageError(f"The flops {given!r:.80} are malformed. {_HOW}")
        return cls(text)

    def at(self, assignment: Mapping[str, int]) -> float:
        def value(node: ast.expr) -> float:
            match node:
                case ast.Constant(int() | float() as number):
                    return float(number)
                case ast.BinOp(left, how, right):
                    return _OPERATORS[type(how)](value(left), value(right))
                case ast.Call(ast.Name(name), [argument]):
                    return _FUNCTIONS[name](value(argument))
                case ast.Name(name) if name in assignment:
                    return assignment[name]
            names = " ".join(assignment)
            known = f"Use one of: {names}." if names else "Name it in one, or give a number."
            raise UsageError(f"The flops name {ast.unparse(node)}, which is in no shape. {known}")

        try:
            found = float(value(ast.parse(self.text, mode="eval").body))
        except UsageError:
            raise
        except (ArithmeticError, ValueError):
            found = math.nan
        if not 0 <= found < 1e24:
            where = ", ".join(f"{name}={size}" for name, size in assignment.items())
            raise UsageError(
                f"The flops {self.text} give no count{f' at {where}' if where else ''}."
            )
        return found


def _is_allowed(node: ast.AST) -> bool:
    match node:
        case ast.Constant(number):
            return type(number) in (int, float)
        case ast.Call(ast.Name(name), [_], []):
            return name in _FUNCTIONS
    return isinstance(node, (ast.Expression, ast.BinOp, ast.Name, ast.Load, *_OPERATORS))


def counted(work: Callable[[], object]) -> float | None:
    """Of the products, convolutions and attention that it does. None if it returns None."""
    aten = importlib.import_module("torch").ops.aten
    on_cpu = getattr(aten, "_scaled_dot_product_flash_attention_for_cpu", None)  # it has no count
    mode = importlib.import_module("torch.utils.flop_counter").FlopCounterMode
    with mode(display=False, custom_mapping={on_cpu: _of_attention} if on_cpu else {}) as counter:
        has_run = work() is not None
    return float(counter.get_total_flops()) if has_run else None


def _of_attention(q: Sequence[int], k: Sequence[int], v: Sequence[int], *_: Any, **__: Any) -> int:
    return 2 * math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])
