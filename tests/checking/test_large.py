"""The edges past 2³¹, with the limit lowered so that a model of a GPU can run them."""

import numpy as np
import pytest

import plugbench
from plugbench.cases import edges
from plugbench.checking import arguments, large
from plugbench.device.discovery import DeviceInfo
from plugbench.execute import local_worker
from plugbench.storage import provenance
from simulated_gpu import SimulatedGpu

LIMIT = 1 << 22
"""Above every other edge."""
OTHERS = ["late-inputs", "graph", "shared-memory", "leaks", "contexts", "alignment", "widths"]


@pytest.fixture(autouse=True)
def _on_a_model(monkeypatch):
    monkeypatch.setattr(local_worker, "_opened", lambda info: SimulatedGpu())
    monkeypatch.setattr(provenance, "environment", lambda *_, **__: None)
    monkeypatch.setattr(arguments, "device_named", lambda *_: DeviceInfo(name="", ordinal=0))
    monkeypatch.setattr(large, "LIMIT", LIMIT)


def grown(compute, reference, inputs=("x:fp32:BxH",), **options):
    """The cases past the limit in elements, by the name that was grown."""

    def op(inputs, outputs, stream):
        compute(*inputs, outputs[0])

    skip = [*OTHERS, "timing", "repeats", "other-values", "shrinking"]
    report = plugbench.check(op, [inputs], reference, skip=skip, **options)
    cases = [case for case in report.cases if case.swept.point.grown]
    assert not any(case.findings for case in report.cases if case not in cases)
    return {c.swept.point.grown: c for c in cases if c.swept.point.edge == edges.PAST_ELEMENTS}


def doubled(x):
    return 2 * x


def centred(x):
    return x - x.mean(-1, keepdims=True) if x.size else x


def into(function):
    return lambda *arrays: np.copyto(arrays[-1], function(*arrays[:-1]))


def test_values_are_judged_only_along_a_size_whose_rows_are_independent():
    cases = grown(into(centred), centred)
    assert cases["B"].checks == {"large": "passed"}
    assert cases["H"].checks == {"large": "passed", "values": "not run"}
    assert all(LIMIT < case.swept.point.elements < 1.1 * LIMIT for case in cases.values())


def test_a_result_that_depends_on_the_position_is_not_judged():
    def summed(x):
        return x.cumsum(0, np.float64).astype(x.dtype)

    assert grown(into(summed), summed)["B"].checks["values"] == "not run"


@pytest.mark.parametrize("dtype", ["fp32", "int8"])
@pytest.mark.parametrize("has_reference", [True, False])
def test_elements_past_the_limit_that_are_not_written(dtype, has_reference):
    def stops(x, y):
        y.reshape(-1)[:LIMIT] = x.reshape(-1)[:LIMIT]

    inputs = (f"x:{dtype}:N" + ":-128..127" * (dtype == "int8"),)
    reference, options = np.copy if has_reference else None, {"inputs": inputs}
    assert not grown(into(np.copy), reference, **options)["N"].findings
    (finding,) = grown(stops, reference, **options)["N"].findings
    assert (finding.kind, finding.first_index) == ("unwritten", [LIMIT])


@pytest.mark.parametrize("reference", [np.copy, "identity"])
def test_reads_that_wrap_around(reference):
    def wraps(x, y):
        y[...] = x
        y.reshape(-1)[LIMIT:] = x.reshape(-1)[: max(x.size - LIMIT, 0)]

    (finding,) = grown(wraps, reference)["B"].findings
    assert (finding.kind, finding.first_index[0] >= LIMIT // 256) == ("wrong-values", True)


def test_one_wrong_row_between_the_samples():
    def op(x, y):
        y[...] = 2 * x
        y[12_345:12_346] *= x.size <= LIMIT

    (finding,) = grown(op, doubled)["B"].findings
    assert finding.first_index == [12_345, 0]


def test_a_write_into_an_input():
    def op(x, y):
        y[...] = 2 * x
        x.reshape(-1)[LIMIT : LIMIT + 1] = 7

    assert [finding.kind for finding in grown(op, doubled)["B"].findings] == ["input-modified"]


@pytest.mark.parametrize("wraps", [False, True])
def test_indices_reach_the_end_of_a_grown_table(wraps):
    def op(table, ids, y):
        rows = LIMIT // max(table.shape[1], 1) if wraps and table.shape[1] == 256 else 1 << 30
        y[...] = table[ids % rows]

    case = grown(op, lambda table, ids: table[ids], ("table:fp32:NxH", "ids:int32:64:0..N-1"))["N"]
    assert case.checks == {"large": "failed" if wraps else "passed"}


def test_a_lookup_of_no_indices():
    def op(table, ids):
        return table[ids]

    cases = grown(into(op), op, ("table:fp32:NxH", "ids:int32:0:0..N-1"))
    assert cases["N"].checks["large"] == "passed"


@pytest.mark.parametrize("is_meant", [True, False])
def test_a_formula_that_changes_past_a_length(is_meant):
    def scaled(x):
        return x * (2 if x.shape[1] <= 1_000_000 else 3)

    case = grown(into(scaled), scaled if is_meant else doubled)["H"]
    meant = {"large": "passed", "values": "not run"}
    assert case.checks == (meant if is_meant else {"large": "failed"})


def test_in_place():
    def op(x, y):
        y *= 2

    assert grown(op, doubled, in_place=True)["B"].checks == {"large": "passed"}


def test_an_op_that_would_take_too_long_is_not_run(monkeypatch):
    monkeypatch.setattr(large, "MOST_SECONDS", 1e-9)
    case = grown(into(doubled), doubled)["B"]
    assert (case.outcome.verdict, "would take over" in case.outcome.reason) == ("skipped", True)


def test_declining_is_a_note():
    def op(x, y):
        if x.size > LIMIT:
            raise ValueError("too large")
        y[...] = 2 * x

    assert grown(op, doubled)["B"].left_out_by == "op"


def test_a_size_that_cannot_be_repeated_is_not_run():
    assert (
        "cannot be repeated" in grown(into(doubled), doubled, ("x:fp32:NxN",))["N"].outcome.reason
    )
