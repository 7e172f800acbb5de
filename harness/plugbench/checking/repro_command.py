"""The command that repeats one case."""

import contextlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from plugbench.cases.case import SweepCase
from plugbench.cases.point import Point
from plugbench.core.array_files import ArrayFile
from plugbench.core.dtypes import FP32
from plugbench.spec import acceptance, printing, shapes, values
from plugbench.spec.inputs import InputSpec
from plugbench.spec.options import OPTIONS, SELF, Options, settings_of

_Form = Literal["swept", "named", "numbers"]


def command(
    options: Options,
    case: SweepCase,
    device: str,
    *,
    is_swept: bool = False,
    ranges: Mapping[int, tuple[int, int]] = {},
) -> str:
    """With `is_swept`, the case's inputs keep their named sizes and all their shapes. `ranges`
    were chosen for its integers, and a small shape alone would not show them again.

    It is a line of Python if something has no name outside the caller's process.
    """
    points = [point for point in (case.after, case.point) if point]
    specs = case.point.inputs
    if not (is_swept or case.after or values.MINUS_ONE in case.values):
        specs = tuple(replace(one, bounds=ranges.get(n, one.bounds)) for n, one in enumerate(specs))
        points = [replace(case.point, inputs=specs)]
    is_named = bool(options.generator or options.sizes_in_fields or options.task)
    is_named |= bool(case.after) and any(spec.order for spec in specs)
    form: _Form = "swept" if is_swept else "named" if is_named else "numbers"
    narrowed = _narrowed(options, case, _inputs(points, form), is_swept)
    if form == "named":
        names = (name for name in case.point.sizes if not name.startswith("#"))
        sizes = {n: tuple(dict.fromkeys(p.sizes[n] for p in points if n in p.sizes)) for n in names}
        narrowed = replace(narrowed, sizes=sizes, limits={})
    scalars = options.examples[case.point.example].scalars
    if options.task and scalars != options.examples[-1].scalars:  # they are its workload's own
        stated = {one.name: one.value for one in scalars.values()}
        narrowed = replace(narrowed, fields={**stated, **options.fields})
    settings = settings_of(replace(narrowed, device=device))
    with contextlib.suppress(printing.Nameless):
        words = printing.words(settings, partial(named, folder=options.folder))
        return shlex.join(["plugbench", "check", *words])
    # Each point may be another example's.
    each = (options.examples[one.example].with_scalars(_inputs([one], form)) for one in points)
    examples = [", ".join(map(_input_in_python, own)) for own in each]
    if options.host != "callable":
        settings.pop("fields", None)  # the op holds them
    reference = options.reference
    positional = [
        f"[{', '.join(f'({example},)' for example in examples)}]",
        repr(reference) if isinstance(reference, str | None) else "reference",
    ]
    arguments = [
        *(() if options.task else positional),
        *(keyword(key, one) for key, one in settings.items() if OPTIONS[key].is_keyword),
    ]
    return f"plugbench.check(op, {', '.join(arguments)})"


def _narrowed(
    options: Options, case: SweepCase, specs: tuple[InputSpec, ...], is_swept: bool
) -> Options:
    """To the case, and to what bears on its finding."""
    used = {name for spec in specs for name in spec.names}
    used |= {*case.point.unshaped} if is_swept else set()
    outputs = []
    for own in options.outputs:
        shape = own.shapes[0]
        shape = shape if is_swept else shapes.at(shape, case.point.sizes)
        outputs.append(InputSpec(name=own.name, dtypes=own.dtypes, shapes=(shape,)))
    if (
        options.reference in (None, SELF) and options.host == "callable"
    ):  # it is held against its fp32
        specs = tuple(map(_with_fp32, specs, case.point.inputs))
    most = options.max_tensor_bytes
    if most or (case.point.nbytes > 1 << 30 and not is_swept):
        most = max(most or 0, case.point.nbytes + 2**20)
    return replace(
        options,
        examples=(replace(options.examples[case.point.example], inputs=specs),),
        only=case.combination,
        tactic=case.tactic or None,
        values=case.values,
        outputs=tuple(outputs),
        sizes={name: own for name, own in options.sizes.items() if name in used},
        limits={name: own for name, own in options.limits.items() if name in used},
        max_tensor_bytes=most,
        build=None,
        strict=False,
        accept=acceptance.without_reasons(options.accept),
        flops=None,
    )


def _with_fp32(spec: InputSpec, given: InputSpec) -> InputSpec:
    kept = [FP32] if FP32 in given.dtypes else []
    return replace(spec, dtypes=tuple(dict.fromkeys([*spec.dtypes, *kept])))


def _inputs(points: Sequence[Point], form: _Form) -> tuple[InputSpec, ...]:
    """The last point's, with the types and shapes of each."""
    found = []
    for position, spec in enumerate(points[-1].inputs):
        spec = replace(spec, dtypes=tuple(dict.fromkeys(one.dtypes[position] for one in points)))
        if form == "named":
            each = [_without_ours(one, position) for one in points]
            is_one = len({*each}) == 1
            spec = replace(spec, shapes=tuple(each[:1] if is_one else each))
        elif form == "numbers":
            ends = [bounds for one in points if (bounds := one.bounds(position))]
            spec = replace(
                spec,
                shapes=tuple(one.shapes[position] for one in points),
                bounds=(max(e[0] for e in ends), min(e[1] for e in ends)) if ends else None,
            )
        found.append(spec)
    return tuple(found)


def _without_ours(point: Point, position: int) -> shapes.SymbolicShape:
    """Shrinking gives names to numbers."""
    pairs = zip(point.terms[position], point.shapes[position], strict=True)
    return tuple(size if str(term).startswith("#") else term for term, size in pairs)


def named(file: ArrayFile, folder: Path | None = None) -> str:
    """Relative if it is below the folder, so that a report holds no more of a path than it must."""
    path = file.path.absolute()
    path = path.relative_to(folder) if folder and path.is_relative_to(folder) else path
    text = str(file._replace(path=path))
    return f"./{text}" if text.startswith("-") else text


def _input_in_python(spec: InputSpec | str) -> str:
    if isinstance(spec, str):
        return repr(spec)
    own = spec.as_input()
    if spec.expression:
        return f"plugbench.Input({own.name!r}, {own.dtype!r}, {own.shape!r}, {spec.expression})"
    return repr(printing.plain(own, named))


def keyword(key: str, setting: Any) -> str:
    """The caller's own function or array is left as a variable of the option's name."""
    with contextlib.suppress(printing.Nameless):
        return f"{key}={key if callable(setting) else repr(printing.plain(setting, named))}"
    return f"{key}={key}"
