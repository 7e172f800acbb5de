"""Shrinking makes no invalid input: an op's twin passes the `repeat` of each of its failures."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plugbench
from arithmetic import QUICK
from structured import APPEND, append, append_inputs, attend, loose_segment_sums, segment_sums

SKIP = [*QUICK[1:], "fences", "other-values", "reshape"]


def strict(function, is_valid):
    """As a kernel, which does not broadcast, and does not end a slice early."""

    def op(*inputs):
        assert is_valid(*inputs)
        return function(*inputs)

    return op


def paged(q, cache, table, lengths):
    return attend(q, cache[table].reshape(len(q), -1, q.shape[1]), lengths)


def rotated(x, cos):
    return np.concatenate([half * cos for half in np.split(x, 2, 1)], 1)


def pairs(b, n, h):
    """Inputs, options, a reference that takes more than the twin does, and the twin."""
    cuts = ",".join(map(str, np.linspace(0, n, b + 1, dtype=int)))
    each = ",".join([str(n)] * b)

    def fits_table(q, cache, table, lengths):
        return lengths.max() <= table.shape[1] * cache.shape[1]

    def ragged(x, lengths):
        return loose_segment_sums(x, np.cumsum([0, *lengths]))

    return [
        (f"x:fp32:{n}x{h} w:fp32:{h}", {}, np.multiply, lambda x, w: x * w.reshape(x.shape[1])),
        (f"x:fp32:{n}x{h} y:fp32:{n}x{h}", {}, np.add, lambda x, y: x + y.reshape(x.shape)),
        (
            f"x:fp32:{n}x{2 * h} cos:fp32:{h}",
            {},
            rotated,
            strict(rotated, lambda x, c: x.shape[1] == 2 * len(c)),
        ),
        (
            f"x:fp32:{h}x{h}",
            {},
            lambda x: x + x.T,
            lambda x: x + x.T.reshape(x.shape) * (len(x) == len(x.T)),
        ),
        (f"x:fp32:{n}x{h} cu:int32:{b + 1}:={cuts}", {}, loose_segment_sums, segment_sums),
        (f"x:fp32:{n}x{h} cu:int32:{b + 1}:0..{n}:offsets", {}, loose_segment_sums, segment_sums),
        (
            f"x:fp32:Tx{h} cu:int32:{b + 1}:={cuts}",
            {"sizes": {"T": n}},
            loose_segment_sums,
            segment_sums,
        ),
        (
            f"x:fp32:Tx{h} cu:int32:B+1:0..T:offsets",
            {"sizes": {"T": n, "B": b}},
            loose_segment_sums,
            segment_sums,
        ),
        (
            f"x:fp32:{b * n}x{h} n:int32:{b}:={each}",
            {},
            ragged,
            strict(ragged, lambda x, n: n.sum() == len(x)),
        ),
        (
            f"q:fp32:{b}x{h} k:fp32:{b}x{n}x{h} n:int32:{b}",
            {},
            attend,
            strict(attend, lambda q, k, n: n.max() <= k.shape[1]),
        ),
        (
            f"q:fp32:{b}x{h} k:fp32:90x4x{h} t:int32:{b}x{n}:0..89 n:int32:{b}:1..{4 * n}",
            {},
            paged,
            strict(paged, fits_table),
        ),
        (APPEND, {"generator": append_inputs, "sizes": {"B": b, "T": min(n, 12)}}, append, append),
    ]


@pytest.mark.parametrize("number", range(len(pairs(2, 3, 4))))
@settings(max_examples=3)
@given(st.integers(2, 5), st.integers(6, 20), st.integers(2, 9))
def test_the_twin_passes_every_repeat(number, b, n, h):
    inputs, options, reference, twin = pairs(b, n, h)[number]

    def faulty(*given):
        result = reference(*given)
        result.flat[-1:] += 1
        return result

    options |= {"device": "cpu", "skip": SKIP, "returns": True}
    report = plugbench.check(faulty, [tuple(inputs.split())], reference, **options)
    assert report.failures
    names = {"plugbench": plugbench, "reference": reference, **options}
    for failure in report.failures:
        repeat = failure.repeat.replace(
            f"generator='{append.__code__.co_filename}:append_inputs'", "generator=generator"
        )
        assert eval(repeat, {**names, "op": faulty}).status == "faulty", repeat
        assert eval(repeat, {**names, "op": twin}).findings == [], repeat


def smallest(inputs, reference, **options):
    def op(*given):
        return reference(*given) + 1

    options |= {"device": "cpu", "skip": SKIP, "returns": True}
    report = plugbench.check(op, [tuple(inputs.split())], reference, **options)
    return report.failures[0].smallest.shape


def test_what_nothing_needs_is_still_cut():
    assert smallest("x:fp32:30x64 w:fp32:64", np.multiply) == "1x1, 1"
    assert smallest("x:fp32:30x64 cu:int32:3:=0,7,30", loose_segment_sums) == "30x31, 3"


def test_a_refusal_is_not_shrunk_into_another_one():
    def op(x):
        if len(x) % 4:
            raise ValueError(f"{len(x)} is no multiple of 4")
        raise RuntimeError("a bug")

    report = plugbench.check(op, [("x:fp32:64",)], np.negative, "cpu", skip=SKIP)
    assert report.failures[0].smallest.shape == "4"


def test_numbers_and_listed_sizes_can_be_kept():
    options = {"keep_sizes": True, "sizes": {"T": 7, "B": "1..9"}}
    assert smallest("x:fp32:BxTx64", np.negative, **options) == "1x7x64"
