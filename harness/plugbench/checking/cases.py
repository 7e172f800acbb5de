"""One case of a sweep, and its result."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from plugbench.checking.combinations import Combination, TensorFormat
from plugbench.checking.sweep import Point
from plugbench.core.dtypes import DType
from plugbench.core.finding import Finding, Note
from plugbench.core.plan import Tensor
from plugbench.core.result import Result
from plugbench.numerics.comparison import Accuracy
from plugbench.numerics.values import Mix

State = Literal["passed", "failed", "not run"]


@dataclass(frozen=True, kw_only=True, eq=False)
class SweepCase:
    point: Point
    forced: Combination | None = None
    """The types and formats that a plugin is given; None for a callable."""
    tactic: int = 0
    after: Point | None = None
    """What the same plugin object is launched at first."""
    is_dense: bool = False
    """Whether given views are made contiguous and aligned."""
    values: Mix = ()
    """The kinds of its values, if they are not ordinary ones."""
    has_plain_decoys: bool = False
    """Whether the real inputs serve as decoys too, since the op takes no others."""
    has_wide_outputs: bool = False
    """Whether a callable's outputs have the very types that numpy widened the reference's to."""
    has_plain_fp8: bool = False
    """Whether fp8 tensors hold their values unscaled, whatever scale the plugin is told."""
    saturates: bool = False
    """Whether the scales of int8 outputs are too small for the largest results."""

    def input_tensors(self, *, keeps_strides: bool = False, may_flip: bool = False) -> list[Tensor]:
        tensors = []
        for spec, own, shape in zip(
            self.point.inputs, self.formats, self.point.shapes, strict=False
        ):
            tensor = Tensor(
                name=spec.name,
                dtype=own.dtype,
                format=own.format,
                shape=shape,
                direction="in",
                on_host=spec.on_host,
            )
            array = spec.array if keeps_strides and not self.is_dense and tensor.elements else None
            if array is not None and not array.flags.c_contiguous:
                strides = tuple(abs(step) // array.itemsize for step in array.strides)
                flipped = tuple(axis for axis, step in enumerate(array.strides) if step < 0)
                tensor = replace(tensor, strides=strides, flipped=flipped * may_flip)
            if array is not None:
                tensor = replace(tensor, shift_bytes=spec.offset * own.dtype.itemsize % 256)
            tensors.append(tensor)
        return tensors

    @property
    def input_types(self) -> tuple[DType, ...]:
        return tuple(one.dtype for one in self.formats[: len(self.point.inputs)])

    @property
    def formats(self) -> Combination:
        return self.forced or tuple(map(TensorFormat, self.point.dtypes))

    @property
    def kernel(self) -> tuple[Combination, int]:
        """What the cases that run the same code have in common."""
        return self.formats, self.tactic

    @property
    def types(self) -> str:
        """As `fp16, int32 -> fp16.chw2`."""
        names, count = list(map(str, self.formats)), len(self.point.inputs)
        sides = " -> ".join(", ".join(side) for side in (names[:count], names[count:]) if side)
        return sides + f" (tactic {self.tactic})" * bool(self.tactic)

    @property
    def shape(self) -> str:
        return str(self.point) + (f" after {self.after}" if self.after else "")


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    """A result as `Report.cases` holds it, with its place in the sweep."""

    swept: SweepCase = field(repr=False)
    checks: Mapping[str, State] = field(default_factory=dict)
    """Without those that do not apply."""
    outputs: tuple[Tensor, ...] = field(default=(), repr=False)
    """Of a case that passed."""
    notes: tuple[Note, ...] = ()
    accuracy: Accuracy | None = None
    """None where bytes are only moved, or there is no reference."""
    other_values: tuple[str, ...] = ()
    """The kinds of values that it passed on, besides ordinary ones."""
    left_out_by: Literal["op", "reference"] | None = None
    """Of an edge that was not run, because one of these failed there."""
    is_unjudged: bool = False
    """Whether it ran, and the reference gave nothing to judge it by."""
    needs_sweep: bool = False
    """Whether its findings need the check's named sizes or other shapes to be shown again."""
    is_excused: bool = False
    """Whether it failed for what may be no fault of the op's, which leaves a check incomplete."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.outcome.findings

    @property
    def reasons(self) -> dict[str, str]:
        """For each check that was not run."""
        return {
            n: self.outcome.not_run[n] for n, state in self.checks.items() if state == "not run"
        }

    @property
    def types(self) -> str:
        return self.swept.types

    @property
    def shape(self) -> str:
        return self.swept.shape

    @property
    def id(self) -> str:
        return f"{self.types} at {self.shape}"

    def to_json(self) -> dict[str, Any]:
        outcome = self.outcome
        return {
            "id": self.id,
            "example": self.swept.point.example,
            "types": self.types,
            "tactic": self.swept.tactic,
            "shape": self.shape,
            "edge": self.swept.point.edge,
            "verdict": outcome.verdict,
            "reason": outcome.reason,
            "findings": [finding.to_json() for finding in self.findings],
            "checks": dict(self.checks),
            "not_run": self.reasons,
            "notes": [note.message for note in self.notes],
            "accuracy": self.accuracy and self.accuracy.to_json(),
            "other_values": list(self.other_values),
            "bytes_expected": outcome.bytes_expected,
            "bytes_correct": outcome.bytes_correct,
            "cold_seconds": outcome.seconds("cold"),
            "graph_seconds": outcome.seconds("graph"),
            "gb_per_s": outcome.metric("throughput"),
            "memcpy_gb_per_s": outcome.metric("memcpy_throughput"),
            "host_seconds": outcome.metric("host_time"),
            "reference_seconds": outcome.metric("reference_time")
            or outcome.metric("reference_time_ungated"),
            "throttled_mhz": {
                n: t.throttled_mhz
                for n, t in outcome.timings.items()
                if t.throttled_mhz is not None
            },
            "roofline": outcome.roofline and asdict(outcome.roofline),
        }
