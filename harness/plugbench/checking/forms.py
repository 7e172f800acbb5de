"""A tensor's type and format together, and which of them a builder could give a plugin."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from plugbench import formats
from plugbench.checking import elements
from plugbench.dtypes import BF16, FP8, FP16, FP32, INT8, INT32, DType
from plugbench.errors import UsageError

MOST_COMBINATIONS = 128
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
    "hwc": (3, (FP32, elements.UINT8)),
    "hwc16": (3, (FP16,)),
    "dhwc": (4, (FP32,)),
}


class Form(NamedTuple):
    dtype: DType
    format: int = formats.LINEAR

    def __str__(self) -> str:
        return formats.label(self.dtype.name, formats.NAMES[self.format]).replace(" ", ".")


Forms = tuple[Form, ...]
"""The inputs', then the outputs'."""

Choices = Sequence[Sequence[Form]]
"""For each tensor, with the one that was asked for first."""


def parse(text: str) -> Forms:
    """
    >>> [str(form) for form in parse("half.CHW2, fp32")]
    ['fp16.chw2', 'fp32']
    """
    found = []
    for part in text.lower().split(","):
        dtype, _, name = part.strip().partition(".")
        if name not in ("", "linear", *_DEFINED):
            raise UsageError(f"Unknown format {name!r}. Use one of: linear {' '.join(_DEFINED)}.")
        found.append(Form(elements.parse(dtype), formats.NAMES.index(name or "linear")))
    return tuple(found)


def choices(dtype: DType, rank: int, *, before_10: bool) -> list[Form]:
    """A builder converts among the floats and int8, and never converts an integer."""
    known = elements.IN_TENSORRT[:6] if before_10 else elements.IN_TENSORRT
    others = (FP32, FP16, BF16, FP8, INT8) if elements.is_float(dtype) else ()
    types = [one for one in dict.fromkeys((dtype, *others)) if one in known]
    return [Form(one) for one in types] + [
        Form(one, formats.NAMES.index(name))
        for one in types
        for name, (least_rank, defined) in _DEFINED.items()
        if rank >= least_rank and one in defined and not (before_10 and name == "dhwc")
    ]


def _search(options: Choices, accepts_last: Callable[[Forms], bool]) -> Iterator[Forms]:
    """Asks position by position, as a builder does."""
    waiting: list[Forms] = [(form,) for form in reversed(options[0])]
    for _ in range(_MOST_QUESTIONS):
        if not waiting:
            return
        forms = waiting.pop()
        if not accepts_last(forms):
            continue
        if len(forms) == len(options):
            yield forms
        else:
            waiting += [(*forms, form) for form in reversed(options[len(forms)])]


def accepted(options: Choices, accepts_last: Callable[[Forms], bool]) -> tuple[list[Forms], bool]:
    """The combinations, and whether those are all. Of too many, each tensor's every form stays."""
    found = list(itertools.islice(_search(options, accepts_last), MOST_COMBINATIONS + 1))
    if 0 < len(found) <= MOST_COMBINATIONS:
        return found, True
    cover: dict[Forms, None] = dict.fromkeys(found[:1])
    for position, own in enumerate(options):
        for form in own:
            alike = [sorted(one, key=form.__ne__) for one in options]
            for order in (alike, options):
                pinned = [*order[:position], [form], *order[position + 1 :]]
                cover.update(dict.fromkeys(itertools.islice(_search(pinned, accepts_last), 1)))
    return list(cover), not cover


def one_at_a_time(options: Choices, builds: Callable[[Forms], bool]) -> list[Forms]:
    """For trial builds: each form for all tensors that can have it, then for one tensor alone."""

    def throughout(form: Form) -> Forms:
        return tuple(form if form in own else own[0] for own in options)

    # A weakly typed network reports any float output as fp32, so both are a place to start from.
    floats = [own[0] for own in options if elements.is_float(own[0].dtype)]
    usual = [*map(throughout, floats[:1]), tuple(own[0] for own in options)]
    every = [*usual, *(throughout(form) for own in options for form in own)]
    tried = {forms: builds(forms) for forms in dict.fromkeys(every)}
    found = [forms for forms in every if tried[forms]]
    for base in [forms for forms in usual if tried[forms]] or found[:1] or usual:
        for position, own in enumerate(options):
            varied = ((*base[:position], form, *base[position + 1 :]) for form in own)
            tried |= {forms: builds(forms) for forms in varied if forms not in tried}
    return [forms for forms, is_built in tried.items() if is_built]
