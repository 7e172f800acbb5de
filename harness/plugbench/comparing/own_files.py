"""Whether each build ran its own code.

LD_LIBRARY_PATH or PYTHONPATH can give both builds one copy of a file of which each has its own.
Their times would then be the same, whatever has changed in it.
"""

import contextlib
import filecmp
import os
from pathlib import Path

from plugbench.core.errors import UsageError
from plugbench.core.ops import Function, Op, Plugin
from plugbench.execute.sharing import Footprint
from plugbench.trt.loader import elf


def why_mixed(ops: tuple[Op, Op], old: Footprint, new: Footprint) -> str | None:
    common = {Path(file) for file in old.files & new.files}
    of_old = _passed_over(old.libraries - new.libraries, common)
    of_new = _passed_over(new.libraries - old.libraries, common)
    if (first := _folder_of(ops[0])) and (second := _folder_of(ops[1])) and first != second:
        of_old = _counterparts(common, second, first) | of_old
        of_new = _counterparts(common, first, second) | of_new
    for loaded in sorted({*of_old, *of_new}):
        meant = of_old.get(loaded, loaded), of_new.get(loaded, loaded)
        if all(map(Path.is_file, meant)) and not filecmp.cmp(*meant, shallow=False):
            name, own = ("NEW", meant[1]) if meant[1] != loaded else ("OLD", meant[0])
            cure = "Take its folder out of PYTHONPATH, or uninstall it"
            if ".so" in loaded.name:
                cure = (
                    "Take its folder out of LD_LIBRARY_PATH, and link each build with "
                    "`-Wl,-rpath,'$ORIGIN'`"
                )
            return f"OLD and NEW both loaded {loaded}, although {name} has its own {own}. {cure}."
    return None


def _folder_of(op: Op) -> Path | None:
    place = op.place if isinstance(op, Function) else op.library if isinstance(op, Plugin) else None
    return Path(place).resolve().parent if place and "/" in str(place) else None


def _counterparts(files: set[Path], folder: Path, other: Path) -> dict[Path, Path]:
    """Each file that lies to the other folder as one of these does to the first."""
    each = {file: Path(os.path.normpath(other / os.path.relpath(file, folder))) for file in files}
    return {file: twin for file, twin in each.items() if twin != file and twin.is_file()}


def _passed_over(libraries: frozenset[str], common: set[Path]) -> dict[Path, Path]:
    """For a file that was loaded, the namesake that lies with a library that needs it."""
    by_stem = {file.name.partition(".so")[0]: file for file in common if ".so" in file.name}
    found = {}
    for path in (path for path in libraries if "site-packages" not in path):
        with contextlib.suppress(UsageError):  # it is gone, or is no library
            own = elf.read.__wrapped__(path)  # it may have been built again since it was read
            for name in own.needed:
                twins = (Path(folder, name) for folder in (*own.folders, str(Path(path).parent)))
                twin = next((one.resolve() for one in twins if one.is_file()), None)
                if twin and (loaded := by_stem.get(name.partition(".so")[0])):
                    found[loaded] = twin
    return found
