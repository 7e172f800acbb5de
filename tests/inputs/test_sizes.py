"""Sizes that are divided and multiplied, and the slash that also parts shapes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import plugbench
from plugbench.cases import sweep
from plugbench.checking import arguments
from plugbench.core import extents
from plugbench.spec import shapes


def points(inputs, **options):
    return sweep.points(arguments.options_of(print, [tuple(inputs.split())], **options))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("K/2", "[K/2]"),
        ("NxK/2", "[N,K/2]"),
        ("K/2xN", "[K/2,N]"),
        ("BxH*W/2", "[B,H*W/2]"),
        ("Ex(K/2)xN", "[E,K/2,N]"),
        ("[E, K / 2, N]", "[E,K/2,N]"),
        ("(K+1)//2", "[(K+1)//2]"),
        ("NxK/G/2", "[N,K/G/2]"),
        ("8x16/3x5", "[8,16] [3,5]"),
        ("256/2", "[256] [2]"),
        ("Bx64/3x5", "[B,64] [3,5]"),
        ("[B,H]/[3,5]", "[B,H] [3,5]"),
        ("(B,H)/(3,5)", "[B,H] [3,5]"),
    ],
)
def test_a_slash_divides_a_name_and_parts_shapes_after_a_number(text, meant):
    assert " ".join(map(shapes.written, shapes.several(text))) == meant


@pytest.mark.parametrize("text", ["BxH/3x5", "ExK/2xN", "BxH/SxH", "Nx4096/2"])
def test_a_slash_that_could_be_either_is_refused_with_both_spellings(text):
    with pytest.raises(plugbench.UsageError, match=r"Write \[.*\] for one shape, or \[.*\]/\["):
        shapes.several(text)


def test_the_sweep_keeps_every_division_exact_and_still_has_its_edges():
    found = points("x:fp16:MxK w:int4:NxK s:fp16:NxK/32 y:fp16:(M+1)/2")
    assert all(p.sizes["K"] % 32 == 0 and p.sizes["M"] % 2 for p in found)
    assert {0, 1, 5, 33} <= {p.shapes[2][1] for p in found}


def test_a_name_can_divide_another():
    found = points("q:fp16:BxH k:fp16:BxH/G")
    assert all(p.sizes["H"] % p.sizes["G"] == 0 for p in found)
    assert len({p.sizes["G"] for p in found}) > 2


def test_a_stated_size_that_does_not_divide_is_refused():
    with pytest.raises(plugbench.UsageError, match="At K=5, a size is negative or not whole"):
        points("w:uint8:K/2", sizes={"K": 5})


EXTENTS = st.recursive(
    st.sampled_from(["A", "B", 1, 2, 7]),
    lambda each: st.builds(extents.combined, st.sampled_from(["+", "-", "*", "//"]), each, each),
    max_leaves=6,
)


@given(
    EXTENTS.filter(
        lambda one: "(-" not in f"({one}" and not any(s + "-" in str(one) for s in "+-*/")
    )
)
def test_an_extent_reads_back_as_it_is_written(extent):
    sizes = {"A": 11, "B": 5}
    assert extents.value_at(extents.parse(str(extent)), sizes) == extents.value_at(extent, sizes)
