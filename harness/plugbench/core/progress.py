"""Where a long run is. Any layer names its steps, and whoever listens is told of them.

>>> with listening(print), step("NEW"):
...     for name in counted("case", ["fp16"]):
...         pass
('NEW',)
('NEW', 'case 1 of 1: fp16')
('NEW',)
()
"""

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")

Listener = Callable[[tuple[str, ...]], None]
"""It gets the steps that are under way, outermost first."""


_audience = ContextVar[tuple[Listener, dict[object, str]] | None]("audience", default=None)
"""Who listens, and the steps that it has been told of."""


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """It is called in this thread, as each step begins and ends."""
    token = _audience.set((listener, {}))
    try:
        yield
    finally:
        _audience.reset(token)


@contextlib.contextmanager
def step(text: str) -> Iterator[None]:
    """Steps nest. A narrow terminal cuts the end of the text, so a count goes first."""
    if not (audience := _audience.get()):
        yield
        return
    listener, steps = audience
    steps[key := object()] = text
    try:
        listener(tuple(steps.values()))
        yield
    finally:
        del steps[key]
        if audience is _audience.get():  # a loop that was left early may end its step late
            listener(tuple(steps.values()))


def counted(
    noun: str, items: Collection[_Item], name: Callable[[_Item], str] = str
) -> Iterator[_Item]:
    """Each item is a step, as `node 2 of 5: NAME`, until the next is taken."""
    for number, item in enumerate(items, 1):
        with step(f"{noun} {number} of {len(items)}: {name(item)}"):
            yield item
