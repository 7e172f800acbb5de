"""The question, and the experiments that answer it. Each changes one thing about a control."""

import difflib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from plugbench.core import dtypes
from plugbench.core.case import Case
from plugbench.core.dtypes import BF16, FP16, FP32, DType
from plugbench.core.errors import UsageError
from plugbench.core.finding import Suspect
from plugbench.suite import baseline
from plugbench.suite.update_inputs import FAMILY, HiddenShape

OUTPUTS = {"hidden": "hidden_out", "ids": "ids_out"}
"""By the name of its input, which is also what `--output` takes."""

_MOST_ELEMENTS = 2**40


@dataclass(frozen=True, kw_only=True)
class Question:
    variant: str
    output: str
    shape: HiddenShape

    @classmethod
    def parse(cls, variant: str, output: str, shape: str) -> "Question":
        return cls(variant=_variant(variant), output=output, shape=_shape(shape))

    @property
    def as_meant(self) -> HiddenShape:
        """The same size, with the rank and the one id a row that the author had in mind."""
        dims = (1, *self.shape.hidden)[-3:]
        return HiddenShape(dims, dims[1])

    def case(self, host: str, dtype: DType = FP16, shape: HiddenShape | None = None) -> Case:
        return FAMILY.case(self.variant, host, dtype, str(shape or self.as_meant))


def _variant(text: str) -> str:
    names = [name for name in FAMILY.variants if name != baseline.VARIANT]
    name = text.strip().lower().removeprefix(f"{FAMILY.name}/").replace("-", "_")
    if name in names:
        return name
    hint = "".join(f" Did you mean {hit!r}?" for hit in difflib.get_close_matches(name, names, 1))
    raise UsageError(f"Cannot diagnose the variant {text!r}.{hint} Use one of: {' '.join(names)}.")


def _shape(text: str) -> HiddenShape:
    plain = re.sub(r"\s*[x×,*]\s*", "x", text.lower().strip().strip("[]() "))
    if not re.fullmatch(r"[0-9]{1,15}(x[0-9]{1,15}){1,2}(-ids[0-9]{1,15})?", plain):
        raise UsageError(
            f"Cannot read the shape {text!r}. Write batch, rows and width as 1x128x4096, packed "
            "tokens as 128x4096, or 64 ids for 128 rows as 1x128x4096-ids64."
        )
    shape = HiddenShape.parse(plain)
    if not math.prod(shape.hidden):
        raise UsageError(f"The shape {shape} is empty, so no copy can fail. Try 1x128x4096.")
    if max(math.prod(shape.hidden), math.prod(shape.ids) * shape.hidden[-1]) > _MOST_ELEMENTS:
        raise UsageError(f"The shape {shape} has more than 2⁴⁰ elements. Choose a smaller one.")
    return shape


@dataclass(frozen=True, kw_only=True)
class Experiment:
    change: str
    case: Case
    suspect: Suspect | None = None
    """The one that a changed outcome convicts; None for a control."""
    control: "Experiment | None" = None

    @property
    def when(self) -> str:
        return f"With {self.change}" if self.suspect else "In the control"


def control(question: Question, *, in_engine: bool) -> Experiment:
    """Linear fp16 of rank 3, with an id for each row."""
    host = "engine.pinned" if in_engine else "direct"
    return Experiment(change="the control", case=question.case(host))


def against(base: Experiment, question: Question) -> Iterator[Experiment]:
    """Those most like the report come first."""
    host = base.case.host
    in_engine = host != "direct"

    def changing(suspect: Suspect, change: str, case: Case) -> Experiment:
        return Experiment(change=change, case=case, suspect=suspect, control=base)

    if in_engine:
        for setup, change in (
            ("engine.weak", "the builder's choice, no FP16 flag"),
            ("engine.weak-fp16", "the builder's choice, FP16 flag"),
            ("engine.strong", "the builder's choice, strong types"),
        ):
            yield changing("formats", change, question.case(setup))
    others = (
        (FP32, BF16) if in_engine else (FP32, *(d for d in dtypes.NATIVE if d not in (FP16, FP32)))
    )
    for dtype in others:
        yield changing("formats", f"{dtype.name} hidden states", question.case(host, dtype))
    vectorised = question.case(f"{host}-chw2" if in_engine else f"{host}.chw2")
    yield changing("formats", "the chw2 format", vectorised)

    for change, shape in _other_shapes(question).items():
        yield changing("dimensions", change, question.case(host, shape=shape))

    if question.output == "ids":
        # No builder changes an integer's type, so the harness must, against a control of its own.
        own = control(question, in_engine=False)
        if in_engine:
            yield own
        narrow = changing("formats", "int32 ids", question.case("direct.int32-ids"))
        yield replace(narrow, control=own)


def _other_shapes(question: Question) -> dict[str, HiddenShape]:
    """Each has the control's elements."""
    meant, asked = question.as_meant, question.shape
    batch, rows, width = meant.hidden
    ids = asked.ids_per_row if asked.ids_per_row != rows else rows // 2
    shapes = {f"{ids} ids for {rows} rows": HiddenShape(meant.hidden, ids)}
    shapes["packed rows, of rank 2"] = HiddenShape((batch * rows, width), batch * rows)
    batches = 1 if batch > 1 else 2 if rows % 2 == 0 else rows
    if batches != batch:
        each = batch * rows // batches
        shapes[f"the same rows as a batch of {batches}"] = HiddenShape((batches, each, width), each)
    return shapes
