"""The map of where an output is damaged."""

import itertools
import math

from hypothesis import given
from hypothesis import strategies as st

from plugbench.core.dtypes import FP16
from plugbench.core.plan import Layout, Moved, Region, Tensor, Write
from plugbench.verify import strips
from scripted import copy_plan, run, run_variant


def test_the_reported_fault_is_a_right_head_and_an_unwritten_tail(device):
    found = {s.tensor: s.cells for s in run_variant(device, "any_format", "fp32", "1x8x64").strips}
    assert found["hidden_out"] == "." * 32 + "U" * 32
    assert run_variant(device, "tuned", "fp32", "1x8x64").strips == ()


def test_holes_wrong_values_and_an_overrun_are_where_they_happened(device):
    def script(variant):  # a cell is 8 bytes
        variant.copy(variant.y, variant.x, 84)
        variant.copy(variant.y + 96, variant.x + 96, 416)
        variant.copy(variant.y + 160, variant.x + 160, 10, flip=1)
        variant.set(variant.y + 512, 7, 6)

    (strip,) = run(device, script, copy_plan((256,))).strips
    assert strip.cells == "." * 10 + "uU" + "." * 8 + "Ww" + "." * 42
    assert (strip.bytes, strip.before, strip.after) == (512, 0, 6)


def byte_pairs(write):
    """Where each byte goes, and where it comes from."""
    region, layouts = write.region, (write.region.layout, write.source.layout)
    for index in itertools.product(*map(range, region.counts)):
        to, source = (a.offset + sum(map(int.__mul__, index, a.strides)) for a in layouts)
        yield from ((to + byte, source + byte) for byte in range(region.run_bytes))


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(0, 5), st.integers(0, 9))
def test_pieces_move_the_same_bytes_and_each_lies_in_one_cell(dims, gap, offset):
    *counts, run_elements = dims
    row = 2 * (run_elements + gap)
    strides = tuple(row * math.prod(counts[axis + 1 :]) for axis in range(len(counts)))
    region = Region(2 * run_elements, tuple(counts), Layout(2 * offset, strides))
    write = Write("y", region, Moved("x", Layout(4, strides[::-1])))
    elements = offset + row * math.prod(counts) // 2
    tensor = Tensor(name="y", dtype=FP16, shape=(elements,), direction="out")
    pieces = [list(byte_pairs(piece)) for piece in strips.pieces(write, tensor)]
    assert sorted(itertools.chain(*pieces)) == sorted(byte_pairs(write))
    cell = 2 * math.ceil(elements / strips.CELLS)
    assert all(len({to // cell for to, _ in piece}) == 1 for piece in pieces)
