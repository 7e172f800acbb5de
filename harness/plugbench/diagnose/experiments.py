"""The question, and the experiments that answer it. Each changes one thing about a control."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from plugbench.core import dtypes
from plugbench.core.case import Case
from plugbench.core.dtypes import BF16, FP16, FP32
from plugbench.core.errors import UsageError, did_you_mean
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


def _variant(text: str) -> str:
    names = [name for name in FAMILY.variants if name != baseline.VARIANT]
    name = text.strip().lower().removeprefix(f"{FAMILY.name}/").replace("-", "_")
    if name in names:
        return name
    hint = did_you_mean(name, names)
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
    source: str
    """The input whose output is in question."""
    suspect: Suspect | None = None
    """The one that a changed outcome convicts; None for a control."""
    control: "Experiment | None" = None

    @property
    def when(self) -> str:
        return f"With {self.change}" if self.suspect else "In the control"

    def on(self, **parts: Any) -> "Experiment":
        """With these parts of its case changed."""
        return replace(self, case=replace(self.case, **parts))


def control(question: Question, *, in_engine: bool) -> Experiment:
    """Linear fp16 of rank 3, with an id for each row."""
    host = "engine.pinned" if in_engine else "direct"
    case = FAMILY.case(question.variant, host, FP16, str(question.as_meant))
    return Experiment(change="the control", case=case, source=question.output)


def against(base: Experiment, question: Question) -> Iterator[Experiment]:
    """Those most like the report come first."""
    in_engine = base.case.host != "direct"

    def changing(suspect: Suspect, change: str, **parts: str) -> Experiment:
        return replace(base.on(**parts), change=change, suspect=suspect, control=base)

    if in_engine:
        yield changing("formats", "the builder's choice, no FP16 flag", host="engine.weak")
        yield changing("formats", "the builder's choice, FP16 flag", host="engine.weak-fp16")
        yield changing("formats", "the builder's choice, strong types", host="engine.strong")
    others = [BF16] if in_engine else [one for one in dtypes.NATIVE if one not in (FP16, FP32)]
    for dtype in (FP32, *others):
        yield changing("formats", f"{dtype.name} hidden states", dtype=dtype.name)
    vectorised = "engine.pinned-chw2" if in_engine else "direct.chw2"
    yield changing("formats", "the chw2 format", host=vectorised)

    for change, shape in _other_shapes(question).items():
        yield changing("dimensions", change, shape=str(shape))

    if question.output == "ids":
        # No builder changes an integer's type, so the harness must, against a control of its own.
        own = control(question, in_engine=False)
        if in_engine:
            yield own
        yield replace(changing("formats", "int32 ids", host="direct.int32-ids"), control=own)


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
