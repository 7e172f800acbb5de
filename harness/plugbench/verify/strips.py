"""Where in an output the damage lies: its storage in equal cells, each of which is scanned."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from plugbench.core.plan import Layout, Moved, Region, Tensor, Write
from plugbench.device.tasks import Tally

CELLS = 64


def _cell_bytes(tensor: Tensor) -> int:
    """Whole elements, since a scan judges those."""
    itemsize = tensor.dtype.itemsize
    return max(math.ceil(tensor.nbytes / itemsize / CELLS), 1) * itemsize


def pieces(write: Write, tensor: Tensor) -> Iterator[Write]:
    """The write, cut so that each piece lies in one cell."""
    size = _cell_bytes(tensor)
    waiting = [write] if write.region.nbytes else []
    while waiting:
        piece = waiting.pop()
        region, strides = piece.region, piece.region.layout.strides
        room = size - region.layout.offset % size
        reaches = [(n - 1) * stride for n, stride in zip(region.counts, strides, strict=True)]
        if region.run_bytes + sum(reaches) <= room:
            yield piece
        elif any(reaches):
            axis = max((a for a, reach in enumerate(reaches) if reach), key=lambda a: strides[a])
            count = region.counts[axis]
            cut = min(max(room // strides[axis], 1), count - 1)
            waiting += _part(piece, axis, cut, count), _part(piece, axis, 0, cut)
        else:
            waiting += _part(piece, None, room, region.run_bytes), _part(piece, None, 0, room)


def _part(write: Write, axis: int | None, start: int, stop: int) -> Write:
    """Along an outer axis, or with None along the run."""

    def moved_on(layout: Layout) -> Layout:
        strides = layout.strides or (0,) * len(write.region.counts)
        return Layout(
            layout.offset + start * (1 if axis is None else strides[axis]), layout.strides
        )

    whole, source = write.region, write.source
    counts = tuple(stop - start if a == axis else n for a, n in enumerate(whole.counts))
    run_bytes = stop - start if axis is None else whole.run_bytes
    if isinstance(source, Moved):
        source = replace(source, layout=moved_on(source.layout))
    return Write(write.tensor, Region(run_bytes, counts, moved_on(whole.layout)), source)


def cells(tensor: Tensor, scanned: Iterable[tuple[Write, Tally]]) -> str:
    """A letter a cell, as plugbench.core.result.Strip describes them."""
    size = _cell_bytes(tensor)
    count = math.ceil(tensor.nbytes / size)
    expected, tallies = [0] * count, [Tally()] * count
    for piece, tally in scanned:
        cell = piece.region.layout.offset // size
        expected[cell] += piece.region.nbytes
        tallies[cell] = tallies[cell].merge(tally)
    return "".join(map(_letter, expected, tallies))


def _letter(expected: int, tally: Tally) -> str:
    if wrong := tally.wrong.bytes:
        return "W" if wrong == expected else "w"
    if unwritten := tally.unwritten.bytes:
        return "U" if unwritten == expected else "u"
    return "." if expected else " "
