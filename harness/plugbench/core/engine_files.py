"""Knows a built TensorRT engine, which people give in place of a model or a library."""

import contextlib
import os
from pathlib import Path

from plugbench.core.errors import UsageError

_SUFFIXES = (".engine", ".plan", ".trt")
_STARTS = (b"ptrt", b"ftrt")


def refuse(path: Path) -> None:
    """Raises UsageError if it is one. A revision or a pattern of cases may only be named alike."""
    if not os.path.isfile(path):  # noqa: PTH113, since a name that is too long is no error
        return
    start = b""
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(4)
    if path.suffix.lower() in _SUFFIXES or start in _STARTS:
        raise UsageError(
            f"{path} is a built engine, which does not show its plugins' fields and inputs. Give "
            "the ONNX model that it was built from, as in `plugbench check model.onnx --library "
            "libmine.so`; or the library alone, with --plugin and --input."
        )
