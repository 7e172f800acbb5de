"""The reasons for which a sweep adds a shape to those that were asked for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Edge:
    name: str
    """As in the JSON."""
    words: str = ""
    """For people, where the name does not say enough."""
    is_of_a_pair: bool = False


LIMIT = Edge("limit", "near a stated limit")
ONE = Edge("one", "all sizes are 1")
ODD = Edge("odd", "odd sizes")
LARGER = Edge("larger", "a larger shape")
PAST_THREADS = Edge("past 2²¹ elements")

UNIT_SEGMENTS = Edge("segments of 1", "every segment has length 1")
SPARSE_SEGMENTS = Edge("segments of 0 and 1", "segments have length 0 or 1")

PAST_BYTES = Edge("past 2³¹ bytes")
PAST_ELEMENTS = Edge("past 2³¹ elements")
HUGE = (PAST_BYTES, PAST_ELEMENTS)

MODEL_WIDTH = Edge("model width", "a width of models")
FULL_ROW = Edge("48 KiB row", "a row fills 48 KiB")
OVERFULL_ROW = Edge("past a 48 KiB row", "a row is just past 48 KiB")
WIDTHS = (MODEL_WIDTH, FULL_ROW, OVERFULL_ROW)


def empty(size: str) -> Edge:
    return Edge(f"empty in {size}", f"{size} is 0")


def past_a_block(size: str) -> Edge:
    return Edge(f"past a block in {size}", f"{size} is one more than a CUDA block's threads")


def past_a_grid(size: str) -> Edge:
    return Edge(f"past a grid in {size}", f"{size} is past the grid's y and z limit")


def large_together(one: str, other: str) -> Edge:
    return Edge(f"large in {one} and {other}", f"{one} and {other} each take several tiles", True)


_PLAIN = (LIMIT, ONE, ODD, LARGER, PAST_THREADS, UNIT_SEGMENTS, SPARSE_SEGMENTS, *HUGE, *WIDTHS)
NAMES = ("empty", "past a block", "past a grid", "large", *(edge.name for edge in _PLAIN))
"""The first four go on with a size, as in `empty in B`."""


def describe_edge(edge: Edge | None) -> str:
    return edge.words or edge.name if edge else ""
