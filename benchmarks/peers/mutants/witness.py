"""A slow search for an input on which a mutant is wrong and its original is right.

It shares only the parser of inputs with plugbench. Sizes are random within their limits. Floats are
finite, at any scale from 1e-6 to 1e3, and within a stated range. A mutant is wrong if it crashes,
hangs, or touches memory outside its tensors. It is also wrong if it is off by more than four times
the original's worst error, plus 1e-4 (in fp16, 1/64) of the result or of its root mean square.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mutants import references
from mutants.catalogue import FLOATS, Kernel
from plugbench.core import extents
from plugbench.spec import inputs, shapes
from plugbench.spec.inputs import InputSpec

DRAWS = 96
_SHARES = {"fp32": 1e-4, "fp16": 1 / 64}
_TIMES_THE_ORIGINAL = 4

Op = Callable[..., Any]


class StrayAccess(BaseException):
    """Triton's interpreter wraps every `Exception` in one of its own."""


class Draw(NamedTuple):
    words: str
    inputs: list[Tensor]
    exact: list[Tensor]
    allowed: list[Tensor]


def results(op: Op, given: Sequence[Tensor]) -> list[Tensor]:
    """What it returns, and then its inputs, which it may have changed."""
    own = [x.clone() for x in given]
    found = op(*own)
    return [*([found] if torch.is_tensor(found) else found or ()), *own]


def exact_results(kernel: Kernel, given: Sequence[Tensor]) -> list[Tensor]:
    wide = [x.double() if x.is_floating_point() else x for x in given]
    return results(getattr(references, kernel.name), wide)


def _size(limits: shapes.Limits, rng: random.Random) -> int:
    assert limits.most
    size = round(math.exp(rng.uniform(math.log(limits.least), math.log(limits.most))))
    power = 1 << size.bit_length()
    return limits.nearest(rng.choice([size, size, power - 1, power, power + 1, limits.most]))


def _floats(shape: Sequence[int], rng: random.Random) -> Tensor:
    scale = rng.choice([1, 10 ** rng.uniform(-6, 3)])
    x = scale * rng.choice([torch.randn, torch.randn, torch.rand])(shape)
    if rng.random() < 0.2:
        x += rng.choice([-1, 1]) * scale * 10 ** rng.uniform(0, 2)
    if rng.random() < 0.2:
        x *= torch.rand(shape) < 0.5
    return x


def _tensor(spec: InputSpec, sizes: Mapping[str, int], floats: str, draw: Op) -> Tensor:
    shape, own = shapes.at(spec.shapes[0], sizes), {one.name: one for one in spec.dtypes}
    dtype = getattr(torch, own.get(floats, spec.dtypes[0]).numpy.name)
    if not spec.bounds:
        return draw(shape).to(dtype)
    low, high = (extents.value_at(end, sizes) for end in spec.bounds)
    if dtype.is_floating_point:
        spread = torch.empty(shape).uniform_(low, high)
        return random.choice([spread, draw(shape).clamp(low, high)]).to(dtype)
    if spec.is_distinct:
        return (torch.randperm(int(high - low) + 1)[: shape[0]] + int(low)).to(dtype)
    return torch.randint(int(low), int(high) + 1, shape).to(dtype)


def tensors(kernel: Kernel, sizes: Mapping[str, int], floats: str, draw: Op) -> list[Tensor]:
    """`draw` gives floats of a shape."""
    specs = (inputs.spec_of(text, position) for position, text in enumerate(kernel.specs))
    return [_tensor(spec, sizes, floats, draw) for spec in specs]


def draws(kernel: Kernel, original: Op) -> Iterator[Draw]:
    """Those on which the original is finite, and within a tenth of the exact results."""
    rng = random.Random(kernel.name)
    torch.manual_seed(0)
    random.seed(0)
    for _ in range(DRAWS):
        sizes = {name: _size(limits, rng) for name, limits in kernel.limits_by_name.items()}
        floats = rng.choice(FLOATS)
        given = tensors(kernel, sizes, floats, lambda shape: _floats(shape, rng))
        exact, allowed = exact_results(kernel, given), []
        for own, wanted in zip(results(original, given), exact, strict=True):
            error, size = (own - wanted).abs().max(), wanted.double().square().mean().sqrt()
            if not error <= size / 10:
                break
            share = _SHARES[floats] * wanted.abs().clamp(min=size)
            least = torch.finfo(own.dtype).tiny if own.is_floating_point() else 0
            allowed.append(_TIMES_THE_ORIGINAL * error + share * own.is_floating_point() + least)
        else:
            yield Draw(f"{floats} at {sizes}", given, exact, allowed)


def is_wrong(op: Op, draw: Draw, device: str) -> bool:
    found = results(op, [x.to(device) for x in draw.inputs])
    each = zip(found, draw.exact, draw.allowed, strict=True)
    return not all(((own.cpu() - exact).abs() <= allowed).all() for own, exact, allowed in each)
