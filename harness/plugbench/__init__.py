"""Benchmarks for TensorRT plugins that check every byte before they report a speed."""

from pathlib import Path


def include_dir() -> Path:
    """The folder to give nvcc with -I, for headers such as <plugbench/copy_strided.cuh>."""
    # An editable install keeps them in a second folder of the package.
    folders = [Path(folder, "include") for folder in __path__]
    return next((folder for folder in folders if folder.is_dir()), folders[0])
