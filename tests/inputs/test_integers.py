"""Offsets, sorted and distinct integers; how far integers reach; and what they leave unused."""

import numpy as np
import pytest

import plugbench
from arithmetic import QUICK, check, f32, notes
from plugbench.cases import sweep
from plugbench.execute import host_memory
from structured import APPEND, append, attend, attend_by_mask, loose_segment_sums, segment_sums

SEGMENTS = "x:fp32:Tx4 offsets:int32:B+1:0..T:offsets"
FEW = {"T": "0..300", "B": "0..300"}


def seen_by(inputs, reference, **options):
    """The last input of each launch."""
    seen = []

    def op(*given):
        seen.append(given[-1].copy())
        return reference(*given)

    report = check(op, inputs, reference, skip=[*QUICK, "fences"], returns=True, **options)
    assert report.status == "passed", report
    return seen


def test_offsets_run_from_end_to_end_and_have_their_own_edges():
    each = [np.diff(one) for one in seen_by(SEGMENTS, segment_sums, sizes=FEW) if len(one) > 3]
    assert all(one.min() >= 0 for one in each)
    assert {(0,), (4,), (7,)} <= {tuple(np.flatnonzero(one == 0)) for one in each}
    assert {(1,), (0, 1), (0, 256)} <= {tuple(np.unique(one)) for one in each}


@pytest.mark.parametrize("where", [0, 1, -1])
def test_a_fault_on_an_empty_segment_is_found_at_fixed_sizes(where):
    def op(x, offsets):
        sums = segment_sums(x, offsets)
        sums[where] += np.diff(offsets)[where] == 0
        return sums

    report = check(op, "x:fp32:40x4 offsets:int32:4:0..40:offsets", segment_sums)
    assert "empty" in report.findings[0].values


def test_distinct_offsets_have_no_empty_segment():
    seen = seen_by(f"{SEGMENTS}:distinct", segment_sums, sizes=FEW)
    assert all((np.diff(one) > 0).all() for one in seen)
    assert max(map(len, seen)) > 200


@pytest.mark.parametrize("dtype", ["int32", "fp16"])
def test_sorted_values_rise_along_each_row_and_have_no_fixed_ends(dtype):
    seen = seen_by(f"x:{dtype}:3xN:0..50:sorted", np.negative, sizes={"N": "1..20"})
    assert all((np.diff(one) >= 0).all() and 0 <= one.min() <= one.max() <= 50 for one in seen)
    assert any(one[:, 0].max() > 0 for one in seen)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ("cu:int32:B+1:offsets", "needs the first and last offset"),
        ("cu:fp32:B+1:0..9:offsets", "cannot be offsets"),
        ("cu:int32:[]:0..9:sorted", "no axis to be sorted"),
        ("cu:int32:B+1:0..T:offsets", "has T, which is in no shape"),
    ],
)
def test_an_order_that_cannot_be_is_refused(spec, said):
    with pytest.raises(plugbench.UsageError, match=said):
        check(np.copy, spec, "identity")


def test_experts_are_distinct_within_a_row_and_shared_between_rows():
    for spec in ("ids:int32:Tx2:0..7:distinct", "ids:int32:3x2:0..5:distinct-rows"):
        seen = seen_by(spec, np.negative, max_mib=1)
        assert all((one[:, 0] != one[:, 1]).all() for one in seen)
        assert any(np.unique(one).size < one.size for one in seen)


def test_a_block_table_stays_distinct_at_every_edge_since_its_cache_grows():
    inputs, sizes = "cache:fp32:Px2 table:int32:Bx4:0..P-1:distinct", {"B": "1..1025"}
    seen = seen_by(inputs, lambda cache, table: cache[table], sizes=sizes, max_mib=1)
    assert all(np.unique(one).size == one.size for one in seen)
    assert max(map(len, seen)) == 1025


@pytest.mark.parametrize("ids", ["1", "2:distinct", "3:0..999"])
def test_even_a_few_indices_include_the_last_row(ids):
    op = lambda table, ids: table[np.minimum(ids, 998)]  # noqa: E731
    report = check(op, f"table:fp32:1000x4 ids:int32:{ids}", lambda table, ids: table[ids])
    assert report.status == "faulty"


def test_an_index_into_two_axes_at_once_reaches_the_last_slot():
    seen = seen_by("cache:fp32:300x16x2 at:int64:5", lambda x, at: x.reshape(-1, 2)[at])
    assert max(one.max() for one in seen) == 300 * 16 - 1


def test_a_length_reaches_the_whole_axis():
    seen = seen_by("q:fp32:4x8 cache:fp32:4x200x8 lengths:int32:4", attend)
    assert max(one.max() for one in seen) == 200


@pytest.mark.parametrize(("free", "status"), [(1 << 40, "faulty"), (1 << 20, "passed")])
def test_a_table_passes_16_bits_of_rows_over_the_cap_if_there_is_room(free, status, monkeypatch):
    monkeypatch.setattr("plugbench.spec.options.MOST_EDGE_BYTES", 1 << 19)
    monkeypatch.setattr(host_memory, "free_bytes", lambda: free)
    op = lambda table, ids: table[ids.astype(np.uint16)]  # noqa: E731
    assert check(op, "table:fp32:Vx4 ids:int32:8", lambda x, ids: x[ids]).status == status


def test_rows_that_nothing_indexes_stay_under_the_cap(monkeypatch):
    monkeypatch.setattr("plugbench.spec.options.MOST_EDGE_BYTES", 1 << 19)
    op = lambda x, n: x * n.astype(f32)  # noqa: E731
    report = check(op, "x:fp32:Vx4 n:int32:4", op)
    assert max(case.swept.point.sizes["V"] for case in report.ran) == 1025
    assert any(sweep.too_large(c.swept.point) == c.outcome.reason for c in report.cases)


def rope(x, positions, cast=None):
    steps = 10000 ** -(np.arange(8, dtype=x.dtype) / 8)
    angles = (cast(positions) if cast else positions)[..., None].astype(x.dtype) * steps
    a, b = x[..., :8], x[..., 8:]
    return np.concatenate(
        [a * np.cos(angles) - b * np.sin(angles), a * np.sin(angles) + b * np.cos(angles)], -1
    )


@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
@pytest.mark.parametrize("tokens", [1, 300])
@pytest.mark.parametrize("cast", [f32, np.float16, np.int16])
def test_positions_go_far_past_their_axis(dtype, tokens, cast):
    def op(x, positions):
        return rope(x.astype(f32), positions, cast).astype(x.dtype)

    report = check(op, f"x:{dtype}:2x{tokens}x16 positions:int64:2x{tokens}", rope)
    assert [one.values for one in report.findings[:1]] == ([] if cast is f32 else ["positions"])


def test_an_op_that_is_spoiled_by_nan_past_a_length_gets_a_note_of_its_own():
    inputs = "q:fp32:4x8 cache:fp32:4x50x8 lengths:int32:4"
    spoiled, clean = (check(op, inputs, attend) for op in (attend_by_mask, attend))
    assert (spoiled.status, clean.status) == ("passed", "passed")
    assert ("unread" in notes(spoiled), "unread" in notes(clean)) == (True, False)
    assert "unread" in clean.cases[0].other_values


def test_nan_reaches_the_end_of_a_sequences_last_page():
    def paged(attention):
        return lambda q, cache, table, n: attention(q, cache[table].reshape(3, -1, 8), n)

    def whole_pages(q, cache, lengths):
        used = np.arange(cache.shape[1]) < -(-lengths[:, None] // 4) * 4
        return attend_by_mask(q, np.where(used[..., None], cache, 0), lengths)

    inputs = "q:fp32:3x8 cache:fp32:40x4x8 table:int32:3x5:0..39:distinct n:int32:3:1..19"
    assert "unread" in notes(check(paged(whole_pages), inputs, paged(attend)))


def test_integers_that_exercise_almost_nothing_are_no_pass():
    inputs = APPEND.replace("B+1", "B+1:0..2").replace("past:int32:B", "past:int32:B:0..3")
    report = check(append, inputs, append, sizes={"B": 3, "T": 40})
    assert report.status == "incomplete"
    assert "Most of 'new' has no effect" in report.incomplete[0]


def test_given_integers_that_exercise_almost_nothing_get_a_note():
    inputs = "x:fp32:40x4 offsets:int32:4:=0,0,1,1"
    report = check(loose_segment_sums, inputs, loose_segment_sums)
    assert (report.status, "idle" in notes(report)) == ("passed", True)


def copy_blocks(cache, other, ids):
    cache = cache.copy()
    cache[ids] = other[ids]
    return cache


@pytest.mark.parametrize(
    ("inputs", "op"),
    [
        ("table:fp32:5000x8 ids:int32:3", lambda table, ids: table[ids]),
        ("table:fp32:5000x8 ids:int32:4x3", lambda table, ids: table[ids].max(1)),
        ("x:fp32:6x900 ids:int64:6", lambda x, ids: -x[np.arange(6), ids].mean()),
        ("a:fp32:99x8 b:fp32:99x8 ids:int32:3:0..98:distinct", copy_blocks),
        ("a:fp32:20x8 b:fp32:20x8 ids:int32:20:0..19:distinct", copy_blocks),
        ("x:fp32:20x8 unused:fp32:20x8 n:int32:8", lambda x, unused, n: x * n.astype(f32)),
    ],
)
def test_a_gather_a_scatter_and_an_unused_input_are_not_idle(inputs, op):
    report = check(op, inputs, op, returns=True)
    assert (report.status, "idle" in notes(report)) == ("passed", False), report
