"""Where a result comes from: hardware, software versions and commit."""

import contextlib
import platform
import sys
import sysconfig
from collections.abc import Iterable
from importlib import metadata, util
from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.core.ops import Function, Invocation, Op, Plugin
from plugbench.core.result import Environment
from plugbench.device import abi
from plugbench.device.discovery import DeviceInfo, cuda_version_text
from plugbench.storage import git, revisions
from plugbench.storage.checkout import Checkout, repository_containing

TENSORRT_PACKAGES = ("tensorrt", "tensorrt-cu13", "tensorrt-cu12")


def installed_version(*packages: str) -> str | None:
    """Of the first package that is installed. Nothing is imported, which would take seconds."""
    for package in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(package)
    return None


def _commit_of_suite(code: Iterable[Path]) -> str | None:
    """Of the current folder's checks; or if it has none, of the plugbench that runs."""
    with contextlib.suppress(UsageError):
        checkout = Checkout.containing(Path.cwd())
        if not checkout.install_differences():
            return checkout.head() + ("-dirty" if checkout.uncommitted(code) else "")
    if repository_containing(Path.cwd()):
        return None
    return str(abi.library("cpu").pb_commit().decode()) or None


def _commit_of_op(op: Op) -> str | None:
    """Of the repository that holds its file, or else of the current folder's."""
    if file := _own_file(op):
        with contextlib.suppress(UsageError):
            return _commit_at(file.parent, file.name)
    with contextlib.suppress(UsageError):
        return _commit_at(Path())
    return None


def _commit_at(folder: Path, name: str | None = None) -> str:
    """The file of that name counts as a change if it is new, unless git ignores it."""
    if exported := revisions.exported_at(folder):
        return exported
    head = git.commit_of(folder)
    is_dirty = git.changes(folder, ":/", ":(top,exclude)results") or (
        name and git.changes(folder, f":(literal){name}", with_new=True)
    )
    return f"{head}-dirty" if is_dirty else head


def _own_file(op: Op) -> Path | None:
    """None for an installed one: Python may lie in a repository, as pyenv's does."""
    if isinstance(op, Invocation):
        return _own_file(op.function)
    if isinstance(op, Plugin):
        place = op.library
    elif isinstance(op, Function):
        place = op.place if op.place.endswith(".py") else _place_of_package(op.place)
    else:
        place = getattr(sys.modules.get(getattr(op, "__module__", "")), "__file__", None)
    if not (place and (file := Path(place).resolve()).exists()):
        return None
    is_standard = file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return None if is_standard or {"site-packages", "dist-packages"} & {*file.parts} else file


def _place_of_package(module: str) -> str | None:
    """Of its top level, which can be found without running any of it."""
    with contextlib.suppress(ImportError, ValueError):
        if spec := util.find_spec(module.partition(".")[0]):
            return spec.origin or next(iter(spec.submodule_search_locations or ()), None)
    return None


def environment(device: DeviceInfo, code: Iterable[Path] = (), op: Op | None = None) -> Environment:
    """With the commit of a user's `op`; or with none, that of the suite whose files are `code`.

    A commit has `-dirty` after it if there are uncommitted changes.
    """
    return Environment(
        device=device.name,
        gpu_index=device.physical_index,
        peak_gb_per_s=device.peak_gb_per_s,
        driver=device.driver,
        cuda=cuda_version_text(abi.library("cuda").pb_cuda_version()) if device.is_gpu else None,
        tensorrt=installed_version(*TENSORRT_PACKAGES),
        torch=installed_version("torch"),
        python=platform.python_version(),
        plugbench=metadata.version("plugbench"),
        commit=_commit_of_suite(code) if op is None else _commit_of_op(op),
        slot=device.slot,
        card=device.card,
    )
