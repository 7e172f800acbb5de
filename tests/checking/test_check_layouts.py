"""Outputs with no single right layout, and launches that differ by rounding."""

import numpy as np
import pytest

import plugbench
from arithmetic import check, filling, notes
from doubling import kinds
from plugbench.oracle.numerics import layouts

shuffled = np.random.default_rng(0).permutation
EVERY_LAUNCH = {"skip": ["shrinking"]}


def kept_rows(x):
    kept = x[x[:, 0] > 0]
    return np.int32(len(kept)), np.pad(kept, ((0, len(x) - len(kept)), (0, 0)))


def compacts(order=np.arange, lost=0):
    def op(inputs, outputs, stream):
        kept = inputs[0][inputs[0][:, 0] > 0][lost:]
        outputs[0][...], outputs[1][: len(kept)] = len(kept), kept[order(len(kept))]

    return op


def cut_and_sorted(outputs, inputs):
    rows = outputs[1][: int(outputs[0])]
    return rows[np.lexsort(rows.T)]


@pytest.mark.parametrize("reference", [kept_rows, "self"])
@pytest.mark.parametrize("order", [np.arange, shuffled])
def test_a_count_and_a_partly_filled_buffer_in_any_order(order, reference):
    options = {"outputs": ["n:int32:[]", "rows:fp32:40x4"], **EVERY_LAUNCH}
    report = check(compacts(order), "x:fp32:40x4", reference, canonical=cut_and_sorted, **options)
    assert (report.ok, notes(report)) == (True, set()), report
    assert (
        "--canonical"
        in check(compacts(order), "x:fp32:40x4", reference, **options).findings[0].message
    )


@pytest.mark.parametrize(
    "op", [compacts(shuffled, lost=1), filling(lambda x: (3, x)), lambda i, o, s: None]
)
def test_what_the_canonical_form_keeps_must_be_right(op):
    report = check(op, "x:fp32:40x4", kept_rows, canonical=cut_and_sorted, **EVERY_LAUNCH)
    assert kinds(report) == ["wrong-values"]


def test_an_op_may_return_a_whole_buffer_where_the_reference_returns_less():
    def short(x):
        return np.int32((x[:, 0] > 0).sum()), x[x[:, 0] > 0]

    options = {"canonical": cut_and_sorted, **EVERY_LAUNCH}
    for op in (kept_rows, short):
        assert check(op, "x:fp32:40x4", short, **options).ok
    for dtype in (np.float16, np.int32):
        narrow = check(lambda x, t=dtype: kept_rows(x.astype(t)), "x:fp32:40x4", short, **options)
        assert kinds(narrow) == ["error"]
    assert kinds(check(lambda x: kept_rows(-x), "x:fp32:40x4", short, **options)) == [
        "wrong-values"
    ]


def test_the_reference_need_not_fill_the_buffer_and_may_stay_with_the_caller(tmp_path):
    source = """
def op(inputs, outputs, stream):
    kept = inputs[0][inputs[0][:, 0] > 0]
    outputs[0][...], outputs[1][: len(kept)] = len(kept), kept[::-1]
"""
    (tmp_path / "o.py").write_text(source)
    options = {
        "outputs": ["n:int32:[]", "rows:fp32:40x4"],
        "canonical": lambda *a: cut_and_sorted(*a),
    }
    report = check(
        f"{tmp_path}/o.py:op",
        "x:fp32:40x4",
        lambda x: ((x[:, 0] > 0).sum(), x[x[:, 0] > 0]),
        **options,
    )
    assert report.ok, report


def test_rows_in_another_order_get_the_advice_and_other_faults_do_not():
    assert "--canonical" in check(lambda x: x[::-1], "x:fp32:40x4", lambda x: x).findings[0].message
    for op in (lambda x: -x, lambda x: x * 1.1):
        assert "--canonical" not in check(op, "x:fp32:400x40", lambda x: x).findings[0].message


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(200,), (1 << 19,), (64, 4096), (4096, 64)])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_only_values_that_have_changed_places_are_called_another_order(dtype, shape, share):
    """Sorting hides a few wrong values among many, and makes any two draws look alike."""
    random = np.random.default_rng(0)
    right, stale = random.uniform(-1, 1, (2, *shape))
    part = (..., slice(max(2, int(share * shape[-1]))))

    def is_advised(values):
        got = right.copy()
        got[part] = values
        return "another order" in layouts.advice([got.astype(dtype)], [right], [0])

    assert is_advised(right[part][..., ::-1])
    assert not is_advised(stale[part])
    assert not is_advised(0)


def top_4(x, order=1):
    at = np.argsort(-x[:, ::order].astype(float), kind="stable")[:, :4]
    return at if order == 1 else x.shape[1] - 1 - at


def test_tied_indices_are_a_note_or_are_looked_up():
    def looked_up(outputs, inputs):
        return np.take_along_axis(inputs[0], outputs[0], -1)

    report = check(lambda x: top_4(x, -1), "x:bf16:8x2048", top_4)
    assert (report.ok, any("--canonical" in note.message for note in report.notes)) == (True, True)
    assert check(
        lambda x: top_4(x, -1), "x:bf16:8x2048:-1..1", top_4, canonical=looked_up, strict=True
    ).ok
    for canonical in (None, looked_up):
        assert not check(lambda x: top_4(abs(x)), "x:bf16:8x2048", top_4, canonical=canonical).ok
    assert not check(lambda x: top_4(x)[:, [0] * 4], "x:bf16:8x2048", top_4).ok


def test_a_canonical_function_that_fails_on_the_reference_is_the_users_error():
    with pytest.raises(plugbench.ReferenceFailed, match="canonical function raised IndexError"):
        check(np.copy, "x:fp32:4", np.copy, canonical=lambda outputs, inputs: outputs[1])


def by_atomics(x, lost=0):
    """Each column is added up in the output's type, in another order every time."""
    return np.cumsum(x[shuffled(len(x))[lost:]], 0)[-1]


@pytest.mark.parametrize("reference", [lambda x: x.sum(0), "self"])
@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
def test_launches_that_differ_by_rounding_are_a_note_and_a_lost_update_is_not(dtype, reference):
    report = check(by_atomics, f"x:{dtype}:128x64", reference, **EVERY_LAUNCH)
    assert (report.status, "rounding" in notes(report)) == ("passed", True), report
    assert not check(lambda x: by_atomics(x, 1), f"x:{dtype}:128x64", reference, **EVERY_LAUNCH).ok
