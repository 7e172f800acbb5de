"""Benchmarks for TensorRT plugins that check every byte before they report a speed."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plugbench.core.errors import ReferenceFailed, UsageError

if TYPE_CHECKING:
    from plugbench.api import (
        ComparisonReport,
        Input,
        ModelReport,
        Plugin,
        Report,
        WholeReport,
        check,
        check_model,
        compare,
        compare_whole,
    )

__all__ = [
    "ComparisonReport",
    "Input",
    "ModelReport",
    "Plugin",
    "ReferenceFailed",
    "Report",
    "UsageError",
    "WholeReport",
    "check",
    "check_model",
    "compare",
    "compare_whole",
    "include_dir",
]


def include_dir() -> Path:
    """The folder to give nvcc with -I, for headers such as <plugbench/copy_strided.cuh>."""
    # An editable install keeps them in a second folder of the package.
    folders = [Path(folder, "include") for folder in __path__]
    return next((folder for folder in folders if folder.is_dir()), folders[0])


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """On first use, so that a worker does not load all that is above it."""
        if name not in __all__:
            raise AttributeError(f"module 'plugbench' has no attribute {name!r}")
        return getattr(importlib.import_module("plugbench.api"), name)
