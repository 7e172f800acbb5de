"""An example: the inputs of one way to call an op."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from plugbench.core import arrays
from plugbench.core.errors import UsageError
from plugbench.spec.inputs import Input, InputSpec, spec_of

_EXAMPLES = "Give a list of tuples, one tuple of inputs an example, as in [(x, y)]."


@dataclass(frozen=True, eq=False)
class Example:
    inputs: tuple[InputSpec, ...]
    """Its tensors."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Of the names that have one value in this example, as a task's workload gives them."""

    def as_inputs(self) -> list[Input]:
        return [spec.as_input() for spec in self.inputs]


def parse(given: Any) -> Iterator[Example]:
    if isinstance(given, str) or arrays.is_array(given) or not isinstance(given, Iterable):
        raise UsageError(f"The examples are a {type(given).__name__}. {_EXAMPLES}")
    number = None
    for number, example in enumerate(given):
        is_bare = not isinstance(example, (list, tuple))
        if is_bare and isinstance(given, tuple):
            raise UsageError(f"The examples are one tuple of inputs. {_EXAMPLES}")
        specs = []
        for position, one in enumerate([example] if is_bare else example):
            spec = spec_of(one, position)
            if spec.array is not None and not (spec.file or spec.is_listed):
                within = "" if is_bare else f"[{position}]"
                within += ".values" if isinstance(one, Input) else ""
                spec = replace(spec, expression=f"examples[{number}]{within}")
            specs.append(spec)
        names = [spec.name for spec in specs]
        if not names:
            raise UsageError(f"Example {number} has no inputs. {_EXAMPLES}")
        if clash := [n for n in names if names.count(n) > 1 or re.fullmatch(r"output\d+", n)]:
            raise UsageError(f"The name {clash[0]!r} is taken. Give each input one of its own.")
        yield Example(tuple(specs))
    if number is None:
        raise UsageError(f"There are no examples. {_EXAMPLES}")
