"""Runs a reference in fp64, but rounds each result on its way to fp32, up or down at random.

So it errs as a kernel might, however it orders its steps: `position + offset` loses what fp32 loses
at that position. A value that fp32 holds stays as it is, so whole numbers and copies stay exact.
This sees every operator of torch, and in numpy whatever is computed from an input.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from plugbench.core import arrays
from plugbench.core.plan import Array
from plugbench.spec import precision

_Factors = Callable[[tuple[int, ...]], Array]


def call(function: Callable[..., Any], seed: int, /, *args: Any, **named: Any) -> Any:
    generator = np.random.default_rng(seed)

    def factors(shape: tuple[int, ...]) -> Array:
        return 1 + precision.FP32.rounding * generator.uniform(-1, 1, shape)

    if any(map(arrays.is_torch, (*args, *named.values()))):
        with _torch_mode(factors):
            return function(*args, **named)
    own = _numpy_class(factors)

    def seen(x: Any) -> Any:
        return x.view(own) if isinstance(x, np.ndarray) else x

    return function(*map(seen, args), **{name: seen(x) for name, x in named.items()})


def _numpy_class(factors: _Factors) -> type:
    class Rounding(np.ndarray[Any, Any]):
        def __array_wrap__(self, array: Any, *_: Any) -> Any:
            x = np.asarray(array)
            if x.dtype == np.float64 and x.flags.writeable:
                moved = (x * factors(x.shape)).astype(np.float32)
                np.copyto(x, moved, where=x.astype(np.float32) != x)
            return x.view(Rounding)

        def __array_function__(self, *arguments: Any) -> Any:
            found = super().__array_function__(*arguments)
            return self.__array_wrap__(found) if type(found) is np.ndarray else found

    return Rounding


def _torch_mode(factors: _Factors) -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    torch = sys.modules["torch"]

    class Rounding(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            found = op(*args, **kwargs or {})
            for x in () if op.is_view else tree_leaves(found):
                if arrays.is_torch(x) and x.dtype == torch.float64:
                    moved = x * torch.as_tensor(factors(x.shape), device=x.device)
                    x.copy_(torch.where(x.float() == x, x, moved.float()))
            return found

    return Rounding()
