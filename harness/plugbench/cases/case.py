"""One case of a sweep."""

from dataclasses import dataclass, replace

from plugbench.cases.point import Point
from plugbench.core.dtypes import DType
from plugbench.core.plan import Tensor
from plugbench.spec.combinations import Combination, TensorFormat
from plugbench.spec.values import Mix


@dataclass(frozen=True, kw_only=True, eq=False)
class SweepCase:
    point: Point
    combination: Combination | None = None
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
            if keeps_strides and own.dtype.is_packed:
                tensor.in_whole_bytes()  # raises CannotRun
                array = None
            if array is not None and not array.flags.c_contiguous:
                strides = tuple(abs(step) // array.itemsize for step in array.strides)
                flipped = tuple(axis for axis, step in enumerate(array.strides) if step < 0)
                tensor = replace(tensor, strides=strides, flipped=flipped if may_flip else ())
            if array is not None:
                tensor = replace(tensor, shift_bytes=own.dtype.nbytes(spec.offset) % 256)
            tensors.append(tensor)
        return tensors

    @property
    def input_types(self) -> tuple[DType, ...]:
        return tuple(one.dtype for one in self.formats[: len(self.point.inputs)])

    @property
    def formats(self) -> Combination:
        return self.combination or tuple(map(TensorFormat, self.point.dtypes))

    @property
    def kernel(self) -> tuple[Combination, int]:
        """What the cases that run the same code have in common."""
        return self.formats, self.tactic

    @property
    def types(self) -> str:
        """As `fp16, int32 -> fp16.chw2`."""
        names, count = list(map(str, self.formats)), len(self.point.inputs)
        sides = " -> ".join(", ".join(side) for side in (names[:count], names[count:]) if side)
        return f"{sides} (tactic {self.tactic})" if self.tactic else sides

    @property
    def shape(self) -> str:
        return str(self.point) + (f" after {self.after}" if self.after else "")
