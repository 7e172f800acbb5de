"""An example: the inputs of one way to call an op."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from plugbench.core import arrays
from plugbench.core.errors import UsageError
from plugbench.core.ops import Scalar
from plugbench.core.plan import Array
from plugbench.spec import keywords
from plugbench.spec.inputs import Input, InputSpec, spec_of

_EXAMPLES = "Give a list of tuples, one tuple of inputs an example, as in [(x, y)]."


class TaskTolerance(NamedTuple):
    """What a task's own benchmark allows. It is shown, and judges nothing."""

    atol: float
    rtol: float
    share: float = 1
    """Of the elements, that must be within it."""
    cap: float = math.inf
    """On any element's error."""

    def allows(self, got: Array, exact: Array) -> bool:
        got, exact = got.astype(np.float64).ravel(), exact.astype(np.float64).ravel()
        is_close = np.isclose(got, exact, self.rtol, self.atol)
        is_capped = (abs(got - exact)[~is_close] <= self.cap).all()
        return bool(is_capped and is_close.sum() >= self.share * got.size)

    def __str__(self) -> str:
        share = f", in {self.share:.0%} of the elements" if self.share < 1 else ""
        return f"atol {self.atol:g} and rtol {self.rtol:g}{share}"


@dataclass(frozen=True, eq=False)
class Example:
    inputs: tuple[InputSpec, ...]
    """Its tensors."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Of the names that have one value in this example, as a task's workload gives them."""
    scalars: Mapping[int, Scalar] = field(default_factory=dict)
    """Its other arguments, by their position among all of them."""
    tolerance: TaskTolerance | None = None

    def with_scalars(self, tensors: Iterable[Any]) -> list[Any]:
        """One item for each tensor, and the text of each scalar in its place."""
        found = list(tensors)
        for position, scalar in sorted(self.scalars.items()):
            found.insert(position, str(scalar))
        return found

    def as_inputs(self) -> list[Input | str]:
        return self.with_scalars(spec.as_input() for spec in self.inputs)


def scalar_of(given: object, position: int = 0) -> Scalar | None:
    """
    >>> [str(scalar_of(one, 1)) for one in ("bias:None", "eps:=1e-5", 3, "x:fp32:4")]
    ['bias:none', 'eps:=1e-05', 'input1:=3', 'None']
    """
    if isinstance(given, str):
        found = re.fullmatch(r"\s*(\w[\w.-]*)\s*:\s*(?:none\s*|=(.+))", given, re.IGNORECASE)
        return Scalar(found[1], keywords.value_of(found[2] or "None")) if found else None
    if given is None or (isinstance(given, (int, float)) and not arrays.is_array(given)):
        return Scalar(f"input{position}", given)
    return given if isinstance(given, Scalar) else None


def parse(given: Any) -> Iterator[Example]:
    if isinstance(given, str) or arrays.is_array(given) or not isinstance(given, Iterable):
        raise UsageError(f"The examples are a {type(given).__name__}. {_EXAMPLES}")
    number = None
    for number, example in enumerate(given):
        is_bare = not isinstance(example, (list, tuple))
        if is_bare and isinstance(given, tuple):
            raise UsageError(f"The examples are one tuple of inputs. {_EXAMPLES}")
        specs, scalars = [], {}
        for position, one in enumerate([example] if is_bare else example):
            if scalar := scalar_of(one, position):
                scalars[position] = scalar
                continue
            spec = spec_of(one, position)
            if spec.array is not None and not (spec.file or spec.is_listed):
                within = "" if is_bare else f"[{position}]"
                within += ".values" if isinstance(one, Input) else ""
                spec = replace(spec, expression=f"examples[{number}]{within}")
            specs.append(spec)
        if not specs:
            raise UsageError(
                f"Example {number} has no inputs that are tensors. Give a numpy or torch array, or "
                "text such as 'x:fp16:8x64'."
            )
        names = [spec.name for spec in specs] + [scalar.name for scalar in scalars.values()]
        if clash := [n for n in names if names.count(n) > 1 or re.fullmatch(r"output\d+", n)]:
            raise UsageError(f"The name {clash[0]!r} is taken. Give each input one of its own.")
        yield Example(tuple(specs), scalars=scalars)
    if number is None:
        raise UsageError(f"There are no examples. {_EXAMPLES}")
