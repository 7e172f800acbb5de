"""The native variants of update_inputs, against the values that they must give."""

import contextlib
import inspect
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugbench.core import dtypes
from plugbench.core.dtypes import FP16, FP32, INT32
from plugbench.core.errors import CannotRun
from plugbench.core.ops import Variant
from plugbench.device.base import Gpu
from plugbench.device.memory import Memory
from plugbench.device.tasks import Count, Tally
from plugbench.hosts.direct import DirectHost
from plugbench.suite import catalog, update_inputs
from plugbench.verify import causes
from scripted import kinds, run_op, run_variant

MIB = 1 << 20
ROLES = update_inputs.FAMILY.variants


@contextlib.contextmanager
def created(device, variant, plan):
    with contextlib.closing(Memory(device)) as memory:
        host = DirectHost(f"update_inputs/{variant}", plan, device, memory)
        with contextlib.closing(host):
            yield host, memory


def with_tensors(plan, **changes):
    return replace(plan, tensors=tuple(replace(t, **changes.get(t.name, {})) for t in plan.tensors))


def test_the_grid_has_every_dtype_and_nine_inputs():
    cases = list(update_inputs.FAMILY.cases())
    assert len({case.id for case in cases}) == len(cases)
    assert [case.host for case in cases[:391]] == ["direct"] * 390 + ["direct.chw2"]
    assert {case.dtype for case in cases} == {dtype.name for dtype in dtypes.NATIVE}
    assert len(update_inputs.plan(FP16, "1x1x4096").steps[0].inputs) == 9


@pytest.mark.parametrize("variant", ["corrected", "tuned"])
@settings(max_examples=60)
@given(
    dtype=st.sampled_from(dtypes.NATIVE),
    ids_dtype=st.sampled_from([dtypes.INT32, dtypes.INT64]),
    shape=st.tuples(st.integers(0, 5), st.integers(0, 150), st.integers(1, 1100)),
    shift=st.sampled_from([0, 0, 8]),
)
def test_the_fixes_give_what_numpy_does(device, variant, dtype, ids_dtype, shape, shift):
    """Without the harness's own comparison; at any size, and off 16-byte alignment."""
    plan = update_inputs.plan(dtype, "x".join(map(str, shape)))
    plan = with_tensors(plan, ids={"dtype": ids_dtype}, ids_out={"dtype": ids_dtype})
    rng = np.random.default_rng(0)
    before = {t.name: rng.integers(0, 256, t.nbytes + 32, np.uint8) for t in plan.tensors}
    with created(device, variant, plan) as (host, memory):
        addresses = {name: memory.plain(array.nbytes + 8) + shift for name, array in before.items()}
        for name, array in before.items():
            device.upload(addresses[name], array)
        host.bind(addresses, 0)
        host.enqueue()
        after = {name: device.download(addresses[name], a.nbytes) for name, a in before.items()}

    ids = before["ids"][:-32].view(ids_dtype.numpy).reshape(shape[:2])
    before["ids_out"][:-32] = np.pad(ids, ((0, 0), (0, 5))).ravel().view(np.uint8)
    before["hidden_out"][:-32] = before["hidden"][:-32]
    assert [name for name in before if not np.array_equal(before[name], after[name])] == []


@pytest.mark.parametrize("shape", ["1x257x4099", "1x6145x4099"])
def test_tuned_is_right_in_its_wider_forms(device, shape):
    assert run_variant(device, "tuned", "fp16", shape).verdict == "correct"


@pytest.mark.parametrize("variant", ROLES)
def test_every_small_case_is_as_predicted(device, variant):
    small = [
        (dtype.name, shape)
        for dtype, shape in update_inputs.FAMILY.grid
        if update_inputs.plan(dtype, shape).tensor("hidden").nbytes <= 4 * MIB
    ]
    outcomes = {point: run_variant(device, variant, *point, seed=len(variant)) for point in small}
    assert {point: o.reason for point, o in outcomes.items() if not o.as_predicted} == {}
    verdicts = {outcome.verdict for outcome in outcomes.values()}
    if variant == "wrong_stream":
        assert verdicts == ({"faulty"} if isinstance(device, Gpu) else {"skipped"})
    elif ROLES[variant] == "faulty" and variant != "int32_size":
        assert "faulty" in verdicts
    else:
        assert verdicts == {"correct"}


def test_the_reported_symptom_reads_as_one_mib_of_two(device):
    outcome = run_variant(device, "any_format", "fp32", "1x128x4096")
    (finding,) = outcome.findings
    assert finding.message.startswith(
        "'hidden_out' (fp32 [1, 128, 4096]): 1 MiB of 2 MiB written; first bad index [0, 64, 0]."
    )
    assert (outcome.bytes_correct, outcome.bytes_expected) == (MIB + 1064, 2 * MIB + 1064)


@pytest.mark.parametrize(
    ("variant", "dtype", "shape", "expected"),
    [
        ("any_format", "fp32", "1x128x4096", [("unwritten", "formats", MIB)]),
        ("any_format", "int32", "3x37x4099", [("unwritten", "formats", 3 * 37 * 4099 * 2)]),
        ("any_format", "int64", "1x1x4096", [("unwritten", "formats", 6 * 4096)]),
        ("any_format", "fp8", "1x128x4096", [("out-of-bounds", "formats", MIB // 2)]),
        ("rows_from_ids", "fp16", "1x128x4096-ids64", [("unwritten", "dimensions", MIB // 2)]),
        ("rows_from_ids", "fp16", "1x8x64-ids11", [("out-of-bounds", "dimensions", 384)]),
        ("assumes_rank3", "fp16", "128x4096", [("unwritten", "dimensions", MIB)]),
        ("tail_unwritten", "fp16", "1x5x4096", [("unwritten", "buffer-sizing", 40)]),
        ("tail_unwritten", "fp16", "64x1x4096", [("unwritten", "buffer-sizing", 64 * 40)]),
        ("tail_unwritten", "fp16", "1x0x4096", [("unwritten", "buffer-sizing", 40)]),
        (
            "as_reported",
            "fp16",
            "3x37x4099",
            [("unwritten", "buffer-sizing", 120), ("wrong-values", "buffer-sizing", 2 * 37 * 8)],
        ),
    ],
)
def test_each_fault_shows_its_own_damage_and_cause(device, variant, dtype, shape, expected):
    outcome = run_variant(device, variant, dtype, shape)
    assert [(f.kind, f.cause, f.bytes_affected) for f in outcome.findings] == expected
    assert outcome.as_predicted


def test_two_causes_that_fit_are_both_named(cpu):
    (finding,) = run_variant(cpu, "rows_from_ids", "fp16", "1x128x4096-ids64").findings
    assert "64 rows were copied" in finding.message
    assert "or else the copy is sized for 1-byte elements" in finding.message


def test_the_cause_is_inferred_without_the_variant_or_the_prediction():
    source = inspect.getsource(causes)
    assert [name for name in ROLES if name in source] == []
    assert "families" not in source


def test_int32_size_drops_a_failed_copy_at_two_to_the_31(device):
    """The copy is refused before it touches memory, so the 4 GiB need not exist."""
    plan = update_inputs.plan(FP16, "64x8192x4096")
    with created(device, "int32_size", plan) as (host, memory):
        host.bind({t.name: memory.plain(min(t.nbytes, 8 * MIB)) for t in plan.tensors}, 0)
        device.take_last_failure()
        host.enqueue()
        failure = device.take_last_failure()
    assert failure == "cudaErrorInvalidValue"
    hidden = plan.tensor("hidden_out")
    nothing = Tally(unwritten=Count(hidden.nbytes, 0))
    cause = causes.infer(hidden, plan.tensors[:9], nothing, ignored_failure=failure)
    assert cause.suspect == "buffer-sizing"
    assert "overflowed 32 bits" in cause.explanation


def test_int32_size_writes_nothing_at_its_real_size(real_gpu):
    outcome = run_variant(real_gpu, "int32_size", "fp16", "64x8192x4096")
    if outcome.verdict == "skipped":
        pytest.skip(outcome.reason)
    assert [(f.kind, f.cause, f.bytes_affected) for f in outcome.findings] == [
        ("unwritten", "buffer-sizing", 1 << 32)
    ]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"hidden_out": {"dtype": FP32}}, "the type of its input"),
        ({"hidden": {"format": 1}}, "linear format only"),
        ({"hidden": {"strides": (256, 16, 1)}}, "contiguous"),
        ({"ids": {"dtype": FP32}, "ids_out": {"dtype": FP32}}, "int32 or int64"),
        ({"ids_out": {"shape": (1, 4)}}, r"seq \+ 5"),
        ({"hidden_out": {"shape": (1, 4, 7)}}, "same size"),
    ],
)
def test_the_fixes_refuse_what_the_report_accepts(cpu, changes, reason):
    plan = with_tensors(update_inputs.plan(INT32, "1x4x8"), **changes)
    for variant in ("corrected", "tuned"):
        with pytest.raises(CannotRun, match=reason), created(cpu, variant, plan):
            pass
    for variant in ("any_format", "as_reported"):
        with created(cpu, variant, plan) as (host, _):
            assert host.workspace_bytes == 0


def test_a_refusal_is_a_skip_with_its_reason(cpu):
    plan = with_tensors(update_inputs.plan(FP16, "1x4x8"), hidden={"format": 1})
    outcome = run_op(cpu, Variant("update_inputs/corrected"), plan)
    assert outcome.verdict == "skipped"
    assert outcome.reason == "The variant refuses: it takes the linear format only."


@pytest.mark.parametrize(
    ("actions", "found"), [(("capture", "replay"), set()), (("capture",), {"unwritten"})]
)
def test_steps_capture_and_replay(real_gpu, actions, found):
    """A capture alone runs nothing."""
    plan = update_inputs.plan(FP16, "2x4x8")
    plan = replace(plan, steps=tuple(replace(plan.steps[0], action=action) for action in actions))
    outcome = run_op(real_gpu, Variant("update_inputs/tuned"), plan)
    assert kinds(outcome) == found
    assert list(outcome.timings) == ([] if found else ["cold"])


def test_memcpy_has_the_traffic_of_its_case():
    for case in catalog.select(catalog.all_cases(), "/corrected/direct/"):
        if case.family == "context_memory" or catalog.plan(case).invalid:
            assert catalog.baseline_of(case) is None
            continue
        own, yardstick = catalog.plan(case), catalog.plan(catalog.baseline_of(case))
        assert 0.99 * own.traffic_bytes <= yardstick.traffic_bytes <= own.traffic_bytes
