"""`--generator` makes the inputs that belong together, wherever a check needs inputs."""

import json

import numpy as np
import pytest

import plugbench
import structured
from arithmetic import QUICK, check, notes
from commands import SUPPORT
from commands import plugbench as run
from plugbench.core.errors import ReferenceFailed
from structured import APPEND, append, append_inputs, append_within_a_page

FILE = SUPPORT / "structured.py"


def test_a_fault_that_needs_valid_offsets_is_found_and_its_twin_passes_a_sweep():
    report = check(append, APPEND, append, generator=append_inputs)
    assert report.status == "passed", report
    assert len({case.shape for case in report.ran}) > 5
    assert {"hundreds", "tiny"} <= {*report.ran[0].other_values}
    faulty = check(append_within_a_page, APPEND, append, generator=append_inputs)
    assert faulty.findings[0].kind == "wrong-values"


def test_every_launch_gets_inputs_that_the_generator_made_and_they_are_seeded():
    def seen_with(seed):
        made, seen = set(), []

        def generator(rng, N):
            made.add((order := rng.permutation(N).astype(np.int32)).tobytes())
            return {"order": order}

        def op(x, order):
            seen.append(order.tobytes())
            return x[order]

        options = {"sizes": {"N": "1..40"}, "seed": seed, "skip": ["fences", "timing"]}
        check(op, "x:fp32:Nx4 order:int32:N", lambda x, at: x[at], generator=generator, **options)
        assert {*seen} <= made
        return {*seen}

    assert seen_with(0) == seen_with(0) != seen_with(1)
    assert sum(len(one) == 4 * 40 for one in seen_with(0)) > 1  # the decoys are its own too


def test_its_floats_are_left_as_they_are():
    def generator(rng, N):
        return {"p": rng.dirichlet(np.ones(N), 3)} if 0 < N < 100 else None

    def op(p, w):
        assert np.allclose(p.sum(1), 1, 1e-2)
        return p * w

    report = check(op, "p:fp16,fp32:3xN w:fp32:N", lambda p, w: p * w, generator=generator)
    assert (report.status, notes(report)) == ("passed", set())


def test_a_generator_that_draws_from_global_state_is_seeded_and_leaves_that_alone():
    def first_values():
        seen = []
        generator = lambda rng: {"x": np.random.rand(4)}  # noqa: E731
        options = {"generator": generator, "skip": [*QUICK, "fences"]}
        check(lambda x: seen.append(x.tolist()) or x.copy(), "x:fp32:4", "identity", **options)
        return seen

    before = np.random.get_state()[1].tolist()
    assert first_values() == first_values()
    assert np.random.get_state()[1].tolist() == before


def test_a_size_may_be_the_generators_alone():
    def generator(rng, E):
        return {"ids": rng.integers(0, E, 6)}

    options = {"generator": generator, "sizes": {"E": [2, 9]}}
    report = check(np.copy, "ids:int32:6", "identity", **options)
    assert [case.shape for case in report.ran] == ["6 E=2", "6 E=9"]


def test_listed_sizes_that_make_no_sense_are_dropped_unless_all_are():
    options = {"generator": append_inputs, "sizes": {"B": [2, 99], "T": 9}}
    assert check(append, APPEND, append, **options).status == "passed"
    with pytest.raises(plugbench.UsageError, match="returned None at T=9, B=99"):
        check(append, APPEND, append, **{**options, "sizes": {"B": 99, "T": 9}})


@pytest.mark.parametrize(
    ("made", "said"),
    [
        ({"ids": np.zeros(4, np.int32)}, "made 'ids' as int32 4, and that input is int32 3"),
        ({"ids": np.zeros(3)}, "made 'ids' as fp64 3, and that input is int32 3"),
        ({"ids": [0, 1, 2**40]}, "with values that int32 cannot hold"),
        ({"ids": [0, 1, 10]}, "outside its range of 0..9"),
        ({"idz": [0, 1, 2]}, "made 'idz', which is no input"),
        ({"ids": "abc"}, "gave 'abc' for 'ids', which is no array"),
        ([[0, 1, 2]], "returned a list, and not a dict"),
        (ZeroDivisionError("oops"), "raised ZeroDivisionError: oops"),
    ],
)
def test_what_it_gets_wrong_is_named_with_the_sizes(made, said):
    def generator(rng, N):
        if isinstance(made, Exception):
            raise made
        return made

    with pytest.raises(ReferenceFailed, match=f"generator, not the op, failed at N=3: .*{said}"):
        check(np.copy, "ids:int32:N:0..9", "identity", generator=generator, sizes={"N": 3})


def test_a_size_that_it_needs_or_lacks_is_named():
    with pytest.raises(plugbench.UsageError, match="takes Q, and no shape has that size"):
        check(np.copy, "x:fp32:N", "identity", generator=lambda rng, Q: {})
    with pytest.raises(plugbench.UsageError, match="No shape has the size Q"):
        check(np.copy, "x:fp32:N", "identity", generator=lambda rng: {}, sizes={"Q": 1})


def test_its_failure_at_an_edge_costs_only_that_case():
    def generator(rng, N):
        return {"ids": rng.integers(0, N, 4)}

    report = check(np.take, "x:fp32:N ids:int32:4", np.take, generator=generator, max_mib=1)
    (failed,) = [case for case in report.cases if case.left_out_by]
    assert (report.status, failed.shape) == ("passed", "0, 4")
    assert "The generator, not the op, failed at N=0" in failed.outcome.reason


def test_compare_goes_through_it():
    options = {"generator": append_inputs, "threshold": 1e9, "skip": QUICK[2:], "device": "cpu"}
    examples = [tuple(APPEND.split())]
    assert plugbench.compare(append, append, examples, **options).status == "passed"
    assert plugbench.compare(append, append_within_a_page, examples, **options).status == "faulty"


def test_profile_goes_through_it(real_nsys, tmp_path):
    words = [word for one in APPEND.split() for word in ("--input", one)]
    words += ["--generator", f"{FILE}:append_inputs", "--reference", f"{FILE}:append"]
    done = run("profile", f"{FILE}:append", *words, "--device", "cpu", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"{structured.PAGES}x4x8" in json.dumps(json.loads(done.stdout))


def test_one_that_ignores_its_seed_gets_no_op_accused():
    generator = lambda rng: {"x": np.random.default_rng().random((9, 4))}  # noqa: E731
    options = {"generator": generator, "skip": ["timing", "fences"]}
    assert check(np.negative, "x:fp32:9x4", lambda x: -x, **options).status == "passed"


def test_it_is_held_to_a_stated_order():
    with pytest.raises(ReferenceFailed, match="not sorted"):
        check(np.copy, "x:int32:2:0..9:sorted", "identity", generator=lambda rng: {"x": [5, 4]})
