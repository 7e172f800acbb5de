"""Offsets, sorted and distinct integers; how far integers reach; and what they leave unused."""

import os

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


def masked_sum(x, lengths):
    return (x * (np.arange(x.shape[1]) < lengths[:, None])).sum(1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stated", ["", ":1..48"])
@pytest.mark.parametrize("batch", [1, 2])
def test_even_a_few_lengths_leave_a_page_part_full(batch, stated, seed):
    inputs = f"x:fp32:{batch}x48 lengths:int32:{batch}{stated}"
    assert check(masked_sum, inputs, masked_sum, seed=seed).ok
    wrong = check(lambda x, n: masked_sum(x, n // 2 * 2), inputs, masked_sum, seed=seed)
    assert wrong.status == "faulty"


def test_a_length_that_is_off_by_one_is_no_rounding_of_an_integer():
    inputs = "x:fp32:8x48:0.5..1 lengths:int32:8:20..40"
    assert check(lambda x, n: masked_sum(x, n + 1), inputs, masked_sum).status == "faulty"


def test_even_a_few_lengths_reach_the_low_end():
    inputs = "x:fp32:2x48 lengths:int32:2:0..48"
    wrong = check(lambda x, n: masked_sum(x, np.maximum(n, 1)), inputs, masked_sum)
    assert "--values lowest" in wrong.findings[0].message


def test_a_lone_integer_that_sets_a_results_shape_accuses_nobody():
    def first(x, n):
        return x[: int(n[0])] * 2

    assert check(first, "x:fp32:48x8 n:int32:1:1..48", first).ok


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


def test_a_crash_at_a_far_position_is_a_finding():
    def op(x, positions):
        if positions.max() > 4096:
            os.abort()
        return rope(x, positions)

    found = check(op, "x:fp32:2x30x16 positions:int64:2x30", rope).findings[0]
    assert (found.kind, found.values) == ("crash", "positions")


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


def test_a_run_of_rows_or_a_padded_lookup_is_a_gather_too():
    def rotate_some(x, table, start):
        return np.concatenate([x[:, :4] * table[start[0] :][: len(x)], x[:, 4:]], 1)

    def padded(table, ids, lengths):
        return table[ids] * (np.arange(30) < lengths[:, None])[..., None]

    for inputs, op in [
        ("x:fp32:6x16 table:fp32:400x4 start:int32:1:0..390", rotate_some),
        ("table:fp32:500x8 ids:int32:4x30 lengths:int32:4:1..12", padded),
    ]:
        assert check(op, inputs, op).status == "passed"


def test_a_length_reaches_the_end_of_its_block_table_and_no_further():
    def paged(cache, table, lengths):
        return np.stack(
            [cache[t].reshape(-1, 2)[:n].sum(0) for t, n in zip(table, lengths, strict=True)]
        )

    seen = seen_by("cache:fp32:400x16x2 table:int32:3x20 lengths:int32:3", paged)
    assert max(one.max() for one in seen) == 20 * 16


def test_the_end_of_a_sliding_window_is_a_length_and_no_position():
    def window(x, ends):
        return np.stack([row[max(n - 8, 0) : n].sum(0) for row, n in zip(x, ends, strict=True)])

    assert max(one.max() for one in seen_by("x:fp32:4x50x8 ends:int32:4", window)) == 50


def test_no_length_is_0_if_the_reference_then_gives_only_nan():
    def mean(x, lengths):
        return (x * (np.arange(50) < lengths[:, None])).sum(1) / lengths.astype(x.dtype)

    assert min(one.min() for one in seen_by("x:fp32:8x50 lengths:int32:8", mean)) == 1


def test_nothing_indexes_an_empty_axis_that_the_reference_only_loops_over():
    def by_expert(x, w, ids):
        return sum(((ids == n)[:, None] * (x @ one) for n, one in enumerate(w)), 0 * x)

    op = lambda x, w, ids: np.einsum("td,tde->te", x, w[ids])  # noqa: E731
    inputs = "x:fp32:16x8 w:fp32:Ex8x8 ids:int32:16"
    assert check(op, inputs, by_expert, sizes={"E": "0..9"}).status == "passed"


def test_positions_beside_narrow_rows_go_far_too():
    def turn(x, positions, cast=f32):
        return (x * np.cos(positions.astype(cast).astype(f32))[:, None]).astype(x.dtype)

    op = lambda x, positions: turn(x, positions, np.float16)  # noqa: E731
    assert check(op, "x:fp16:300x4 positions:int32:300", turn).status == "faulty"


def test_a_bias_in_fp32_may_be_rounded_at_far_positions():
    def alibi(x, positions):
        scores = x - 0.1 * abs(positions[:, None] - np.arange(64)).astype(x.dtype)
        weights = np.exp(scores - scores.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    report = check(alibi, "x:fp32:16x64 positions:int32:16", alibi)
    assert (report.status, "positions" in report.cases[0].other_values) == ("passed", True)


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize(("taken", "status"), [(None, "passed"), (-200, "faulty")])
def test_a_bag_is_as_long_a_sum_as_it_has_indices(rows, taken, status):
    op = lambda table, ids: np.cumsum(table[ids[:taken]], 0)[-1]  # noqa: E731
    inputs = f"table:fp32:{rows}x4 ids:int32:16000:0..{rows - 1}"
    assert check(op, inputs, lambda table, ids: table[ids].sum(0)).status == status


def test_what_integers_are_for_is_not_learnt_from_a_tiny_shape():
    def total(x, lengths):
        return (x * (np.arange(x.shape[1]) < lengths[:, None])[..., None]).sum(1)

    seen = seen_by("x:fp32:4xTx8 lengths:int32:4", total, sizes={"T": [1, 300]})
    assert (seen[0].max(), max(one.max() for one in seen)) == (1, 300)
