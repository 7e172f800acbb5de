"""The CUDA driver's log of errors. It shows a refused launch in any library's own runtime."""

import ctypes
import itertools
import re

_MOST_BYTES = 25600
_ERROR = re.compile(r"\[E\](?:\[\w+\])? *(.*)")
_OF_A_LAUNCH = re.compile(r"Returning \d+ \((\w+)\) from cu\w*Launch\w*")


def refused_launch(log: str) -> str | None:
    """The reason comes in the entry before the call's status."""
    entries = ["", *_ERROR.findall(log)]
    for reason, entry in itertools.pairwise(entries):
        if (found := _OF_A_LAUNCH.match(entry)) and "CAPTURE" not in found[1]:
            is_told = reason and not reason.startswith("Returning")
            return reason.rstrip(". ") if is_told else found[1]
    return None


class ErrorLog:
    """Drivers before 575 keep none."""

    def __init__(self) -> None:
        self._dump = getattr(ctypes.CDLL("libcuda.so.1"), "cuLogsDumpToMemory", None)
        self._position = ctypes.c_uint()
        self._text = ctypes.create_string_buffer(_MOST_BYTES)

    def take_refused_launch(self) -> str | None:
        size = ctypes.c_size_t(_MOST_BYTES)
        if not self._dump or self._dump(
            ctypes.byref(self._position), self._text, ctypes.byref(size), 0
        ):
            return None
        return refused_launch(ctypes.string_at(self._text, size.value).decode(errors="replace"))
