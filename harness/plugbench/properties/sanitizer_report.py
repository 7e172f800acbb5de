"""Reads what compute-sanitizer prints."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import NamedTuple

from plugbench.properties import library_kernels, sanitizer_child

_PREFIX = "========="
_PLACE = re.compile(
    r"\bat (?:0x[0-9a-f]+ in (?:(?P<old_file>\S+:\d+):)?(?P<old_kernel>.+?)(?: \[\d+ hazards\])?$"
    r"|(?P<kernel>.+?)\+0x[0-9a-f]+(?: in (?P<file>.+?:\d+))?(?: \[\d+ hazards\])?$)"
)
"""Releases before 2023.3 put the kernel last."""
_CALLER = re.compile(r"Device Frame: ?(?P<kernel>.+?)\+0x[0-9a-f]+(?: in (?P<file>.+?:\d+))?$")
_OF_THE_TOOLKIT = re.compile(r"(cuda|sm|device|math)_\w+\.(h|hpp):")
_LOADED = re.compile(rf"{re.escape(sanitizer_child.LOADED)} (\[.*\])$", re.MULTILINE)
_RACE = re.compile(r"(Error|Warning|ERROR|WARN): Race reported")
_OTHER = re.compile(r"Barrier error|Invalid __|Misaligned|Out-of-range|Warp illegal")


class Place(NamedTuple):
    kernel: str
    line: str | None
    """As `file.cu:12`, if it was built with -lineinfo."""

    def __str__(self) -> str:
        return f"`{self.kernel}`" + (f" at {self.line}" if self.line else "")


class Hazard(NamedTuple):
    text: str
    place: Place
    is_of_library: bool

    @property
    def is_of_triton(self) -> bool:
        """Its compiler places the barriers. numba's kernels, unlike its, have signatures."""
        return ".py:" in (self.place.line or "") and "(" not in self.place.kernel


def hazards(output: str, kernels: Collection[str] = ()) -> Iterator[Hazard]:
    """`kernels` are the mangled names of those that the job launches."""
    libraries = json.loads(found[1]) if (found := _LOADED.search(output)) else []
    for text, place in _reports(output):
        yield Hazard(text, place, _is_of_library(place, kernels, libraries))


def _is_of_library(place: Place, kernels: Collection[str], libraries: list[str]) -> bool:
    """Many kernels of NVIDIA's have names such as `softmax_fw_small_kernel`. None has lines."""
    if library_kernels.is_library(place.kernel):
        return True
    if place.line or not kernels:
        return False
    name = library_kernels.bare(place.kernel)
    named = [one for one in kernels if library_kernels.bare(library_kernels.demangled(one)) == name]
    return all(
        any(library_kernels.is_in(library, one) for library in libraries)
        for one in library_kernels.own(named or kernels)
    )


def _reports(output: str) -> Iterator[tuple[str, Place]]:
    lines = [line.partition(_PREFIX)[2].strip() for line in output.splitlines() if _PREFIX in line]
    for paragraph in "\n".join(lines).split("\n\n"):
        own = paragraph.partition("Saved host backtrace")[0].strip().splitlines()
        own = [line for line in own if line != "COMPUTE-SANITIZER"]
        places = [_place(found) for line in own if (found := _PLACE.search(line))]
        if places and _RACE.match(own[0]):
            yield _race(own, places), places[0]
        elif places and _OTHER.match(own[0]):
            callers = [_place(found) for line in own if (found := _CALLER.search(line))]
            place = _in_kernel([places[0], *callers])
            yield _other(own, place), place


def _place(found: re.Match[str]) -> Place:
    parts = found.groupdict()
    line = parts["file"] or parts.get("old_file")
    kernel = (parts["kernel"] or parts["old_kernel"]).removeprefix("void ")
    return Place(kernel, line and PurePath(line).name)


def _in_kernel(frames: list[Place]) -> Place:
    """From the innermost function to the kernel: its name, and the first line of the author's."""
    lines = (one.line for one in frames if one.line and not _OF_THE_TOOLKIT.match(one.line))
    return Place(frames[-1].kernel, next(lines, frames[0].line))


def _race(lines: list[str], places: list[Place]) -> str:
    first, second = (["read", "write"]["Write access" in line] for line in (lines * 2)[:2])
    other = places[min(1, len(places) - 1)].line
    among = " by threads of one warp" * lines[0].startswith("W")
    return (
        f"In {places[0]}, a {first} of shared memory races with a {second}"
        f"{f' at {other}' * bool(other)}{among}."
    )


def _other(lines: list[str], place: Place) -> str:
    what = lines[0].rstrip(".").replace("__", "").replace(" detected.", ":")
    details = [
        re.sub(r"(Access to|Address) 0x[0-9a-f]+", "It", line)
        for line in lines
        if line.startswith(("Access to", "Address", "and is"))
    ]
    where = re.sub(r" at 0x[0-9a-f]+", "", " ".join(details))
    return f"{what}, in {place}. {where}." if where else f"{what}, in {place}."
