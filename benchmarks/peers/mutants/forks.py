"""A mutant may crash, hang or spoil its process, so each gets a copy of this one."""

import multiprocessing
from collections.abc import Callable
from typing import TypeVar

_Answer = TypeVar("_Answer")


def answer_of(work: Callable[[], _Answer], seconds: float | None = None) -> _Answer:
    """Raises TimeoutError, or EOFError if the copy ends with no answer."""
    ours, theirs = multiprocessing.Pipe()
    copy = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(work()))
    copy.start()
    theirs.close()
    try:
        if not ours.poll(seconds):
            raise TimeoutError
        answer: _Answer = ours.recv()
        return answer
    finally:
        copy.kill()
        copy.join()
