"""Which sizes of a faulty case may be cut, and how far, with its inputs still valid.

A name that the sweep is free to choose may always be cut. A number, or a name with listed values,
is all that the user promised. It is cut only where nothing suggests that something else needs it.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plugbench.cases import free_sizes
from plugbench.cases.case import SweepCase
from plugbench.cases.point import Point
from plugbench.checking.attempts import BRIEF
from plugbench.checking.examiner import Examiner
from plugbench.core import extents
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.extents import Extent
from plugbench.core.finding import Fault
from plugbench.core.ops import Plugin
from plugbench.spec.options import Options
from plugbench.trt import fields

_FEW = 32
_OURS = "#"
"""Starts the name that stands for a number."""


class Cuts(NamedTuple):
    point: Point
    """With a name for each number."""
    floors: dict[str, int]
    """Of the names that may be cut."""


def of(examiner: Examiner, case: SweepCase, *, is_tied: bool) -> Cuts:
    """With `is_tied`, equal numbers are cut together. Only a single input's are also cut alone."""
    options, reference = examiner.options, examiner.reference
    point = _named(case.point, is_tied)
    if not is_tied and (point.inputs[1:] or reference.is_own):
        return Cuts(point, {})
    pinned = {*options.sizes, *options.examples[point.example].sizes}
    kept, least = _needed_by_integers(point)
    kept |= {
        *_in_fields(options),
        *(
            one.value
            for one in options.examples[point.example].scalars.values()
            if type(one.value) is int
        ),
    }
    floors = {}
    for name, size in point.sizes.items():
        floor = min(size, free_sizes.unit_of(point, name, options))
        if not (name.startswith(_OURS) or name in pinned):
            floors[name] = floor
        elif not _lengths_of(point, name) & kept and _may_cut(
            examiner, replace(case, point=point), name
        ):
            floors[name] = max(floor, min(size, least))
    return Cuts(point, {name: floor for name, floor in floors.items() if floor < point.sizes[name]})


def _named(point: Point, is_tied: bool) -> Point:
    sizes = {name: size for name, size in point.sizes.items() if not name.startswith(_OURS)}

    def named(position: int, axis: int, term: Extent) -> Extent:
        if point.inputs[position].is_fixed or not (
            isinstance(term, int) or str(term).startswith(_OURS)
        ):
            return term
        size = point.shapes[position][axis]
        sizes[name := f"{_OURS}{size}" if is_tied else f"{_OURS}{position}.{axis}"] = size
        return name

    terms = tuple(
        tuple(named(position, axis, term) for axis, term in enumerate(own))
        for position, own in enumerate(point.terms)
    )
    return replace(point, terms=terms, sizes=sizes)


def _lengths_of(point: Point, name: str) -> set[int]:
    """Of the axes that have that name."""
    terms = (term for own in point.terms for term in own if name in extents.names(term))
    return {extents.at(term, point.sizes) for term in terms}


def _needed_by_integers(point: Point) -> tuple[set[int], int]:
    """The lengths of axes that must stay, and the least that the others may have.

    Integers that do not follow the sizes may be indices, lengths or offsets into any axis, or into
    several at once. A reference seldom fails on them, since a slice just ends early.
    """
    axes = {size for shape in point.shapes for size in shape}
    kept, least = set[int](), 1
    for position, spec in enumerate(point.inputs):
        if point.dtypes[position].numpy.kind not in "iu":
            continue
        shape, most = point.shapes[position], 0
        if any(isinstance(one, str) and one.startswith(_OURS) for one in point.terms[position]):
            kept |= {n for size in shape if size - 1 in axes and size > 2 for n in (size - 1, size)}
        if spec.array is not None:
            most = int(spec.array.max(initial=0))
            kept |= {*shape, *(size - 1 for size in shape), int(spec.array.sum())}
        elif spec.bounds and isinstance(spec.bounds[1], (int, float)):
            most = int(spec.bounds[1])
            if bounded := axes & {most, most + 1}:
                kept, most = kept | bounded, 0
        if point.dtypes[position].itemsize > 1 and point.inputs[1:]:
            kept |= {size for size in axes if size <= most}
            least = max(least, most + 1)
    return kept, least


def _in_fields(options: Options) -> Iterator[int]:
    """A field may state a size, or hold weights of one."""
    given = options.op.fields if isinstance(options.op, Plugin) else options.fields
    for key, value in (given or {}).items():
        with contextlib.suppress(UsageError, ValueError):
            own = np.asarray(fields.in_python(key, value))
            yield from (*own.shape, own.size) if own.size > 1 else ()
            if own.dtype.kind in "iu" and own.size <= 8:
                yield from own.ravel().tolist()


def _may_cut(examiner: Examiner, case: SweepCase, name: str) -> bool:
    options, point = examiner.options, case.point
    is_number = name.startswith(_OURS)
    if options.task:
        return not (is_number or name in point.unshaped)
    if options.keeps_sizes or (options.outputs and is_number):
        return False
    if generator := examiner.attempts.jobs.generator:
        return not is_number and generator.takes(name)
    if is_number and examiner.reference.outline.is_class:  # it has weights of that size
        return point.terms[0][:1] == (name,)
    if examiner.reference.is_identity or not is_number:
        return True
    if examiner.reference.is_own:  # nothing can say which sizes must agree, but rows seldom must
        return len({*point.shapes}) == 1 or point.terms[0][:1] == (name,)
    # Not near 1, which a reference would broadcast against a size that it must agree with.
    size = point.sizes[name]
    others = (size - 1, size // 2) if size > _FEW else (size + 1, 2 * size)
    return any(_is_taken(examiner, replace(case, point=point.at({name: n}))) for n in others)


def _is_taken(examiner: Examiner, case: SweepCase) -> bool:
    """By the reference."""
    try:
        examiner.attempts.job(case, BRIEF)
    except (CannotRun, UsageError):
        return False
    except Fault:
        pass
    return True
