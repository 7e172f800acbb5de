"""Who says whether a user's op computed the right numbers.

The op may run in a worker, while its reference stays with the caller, who alone may have it. So
the worker asks: for inputs, and for a ruling on what a launch left.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Final, Literal

from plugbench.core.plan import Array


@dataclass(frozen=True)
class Fresh:
    """Inputs that the op has not seen. Only the first such draw is judged."""

    turn: int

    def __str__(self) -> str:
        return "fresh" if self.turn == 1 else f"fresh {self.turn}"


@dataclass(frozen=True)
class OfKinds:
    """Inputs that have these kinds of values."""

    names: tuple[str, ...]

    def __str__(self) -> str:
        return "+".join(self.names)


DrawKey = Literal["real", "decoy"] | Fresh | OfKinds
REAL: Final = "real"
DECOY: Final = "decoy"
FRESH = Fresh(1)

Ruling = Sequence[Array | bool]
"""For each output: which elements are right, or whether all are."""


class Judge:
    """This one has no inputs to give, and accepts anything."""

    def inputs(self, draw: DrawKey) -> Mapping[str, Array] | None:
        """Each input's storage, by name; None if there is no such draw."""
        return None

    def rule(self, draw: DrawKey, outputs: Sequence[Array]) -> Ruling:
        return [True] * len(outputs)


LENIENT = Judge()
_current = ContextVar("judge", default=LENIENT)


def current() -> Judge:
    return _current.get()


@contextlib.contextmanager
def presiding(judge: Judge) -> Iterator[None]:
    token = _current.set(judge)
    try:
        yield
    finally:
        _current.reset(token)
