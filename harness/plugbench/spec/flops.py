"""An op's arithmetic: stated as a formula in the names of its sizes, or counted by PyTorch."""

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plugbench.core import extents
from plugbench.core.errors import UsageError
from plugbench.core.extents import Extent

_HOW = "Write it as 2*M*N*K, with numbers, the names of sizes, + - * / ** ( ), log2 and sqrt."


def parse(given: Any) -> Extent:
    if (found := extents.parse(str(given))) is None:
        raise UsageError(f"The flops {given!r:.80} are malformed. {_HOW}")
    return found


def at(formula: Extent, sizes: Mapping[str, int]) -> float:
    """
    >>> at(parse("2 × M*N^2 + log2(M)"), {"M": 8, "N": 10})
    1603.0
    """
    if unknown := [name for name in extents.names(formula) if name not in sizes]:
        known = f"Use one of: {' '.join(sizes)}." if sizes else "Name it in one, or give a number."
        raise UsageError(f"The flops name {unknown[0]}, which is in no shape. {known}")
    if not 0 <= (found := extents.value_at(formula, sizes)) < 1e24:
        where = ", ".join(f"{name}={size}" for name, size in sizes.items())
        raise UsageError(f"The flops {formula} give no count{f' at {where}' if where else ''}.")
    return float(found)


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
