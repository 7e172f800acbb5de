"""Tells plugbench's check files from other TOML files.

It goes by the text, so that a check with a mistyped key or broken syntax is still taken, and
reported. Keys alone would not do: other tools have a `plugin`, an `op` and `inputs` too.
"""

import re
from pathlib import Path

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


def is_check(path: Path, *, is_named: bool) -> bool:
    """One that `is_named` on the command line may be in any folder."""
    if path.suffix.lower() != ".toml" or path.name == "pyproject.toml":
        return False
    is_in_place = path.parent.name == "checks" and not path.name.startswith(".")
    if not (is_in_place or is_named):
        return False
    if is_in_place and "plugbench" in _text_of(path.parents[1] / "benchmarks" / "bench_checks.py"):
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
