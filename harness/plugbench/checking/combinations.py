"""A tensor's type and format together, and which of them a builder could give a plugin."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from plugbench.core import dtypes, formats
from plugbench.core.dtypes import BF16, FP8, FP16, FP32, INT8, INT32, DType
from plugbench.core.errors import UsageError
from plugbench.core.plan import Tensor

MOST = 128
_MOST_QUESTIONS = 20_000

# The least rank, and the types, that TensorRT defines each format for.
_DEFINED = {
    "chw2": (3, (FP16, BF16)),
    "hwc8": (3, (FP16, BF16)),
    "chw4": (3, (FP16, INT8)),
    "chw16": (3, (FP16, INT8)),
    "chw32": (3, (FP32, FP16, INT8, INT32)),
    "dhwc8": (4, (FP16, BF16)),
    "cdhw32": (4, (FP16, INT8)),
    "hwc": (3, (FP32, dtypes.UINT8)),
    "hwc16": (3, (FP16,)),
    "dhwc": (4, (FP32,)),
}


class TensorFormat(NamedTuple):
    dtype: DType
    format: int = formats.LINEAR

    def __str__(self) -> str:
        return formats.label(self.dtype.name, formats.NAMES[self.format]).replace(" ", ".")


Combination = tuple[TensorFormat, ...]
"""The inputs', then the outputs'."""

Choices = Sequence[Sequence[TensorFormat]]
"""For each tensor, with the one that was asked for first."""


def parse(text: str) -> Combination:
    """
    >>> [str(option) for option in parse("half.CHW2, fp32")]
    ['fp16.chw2', 'fp32']
    """
    found = []
    for part in text.lower().split(","):
        dtype, _, name = part.strip().partition(".")
        if name not in ("", "linear", *_DEFINED):
            raise UsageError(f"Unknown format {name!r}. Use one of: linear {' '.join(_DEFINED)}.")
        found.append(TensorFormat(dtypes.parse(dtype), formats.NAMES.index(name or "linear")))
    return tuple(found)


def choices_for(tensors: Sequence[Tensor], major_version: int, batch_axes: int = 0) -> Choices:
    return [choices(t.dtype, len(t.shape) - batch_axes, major_version) for t in tensors]


def choices(dtype: DType, rank: int, major_version: int) -> list[TensorFormat]:
    """A builder converts among the floats and int8, and never converts an integer."""
    others = (FP32, FP16, BF16, FP8, INT8) if dtype.is_float else ()
    types = [d for d in dict.fromkeys((dtype, *others)) if d in dtypes.in_tensorrt(major_version)]
    return [TensorFormat(one) for one in types] + [
        TensorFormat(one, formats.NAMES.index(name))
        for one in types
        for name, (least_rank, defined) in _DEFINED.items()
        if rank >= least_rank and one in defined and (major_version >= 10 or name != "dhwc")
    ]


def in_formats(tensors: Sequence[Tensor], chosen: Combination) -> list[Tensor]:
    """Tensors past the end of the combination stay as they are."""
    pairs = zip(tensors, chosen, strict=False)
    return [
        *(replace(t, dtype=f.dtype, format=f.format) for t, f in pairs),
        *tensors[len(chosen) :],
    ]


def _search(options: Choices, accepts_last: Callable[[Combination], bool]) -> Iterator[Combination]:
    """Asks position by position, as a builder does."""
    waiting: list[Combination] = [(option,) for option in reversed(options[0])]
    for _ in range(_MOST_QUESTIONS):
        if not waiting:
            return
        chosen = waiting.pop()
        if not accepts_last(chosen):
            continue
        if len(chosen) == len(options):
            yield chosen
        else:
            waiting += [(*chosen, option) for option in reversed(options[len(chosen)])]


def accepted(
    options: Choices, accepts_last: Callable[[Combination], bool]
) -> tuple[list[Combination], bool]:
    """The combinations, and whether those are all.

    If there are too many, a few are kept that still give each tensor every one of its formats.
    """
    found = list(itertools.islice(_search(options, accepts_last), MOST + 1))
    if 0 < len(found) <= MOST:
        return found, True
    cover: dict[Combination, None] = dict.fromkeys(found[:1])
    for position, own in enumerate(options):
        for option in own:
            alike = [sorted(one, key=option.__ne__) for one in options]
            for order in (alike, options):
                pinned = [*order[:position], [option], *order[position + 1 :]]
                cover.update(dict.fromkeys(itertools.islice(_search(pinned, accepts_last), 1)))
    return list(cover), not cover


def one_at_a_time(options: Choices, builds: Callable[[Combination], bool]) -> list[Combination]:
    """For trial builds: each format for all tensors that can have it, then for one tensor alone."""

    def throughout(option: TensorFormat) -> Combination:
        return tuple(option if option in own else own[0] for own in options)

    # A weakly typed network reports any float output as fp32, so both are a place to start from.
    floats = [own[0] for own in options if own[0].dtype.is_float]
    usual = [*map(throughout, floats[:1]), tuple(own[0] for own in options)]
    every = [*usual, *(throughout(option) for own in options for option in own)]
    tried = {chosen: builds(chosen) for chosen in dict.fromkeys(every)}
    found = [chosen for chosen in every if tried[chosen]]
    for base in [chosen for chosen in usual if tried[chosen]] or found[:1] or usual:
        for position, own in enumerate(options):
            varied = ((*base[:position], option, *base[position + 1 :]) for option in own)
            tried |= {chosen: builds(chosen) for chosen in varied if chosen not in tried}
    return [chosen for chosen, is_built in tried.items() if is_built]
