"""Real engines. These run unchanged on any TensorRT that can build, with each adapter it takes."""

import json
from dataclasses import replace

import pytest

from commands import plugbench
from plugbench.core import setups
from plugbench.core.dtypes import FP16, FP32
from plugbench.core.errors import BuildError, CannotRun, OpError
from plugbench.hosts import terms_of
from plugbench.suite import catalog, update_inputs
from plugbench.trt.network import Network, Pin
from scripted import case_of, job_of, kinds, run_case, run_variant

pytestmark = pytest.mark.tensorrt("engines")

MIB = 1 << 20


@pytest.fixture
def run(engines, real_gpu):
    def run(variant, host, dtype="fp16", shape="1x128x4096"):
        need(engines, host)
        outcome = run_variant(real_gpu, variant, dtype, shape, host=host)
        assert outcome.as_predicted, (outcome.reason, outcome.findings)
        return outcome

    return run


@pytest.fixture
def network(engine_adapter, real_gpu):
    def network(pins=()):
        job = job_of(
            case_of("update_inputs/corrected", "1x128x4096", host="engine.pinned"), real_gpu
        )
        recipe = engine_adapter.recipe(job.op.name, pins)
        return Network.around(recipe, job.plan(terms_of(job, real_gpu)), job.setup)

    return network


def need(engines, host):
    try:
        engines.require_typing(setups.of(host))
    except CannotRun as error:
        pytest.skip(str(error))


def of_hidden(outcome):
    return [
        (f.kind, f.cause, f.bytes_affected) for f in outcome.findings if f.tensor == "hidden_out"
    ]


@pytest.mark.parametrize("host", ["engine.weak", "engine.weak-fp16", "engine.strong"])
def test_every_small_case_is_as_predicted(engines, engine_adapter, real_gpu, host):
    need(engines, host)
    cases = [
        case
        for case in catalog.select(catalog.all_cases(), f"/{host}/")
        if catalog.plan(case).tensor("hidden").nbytes <= 4 * MIB
    ]
    outcomes = {case: run_case(case, real_gpu) for case in cases}
    assert {case.id: o.reason for case, o in outcomes.items() if not o.as_predicted} == {}
    known = {dtype.name for dtype in engine_adapter.dtypes}
    for case, outcome in outcomes.items():
        if case.dtype not in known:
            assert outcome.reason == f"TensorRT {engines.version} has no {case.dtype}."
        elif case.role != "faulty":
            assert (outcome.verdict, set(outcome.timings)) == ("correct", {"cold", "graph"}), (
                case.id
            )
            assert (outcome.hosting.interface, len(outcome.hosting.given)) == (
                engine_adapter.interface,
                11,
            )
    shown = {case.variant for case, outcome in outcomes.items() if outcome.findings}
    assert shown >= {"as_reported", "rows_from_ids", "assumes_rank3", "tail_unwritten"}


def test_with_no_fp16_flag_the_builder_gives_fp32_and_half_is_never_written(run):
    outcome = run("as_reported", "engine.weak")
    assert of_hidden(outcome) == [("unwritten", "formats", MIB // 2)]
    assert outcome.hosting.summary == "fp32 -> fp32"
    assert len(outcome.hosting.reformats) >= 2
    assert {t.name for t in outcome.hosting.given if t.staged} >= {"hidden", "hidden_out"}
    assert run("corrected", "engine.weak").verdict == "correct"


def test_too_few_ids_look_the_same_with_fp16_and_no_reformat(run):
    outcome = run("as_reported", "engine.pinned", shape="1x128x4096-ids64")
    assert of_hidden(outcome) == [("unwritten", "dimensions", MIB // 2)]
    assert (outcome.hosting.summary, outcome.hosting.reformats) == ("fp16 -> fp16", [])


def test_a_declared_output_type_is_kept_whatever_comes_in(run):
    outcome = run("as_reported", "engine.pinned", dtype="fp32")
    assert outcome.hosting.summary == "fp32 -> fp16"
    assert [finding[:2] for finding in of_hidden(outcome)] == [("wrong-values", "formats")]


def test_poison_at_the_plugin_shows_what_a_neighbour_may_hide(run):
    assert of_hidden(run("any_format", "engine.weak-abs-probed")) == [
        ("unwritten", "formats", MIB // 2)
    ]
    assert run("corrected", "engine.weak-abs-probed").verdict == "correct"


def test_work_on_another_stream_is_found_inside_an_engine(run):
    assert kinds(run("wrong_stream", "engine.pinned")) == {"stream-order"}


def test_one_engine_serves_every_shape_of_its_profile(run, engines):
    engines.loaded.cache_clear()
    for shape in ("1x2048x4096", "1x0x4096", "1x1x4096", "1x128x4096-ids64", "1x8192x4096"):
        assert run("tuned", "engine.pinned", shape=shape).verdict == "correct"
    assert engines.loaded.cache_info().misses == 1
    for shape in ("2x3x8", "3x200x8"):  # a fixed shape, and one with a profile of its own
        assert run("tuned", "engine.pinned", shape=shape).verdict == "correct"
    assert engines.loaded.cache_info().misses == 3


def test_2_to_the_31_elements_are_moved_or_skipped_with_the_reason(run):
    outcome = run("tuned", "engine.pinned", shape="64x8192x4096")
    if outcome.verdict == "skipped" and "of memory" in outcome.reason:
        pytest.skip(outcome.reason)
    assert outcome.verdict == "correct" or "2³¹ elements is more than" in outcome.reason


def test_a_failed_build_carries_tensorrts_own_message(engines, network):
    impossible = (Pin(FP32, 0),) * 11  # the ids are integers
    with pytest.raises(BuildError, match=r"(?i)could not build the engine: .*plugbench plugin"):
        engines.loaded(network(pins=impossible))
    engines.loaded(network())  # the builder still works


def test_a_truncated_engine_is_an_error_and_no_crash(engines, network):
    whole = engines.builder.build(network())
    with pytest.raises(OpError, match=r"could not load the engine: .*Error"):
        engines.load(whole[: len(whole) // 2])
    engines.load(whole)  # the runtime still works


def test_a_shape_outside_the_profile_carries_tensorrts_own_message(engines, network):
    hidden = replace(update_inputs.plan(FP16, "1x1x4096").tensor("hidden"), shape=(1, 9000, 4096))
    with pytest.raises(BuildError, match=r"refuses the shape of 'hidden'.*Error"):
        engines.loaded(network()).context({"hidden": hidden})


def test_run_shows_what_an_engine_adds_to_direct(default_adapter):
    done = plugbench("run", r"tuned/engine\..*/fp16/1x128x4096$", "--json", "--quick", gpus=True)
    results = [result for result in json.loads(done.stdout) if result["verdict"] != "skipped"]
    assert done.returncode == 0
    assert results
    for result in results:
        assert {"cold_over_direct", "graph_over_direct", "memcpy_throughput"} <= set(
            result["metrics"]
        )
        assert result["hosting"]["interface"] == default_adapter.interface
