"""Joins the data, a page's own code and plotly.js into one file."""

import base64
import hashlib
import json
import re
import string
from importlib import metadata, resources
from pathlib import Path
from typing import Literal

from plugbench.core.errors import UsageError
from plugbench.report.dashboard.parts import Json
from plugbench.storage import new_files

NAME = "index.html"
ASV_PAGE = "asv/index.html"

_OUR_MARK = b'<meta name="generator" content="plugbench'
_STYLES = ("page", "verdicts", "gauge")
# They share one scope. Each uses only what those before it declare, until the last starts them.
_SHARED = (
    *("text", "blocks", "navigation", "cases", "strip", "charts", "gauge"),
    *("grid", "detail", "accuracy", "roofline", "csv"),
)
_SCRIPTS = {
    "dashboard": (
        *(*_SHARED, "state", "headline", "speed", "apparent", "memory", "traces", "machines"),
        *("history", "dashboard"),
    ),
    "run": (*_SHARED, "run"),
}


def check_destination(folder: Path) -> None:
    """Raises UsageError if the page would replace a file that plugbench did not write."""
    page = folder / NAME
    if page.is_symlink() or (page.exists() and not is_ours(page)):
        raise UsageError(
            f"{page} was not written by plugbench, and is left as it is. Move it away, or give "
            "another --out."
        )


def is_ours(page: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return _OUR_MARK in file.read(1024)


def write(folder: Path, data: Json) -> Path:
    """The dashboard."""
    asv = ASV_PAGE if (folder / ASV_PAGE).exists() else None
    text = html("dashboard", {**data, "asv": asv})
    check_destination(folder)
    new_files.add([(folder / NAME, text.encode())])
    return folder / NAME


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def html(kind: Literal["dashboard", "run"], data: Json, *, has_charts: bool = True) -> str:
    from plotly.offline import get_plotlyjs

    own = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS[kind])
    scripts = {
        "script": _inline(f'"use strict";\n{{{own}}}'),
        "plotly": _inline(get_plotlyjs()) if has_charts else "",
    }
    # Text from results is only ever in the JSON, where it cannot end the element.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")
    return string.Template(_asset("page.html")).substitute(
        scripts,
        allowed=" ".join(map(_hash, scripts.values())),
        style="\n".join(_asset(f"{name}.css") for name in _STYLES),
        main=string.Template(_asset(f"{kind}.html")).substitute(cases=_asset("cases.html")),
        data=text,
        version=metadata.version("plugbench"),
    )


def _inline(script: str) -> str:
    """As a browser will read it, so that its hash holds."""
    return re.sub(r"(?i)<(?=/script|!--)", r"\\x3c", script.replace("\r\n", "\n"))


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
