"""What is to be checked, and how.

Each option is declared once, on its field. The command line, check files, the arguments in Python,
`repeat` commands and `--write-checks` all follow from that, in the order of the fields.
"""
# ruff: noqa: RUF009, since `Option.field` gives a dataclass's field

import math
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal

from plugbench.core import array_files, dtypes
from plugbench.core.array_files import ArrayFile
from plugbench.core.dtypes import DType
from plugbench.core.errors import UsageError
from plugbench.core.extents import Extent
from plugbench.core.ops import Function, Op, Plugin
from plugbench.spec import acceptance, anchors, combinations, inputs, keywords, parsers, shapes
from plugbench.spec import declaration as forms
from plugbench.spec import examples as example_lists
from plugbench.spec import flops as arithmetic
from plugbench.spec import precision as precisions
from plugbench.spec import values as value_kinds
from plugbench.spec.acceptance import Acceptance
from plugbench.spec.combinations import TensorFormat
from plugbench.spec.declaration import INPUTS, NARROW, RIGHT, WHAT, Option, declared, is_given
from plugbench.spec.examples import Example
from plugbench.spec.inputs import InputSpec
from plugbench.spec.precision import Precision
from plugbench.spec.shapes import Limits
from plugbench.spec.values import Mix
from plugbench.trt.fields import with_files
from plugbench.trt.release import Release

MOST_CASES = 2000
MOST_EDGE_BYTES = 32 << 20
IDENTITY = "identity"
SELF: Final = "self"

HostName = Literal["plugin", "engine", "callable"]

_OfAPlugin = partial(Option, only_for="plugin", is_shared=False)
_NamesAPlugin = partial(_OfAPlugin, is_keyword=False)


def piece_named_by(given: object) -> ArrayFile | None:
    """An ONNX file, and what follows its name."""
    file = array_files.named_by(os.fspath(given) if isinstance(given, os.PathLike) else given)
    return file if file and file.path.suffix.lower() == ".onnx" else None


def _reference(given: Any) -> Any:
    if file := piece_named_by(given):
        from plugbench.graphs import piece_files

        path, selector = file.path.absolute(), file.key or ""
        return piece_files.read(path, selector).as_function(str(path), selector)
    if isinstance(given, str) and ":" not in given:
        if (word := given.strip().lower()) not in (IDENTITY, SELF):
            raise UsageError(
                f"Unknown reference {given!r}. Use identity, self, file.py:function or file.onnx."
            )
        return word
    return parsers.function(
        "The reference", "a function of the inputs, 'identity' or 'self'", given
    )


def _tolerance(name: str, kind: str) -> Option:
    return Option(
        f"--{name} [DTYPE=]X",
        f"The {kind} tolerance, for all floats or as in fp16=1e-2, in place of the measured one.",
        RIGHT,
        forms.BY_DTYPE,
        partial(parsers.tolerances, name),
        lambda each: {
            dtype.name: value
            for dtype, value in each.items()
            if (dtype, value) != (dtypes.E5M2, each.get(dtypes.FP8))  # it follows fp8
        },
    )


@dataclass(frozen=True)
class _PluginOptions:
    """Their values are kept in the op: each field is that of `Plugin` with the same name."""

    library: str | None = _NamesAPlugin(
        "",
        "A shared library, or a Python file that registers the plugin.",
        WHAT,
        show=lambda library: Path(library) if "/" in str(library) else str(library),
        anchor=anchors.library,
    ).field()
    name: str = _NamesAPlugin(
        "--plugin NAME",
        "The plugin's name. Without it, the library's plugins are listed.",
        WHAT,
        key="plugin",
    ).field()
    version: str | int | None = _NamesAPlugin(
        "--plugin-version --version V",
        "The plugin's version, if its name has several.",
        WHAT,
        forms.NAME,
    ).field()
    namespace: str | None = _NamesAPlugin(
        "--namespace NAME",
        "The plugin's namespace, if its name has several. --init is given it too.",
        WHAT,
    ).field()
    init: str | None = _NamesAPlugin(
        "--init FUNCTION",
        "A function of the library or Python file to call first, such as initTrtLlmPlugins.",
        WHAT,
    ).field()
    fields: Mapping[str, Any] | None = Option(
        "--field NAME[:TYPE]=VALUE",
        "Set a plugin field to numbers, text or a .npy file, as in scale=2. With a type, as in "
        "axes:int32=1,2, the plugin need not declare it. For a callable, a keyword for it, its "
        "constructor or its reference, which may use named sizes, as in scale=1/sqrt(D).",
        WHAT,
        forms.TABLE,
        parsers.fields,
        anchor=with_files,
        is_shared=False,
    ).field()
    tensorrt: str | None = _OfAPlugin(
        "--tensorrt VERSION",
        "The TensorRT that the library was built for, such as 11, if it does not say.",
        WHAT,
        forms.NAME,
        lambda given: str(Release.parse(given)),
    ).field()
    shape_inputs: Mapping[str, tuple[int, ...]] | None = _OfAPlugin(
        "--shape-input NAME=N,...",
        "The values of a V3 plugin's shape input, as in size=2,3.",
        INPUTS,
        forms.TABLE,
        parsers.shape_inputs,
    ).field()
    host_inputs: tuple[str, ...] = _OfAPlugin(
        "--host-input NAME",
        "An input that the plugin reads from host memory.",
        INPUTS,
        forms.LIST,
        parsers.names,
    ).field(())


@dataclass(frozen=True, kw_only=True)
class Options:
    op: Op = Option(
        "",
        "The callable to check, as FILE.py:FUNCTION.",
        WHAT,
        anchor=anchors.function,
        is_shared=False,
        is_keyword=False,
    ).field()
    build: str | None = Option(
        "",
        "The command that builds the op, for `compare --revisions`.",
        WHAT,
        is_shared=False,
        is_keyword=False,
    ).field()
    examples: tuple[Example, ...] = Option(
        "--input SPEC",
        f"One for each input: {inputs.FORMS}. NAME:none leaves an optional one out. "
        "For a model, NAME is a tensor's.",
        INPUTS,
        forms.LIST,
        lambda given: tuple(example_lists.parse([tuple(given)])),
        lambda examples: examples[0].as_inputs(),
        anchor=anchors.inputs,
        is_keyword=False,
        key="inputs",
    ).field(())
    task: Path | None = Option(
        "--task FILE",
        "Take the inputs and the reference from a KernelBench problem, or from a definition of "
        "SOL-ExecBench or flashinfer-bench.",
        INPUTS,
        parse=parsers.path,
        anchor=anchors.path,
    ).field()
    workloads: Path | None = Option(
        "--workloads FILE",
        "The definition's workloads, as JSONL. [default: those that are kept beside it]",
        INPUTS,
        parse=parsers.path,
        anchor=anchors.path,
    ).field()
    generator: Function | Callable[..., Any] | None = Option(
        "--generator FILE.py:FUNCTION",
        "fn(rng, B, T) makes some or all inputs, from a numpy Generator and the sizes that it "
        "names. It returns a dict of arrays, or None where those sizes make no sense.",
        INPUTS,
        parse=partial(parsers.function, "The generator", "fn(rng, ...), which returns a dict"),
        anchor=anchors.function,
        by_op_type=True,
    ).field()
    reference: Function | Callable[..., Any] | Literal["identity", "self"] | None = Option(
        "--reference FILE.py:FUNCTION|FILE.onnx|identity|self",
        "What computes the expected outputs. identity expects a copy of the inputs. self only "
        "holds each type and format against the op's own linear fp32. For a model, give the "
        "original from before its plugins were put in; or put an op type or a node's name first, "
        "as in Norm=ref.py:norm. A bare self is for every plugin without one.",
        RIGHT,
        parse=_reference,
        anchor=anchors.function,
        by_op_type=True,
        is_keyword=False,
    ).field()
    canonical: Function | Callable[..., Any] | None = Option(
        "--canonical FILE.py:FUNCTION",
        "fn(outputs, inputs) gives the arrays to compare: cut short, sorted or looked up.",
        RIGHT,
        parse=partial(parsers.function, "The canonical function", "fn(outputs, inputs)"),
        anchor=anchors.function,
        by_op_type=True,
    ).field()
    device: str | None = Option(
        "--device cpu|N|all",
        "Where to run. Several check files are spread over `all`, or over a list such as 0,1. "
        "[default: GPU 0 for a plugin, if there is one; else cpu]",
        NARROW,
        forms.NAME,
        str,
    ).field()
    """As it was asked for."""
    host: HostName = _OfAPlugin(
        "--host plugin|engine",
        "Call the plugin's methods directly, or build engines around it. [default: plugin]",
        WHAT,
    ).field("plugin")
    only: tuple[TensorFormat, ...] | None = Option(
        "--only FORMAT,...",
        "Run only these types and formats of a plugin, inputs first, as in fp16.chw2,fp32.",
        NARROW,
        parse=lambda given: combinations.parse(str(given)),
        show=lambda formats: ",".join(map(str, formats)),
        only_for="plugin",
    ).field()
    tactic: int | None = _OfAPlugin(
        "--tactic N",
        "Run only this tactic of a V3 plugin.",
        NARROW,
        forms.WHOLE,
        lambda given: parsers.number("The tactic", given, "1", whole=True, least=-(2**31)),
    ).field()
    rtol: Mapping[DType, float] = _tolerance("rtol", "relative").field({})
    atol: Mapping[DType, float] = _tolerance("atol", "absolute").field({})
    returns: bool | None = Option(
        "--returns",
        "The op is op(*inputs), and returns its results. [default: as its signature suggests]",
        WHAT,
        forms.SWITCH,
        partial(parsers.switch, "returns"),
        only_for="callable",
        is_shared=False,
    ).field()
    precision: Precision | None = Option(
        "--precision NAME",
        f"The coarsest arithmetic that the op is meant to use: {precisions.NAMES}.",
        RIGHT,
        parse=precisions.parse,
        show=lambda precision: precision.name,
    ).field()
    values: Mix = Option(
        "--values KIND",
        f"Draw only this kind of values: {value_kinds.NAMES}.",
        NARROW,
        parse=value_kinds.parse,
        show=value_kinds.name_of,
    ).field(())
    in_place: Mapping[int, int] = Option(
        "--in-place OUTPUT=INPUT",
        "An output that shares an input's memory, as in 0=x.",
        WHAT,
        forms.SWITCH_OR_TABLE,
        is_shared=False,
    ).field({})
    """From an output's position to that of the input whose memory it is."""
    outputs: tuple[InputSpec, ...] = Option(
        "--output SPEC",
        "An output's type and shape, for a callable, where no reference gives them.",
        WHAT,
        forms.LIST,
        parsers.outputs,
        lambda specs: [spec.as_input() for spec in specs],
        anchor=anchors.inputs,
        only_for="callable",
        is_shared=False,
    ).field(())
    sizes: Mapping[str, tuple[int, ...]] = Option(
        "--size NAME=N,...",
        "The values to try for a named size, as in B=1,8; or its limits, as in H=8..4096/8.",
        INPUTS,
        forms.TABLE,
        parsers.sizes,
        lambda sizes: {name: _size(own) for name, own in sizes.items()},
    ).field({})
    """The names that were given values. Those that were given limits are in `limits`."""
    keeps_sizes: bool = Option(
        "--keep-sizes",
        "Shrink no size that is a number, or that --size lists. A model's check has this.",
        INPUTS,
        forms.SWITCH,
        partial(parsers.switch, "keep_sizes"),
        key="keep_sizes",
    ).field(False)
    skip: frozenset[str] = Option(
        "--skip NAME",
        "Leave out any of: SKIPPABLE. For a model, also activations.",
        NARROW,
        forms.LIST,
        parsers.names,
        sorted,
    ).field(frozenset())
    seed: int = Option(
        "--seed N",
        "The seed of the random inputs. [default: 0]",
        INPUTS,
        forms.WHOLE,
        lambda given: parsers.number("The seed", given, "0", whole=True),
    ).field(0)
    timeout_seconds: float = Option(
        "--timeout SECONDS",
        "After this many seconds, a case counts as hung. [default: 30]",
        NARROW,
        forms.NUMBER,
        lambda given: min(parsers.number("The timeout", given, "30", least=0.001), 1e6),
        key="timeout",
    ).field(30.0)
    max_tensor_bytes: int | None = Option(
        "--max-mib N",
        "The largest tensor to run, in MiB. [default: 1024, and 32 for added shapes]",
        NARROW,
        forms.WHOLE,
        lambda given: parsers.number("max_mib", given, "64", whole=True, least=1) << 20,
        lambda nbytes: nbytes >> 20,
        key="max_mib",
    ).field()
    strict: bool = Option(
        "--strict", "Fail on notes too.", RIGHT, forms.SWITCH, partial(parsers.switch, "strict")
    ).field(False)
    accept: tuple[Acceptance, ...] = Option(
        "--accept KIND[:WHERE,...][=REASON]",
        "A known kind of finding, which is shown and fails nothing. WHERE limits it to types, "
        "formats or edges, as in 'unwritten:fp16,odd=the tail is not copied yet'.",
        RIGHT,
        forms.ADDED_LIST,
        acceptance.parse,
        lambda each: list(map(str, each)),
    ).field(())
    flops: Extent | None = Option(
        "--flops EXPR",
        "The op's arithmetic in the names of its sizes, as in 2*M*N*K.",
        forms.OUTPUT,
        forms.FORMULA,
        arithmetic.parse,
        str,
        by_op_type=True,
    ).field()

    fields: Mapping[str, Any] = field(default_factory=dict)
    """Of a callable and its reference, as they were given. A plugin holds its own."""
    limits: Mapping[str, Limits] = field(default_factory=dict)
    folder: Path = field(default_factory=Path.cwd)
    """The one that the check was started in."""
    has_yardsticks: bool = True
    """Whether a time is held against `memcpy`, the reference and the roofline."""
    on_gpu: bool = False
    left_out: tuple[str, ...] = ()
    """What a task asks for and cannot be run, in sentences."""
    uses_cudnn: bool = False
    """Whether a task's reference does, and so computes in tf32 on a GPU."""

    @property
    def task_weight_bytes(self) -> int:
        """Of a task's largest input whose shape is the same in every case."""
        specs = [spec for spec in self.examples[-1].inputs if self.task and not spec.symbols]
        sizes = (s.dtypes[0].nbytes(math.prod(shapes.at(s.shapes[0], {}))) for s in specs)
        return max(sizes, default=0)

    @property
    def most_edge_bytes(self) -> int:
        """Of an input, at a shape that the sweep adds."""
        return self.max_tensor_bytes or max(MOST_EDGE_BYTES, self.task_weight_bytes)

    @property
    def keywords(self) -> dict[str, Any]:
        """The values of the fields."""
        specs = (spec for example in self.examples for spec in example.inputs)
        sizes = {name for spec in specs for name in spec.symbols} if self.fields else ()
        return keywords.values_of(self.fields, {*sizes, *self.sizes, *self.limits})

    @property
    def sizes_in_fields(self) -> set[str]:
        return keywords.sizes_in(tuple(self.keywords.values()))

    @property
    def has_torch_examples(self) -> bool:
        return any(spec.torch_device for example in self.examples for spec in example.inputs)

    @property
    def moves_noise(self) -> bool:
        """Whether a case can do without arrays on the host, so that its size costs little."""
        specs = [spec for example in self.examples for spec in example.inputs]
        is_drawn = not any(
            one.array is not None
            or one.bounds
            or one.order
            or any(dtype == dtypes.BOOL or dtype.is_coded for dtype in one.dtypes)
            for one in specs
        )
        is_exact = not (self.in_place or self.rtol or self.atol or self.canonical or self.values)
        return self.reference == IDENTITY and is_drawn and is_exact and not self.generator


OF_A_PLUGIN, OF_A_CHECK = declared(_PluginOptions), declared(Options)
OPTIONS = OF_A_PLUGIN | OF_A_CHECK
OF_A_TASK = ("inputs", "generator", "reference", "outputs")
"""The options that a task sets."""


def settings_of(options: Options, also: Collection[str] = ()) -> dict[str, Any]:
    """Those that give these options, with their first example.

    One that has its default is left out, unless its key is in `also`.
    """
    values = {**vars(options), "sizes": {**options.sizes, **options.limits}}
    values["fields"] = keywords.as_text(options.fields)
    if is_plugin := isinstance(options.op, Plugin):
        values |= {**vars(options.op), "op": None}
    found = {}
    for key, option in OPTIONS.items():
        value = values[option.name] if option.suits(is_plugin=is_plugin) else None
        if (is_given(value) or value is False) and (value != option.default or key in also):
            found[key] = option.show(value)
    return {key: one for key, one in found.items() if not (options.task and key in OF_A_TASK)}


def _size(given: tuple[int, ...] | Limits) -> str:
    if isinstance(given, Limits):
        return str(given) if given.is_stated else f"~{given}"
    return ",".join(map(str, given))


def require_few(cases: int) -> None:
    if cases > MOST_CASES:
        raise UsageError(
            f"The sweep has more than the limit of {MOST_CASES:,} cases. Give fewer dtypes, "
            "shapes or sizes, or split it into several checks."
        )
