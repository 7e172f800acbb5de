"""check's power to find faults, on a few mutants of other people's kernels and of one of ours."""

import importlib.util
import os

import pytest


@pytest.fixture
def mutation(torch, monkeypatch):
    if not all(map(importlib.util.find_spec, ("triton", "liger_kernel", "conch", "fla"))):
        pytest.skip("needs triton, liger-kernel, conch-triton-kernels and fla-core")
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))  # the benchmark sets it
    return importlib.import_module("mutation")


def test_check_finds_each_mutant_and_passes_each_original(mutation):
    every = mutation.judged(["softmax", "gemma_rms_norm", "gather_rows"], 6, "cpu")
    wrong = [str(m) for m, own in every.items() if own.status != ("faulty" if m.edit else "passed")]
    assert (len(every), wrong) == (3 * 7, [])
    assert not all(own.fails_assert_close for mutant, own in every.items() if mutant.edit)
