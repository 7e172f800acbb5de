"""Finds plugbench's check files, and tells them from other TOML files.

It goes by the text, so that a check with a mistyped key or broken syntax is still taken, and
reported. Keys alone would not do: other tools have a `plugin`, an `op` and `inputs` too.
"""

import os
import re
from pathlib import Path

CHECKS_FOLDER = "checks"

_MOST_BYTES = 1 << 20
_INPUT = r"""["']\w[\w.-]*:(torch\.)?(?i:k?(b?float|fp|bf|u?int|half|bool))"""
_SURE_SIGNS = (r"^[ \t]*op\s*=.*\.py:\w", _INPUT + r"[0-9][\w,]*:[0-9A-Z\[]")
"""An op in a file, and an input such as "x:fp16:8x64"."""
_HINTS = (
    r"^[ \t]*op\s*=.*(\.py\b|\w:\w)",
    r"^[ \t]*library\s*=.*\.(so|py)\b",
    r"^[ \t]*plugin\s*=",
    r"""^[ \t]*reference\s*=.*(["']identity["']|\w:\w)""",
    _INPUT + r"|\.(npy|npz|safetensors)\b|\bdtype\s*=",
)
"""It takes two of these."""


def toml_files(folder: Path) -> list[Path]:
    """At any depth. Without hidden ones, which editors leave, and those of Python's packaging."""
    found, seen = list[Path](), set[str]()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen or "pyvenv.cfg" in names:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += (Path(parent, name) for name in names if not name.startswith("."))
    return sorted(filter(_is_toml, found))


def name_of(path: Path, folder: Path) -> str:
    """
    >>> name_of(Path("checks/norm/rms.toml"), Path("checks"))
    'norm/rms'
    """
    return path.relative_to(folder).with_suffix("").as_posix()


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml" and path.name != "pyproject.toml"


def is_check(path: Path, *, is_named: bool, root: Path | None = None) -> bool:
    """One that `is_named` on the command line may be in any folder. Another must be in `checks`,
    or in a folder below it. A folder of that name above the project's `root` does not count."""
    if not _is_toml(path):
        return False
    above = root.parents if root and path.is_relative_to(root) else ()
    is_below = any(one.name == CHECKS_FOLDER and one not in above for one in path.parents)
    is_in_place = is_below and not path.name.startswith(".")
    if not (is_in_place or is_named):
        return False
    is_at_top = is_in_place and path.parent.name == CHECKS_FOLDER
    if is_at_top and "plugbench" in _text_of(path.parents[1] / "benchmarks" / "bench_checks.py"):
        return True  # `plugbench init` made the folder, and every command takes all files there
    text = re.sub(r"(?m)^[ \t]*#.*", "", _text_of(path))
    is_sure = any(re.search(sign, text, re.M) for sign in _SURE_SIGNS)
    return is_sure or sum(bool(re.search(hint, text, re.M)) for hint in _HINTS) >= 2


def _text_of(path: Path) -> str:
    """Its ASCII, whatever the encoding."""
    try:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return ""
