"""Which tensor a stray read is laid to, and which end of it."""

import ctypes
import os

import pytest

from arithmetic import QUICK, check
from plugbench.device.cpu import Cpu

INPUTS = "a:fp32:1024 b:fp32:1024 c:fp32:1024"
SKIP = [*QUICK, "other-values"]


def total(a, b, c):
    return a + b + c


def reading(offsets):
    """An op that also reads a byte at an offset from the start of some inputs."""

    def op(inputs, outputs, stream):
        for position, offset in offsets.items():
            ctypes.string_at(inputs[position].ctypes.data + offset, 1)
        outputs[0][...] = total(*inputs)

    return op


@pytest.fixture
def packed(monkeypatch):
    """As in a GPU's pool, a read far outside a buffer that has no fence meets no unmapped page."""
    allocate, release, slack = Cpu.allocate, Cpu.release, 640 << 20

    def roomy(device, nbytes):
        start = allocate(device, nbytes + 2 * slack)
        return start + slack

    monkeypatch.setattr(Cpu, "allocate", roomy)
    monkeypatch.setattr(Cpu, "release", lambda device, address: release(device, address - slack))


def finding_of(op):
    (finding,) = check(op, INPUTS, total, skip=SKIP).findings
    assert (finding.kind, finding.check) == ("out-of-bounds", "fences")
    return finding


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("offset", [-(9 << 20), -200_000, -4, 4096, 200_000])
def test_a_read_is_laid_to_the_tensor_and_the_end_that_it_strays_from(packed, position, offset):
    finding = finding_of(reading({position: offset}))
    assert finding.tensor == "abc"[position]
    assert ("before its start" if offset < 0 else "past its end") in finding.message


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("offset", [-200_000, 200_000])
def test_a_read_that_reaches_a_neighbour_is_not_laid_to_that(position, offset):
    """Where no neighbour happens to lie there, it is a crash, which names no tensor."""
    (finding,) = check(reading({position: offset}), INPUTS, total, skip=SKIP).findings
    assert (finding.kind, finding.tensor) in [("out-of-bounds", "abc"[position]), ("crash", None)]


def test_one_of_two_tensors_that_are_both_overread_is_named():
    assert finding_of(reading({1: 4096, 2: 4096})).tensor == "b"


def test_a_read_too_far_for_any_experiment_names_no_tensor(packed):
    finding = finding_of(reading({1: 512 << 20}))
    assert finding.tensor is None


def test_a_crash_that_does_not_come_back_with_the_same_fence_names_no_tensor(tmp_path):
    """It aborts in its first launch with fences, and in one of the experiments."""
    count = tmp_path / "launches"

    def op(inputs, outputs, stream):
        with count.open("a") as file:
            file.write(".")
        if count.stat().st_size in (1, 6):
            os.abort()
        outputs[0][...] = total(*inputs)

    (finding,) = check(op, INPUTS, total, skip=SKIP).findings
    assert (finding.kind, finding.tensor) == ("crash", None)
