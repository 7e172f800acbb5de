"""The fill and scan kernels, held against numpy."""

import contextlib
import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugbench.core import dtypes
from plugbench.core.plan import Layout, Region
from plugbench.device import tasks
from plugbench.device.memory import Memory
from plugbench.device.tasks import NOWHERE, Count, Tally

FLOATS = [dtype for dtype in dtypes.NATIVE if dtype.exponent_bits]
by_name = {"ids": lambda dtype: dtype.name}


def put(device, memory, array):
    address = memory.plain(array.nbytes)
    device.upload(address, array)
    return address


def noise(device, seed, dtype, nbytes):
    with contextlib.closing(Memory(device)) as memory:
        address = memory.plain(nbytes)
        device.fill([tasks.task(address, Region(nbytes), tasks.noise(seed, dtype))])
        return device.download(address, nbytes)


def offsets(run_bytes, counts, layout):
    starts = np.array([layout.offset])
    for count, stride in zip(counts, layout.strides, strict=True):
        starts = (starts[:, None] + np.arange(count) * stride).ravel()
    return (starts[:, None] + np.arange(run_bytes)).ravel()


def numpy_tally(at, expected, first, second, itemsize):
    unwritten = (first == expected ^ 0x5A) & (second == expected ^ 0xFF)
    off = ~unwritten & ((first != expected) | (second != expected))
    wrong = np.repeat(off.reshape(-1, itemsize).any(axis=1), itemsize) & ~unwritten
    masks = unwritten, wrong, ~unwritten & (first != second)
    return Tally(*(Count(int(m.sum()), int(at[m].min()) if m.any() else NOWHERE) for m in masks))


@st.composite
def regions(draw, itemsize):
    run_bytes = draw(st.integers(1, 300)) * itemsize
    counts = tuple(draw(st.lists(st.integers(1, 4), max_size=4)))

    def layout():
        strides, extent = [], run_bytes
        for count in reversed(counts):
            strides.insert(0, extent + draw(st.integers(0, 9)) * itemsize)
            extent = strides[0] * count
        return Layout(draw(st.integers(0, 17)) * itemsize, tuple(strides))

    return Region(run_bytes, counts, layout()), layout()


@given(data=st.data(), dtype=st.sampled_from(dtypes.NATIVE), seed=st.integers(0, 2**64 - 1))
def test_scan_agrees_with_numpy(device, data, dtype, seed):
    """Over any region, and any mix of unwritten runs, wrong runs and single flipped bits."""
    region, source = data.draw(regions(dtype.itemsize))
    at = offsets(region.run_bytes, region.counts, region.layout)
    taken = offsets(region.run_bytes, region.counts, source)
    expected = noise(device, seed, dtype, int(taken.max()) + 1)[taken]
    first, second = expected.copy(), expected.copy()
    rng = np.random.default_rng(seed)
    for damage in data.draw(st.lists(st.sampled_from(["bit", "once", "skip", "junk"]), max_size=3)):
        start = data.draw(st.integers(0, at.size - 1))
        part = slice(start, data.draw(st.integers(start + 1, at.size)))
        if damage == "skip":
            first[part], second[part] = expected[part] ^ 0x5A, expected[part] ^ 0xFF
        elif damage == "junk":
            first[part] = second[part] = rng.integers(0, 256, first[part].size)
        else:
            bit = 1 << data.draw(st.integers(0, 7))
            second[start] ^= bit
            first[start] ^= bit * (damage == "bit")

    with contextlib.closing(Memory(device)) as memory:
        addresses = []
        for values in (first, second):
            storage = rng.integers(0, 256, int(at.max()) + 9, np.uint8)
            storage[at] = values
            addresses.append(put(device, memory, storage))
        job = tasks.task(
            addresses[1],
            region,
            tasks.noise(seed, dtype),
            source=source,
            mask=0xFF,
            earlier=addresses[0],
            earlier_mask=0x5A,
            dtype=dtype,
        )
        assert device.scan([job]) == [numpy_tally(at, expected, first, second, dtype.itemsize)]


@given(data=st.data(), mask=st.integers(0, 255))
def test_fill_writes_its_region_and_nothing_else(device, data, mask):
    region, source = data.draw(regions(1))
    at = offsets(region.run_bytes, region.counts, region.layout)
    taken = offsets(region.run_bytes, region.counts, source)
    wanted = np.full(int(at.max()) + 20, 7, np.uint8)
    with contextlib.closing(Memory(device)) as memory:
        address = put(device, memory, wanted)
        content = tasks.noise(3, dtypes.FP16)
        device.fill([tasks.task(address, region, content, source=source, mask=mask)])
        wanted[at] = noise(device, 3, dtypes.FP16, int(taken.max()) + 1)[taken] ^ mask
        assert np.array_equal(device.download(address, wanted.size), wanted)


def test_one_bit_is_found_where_each_thread_scans_several_words(device):
    size, at = 80 << 20, (70 << 20) + 13
    with contextlib.closing(Memory(device)) as memory:
        address = memory.plain(size)
        job = tasks.task(address, Region(size), tasks.noise(1, dtypes.INT8))
        device.fill([job])
        assert device.scan([job]) == [Tally()]
        device.upload(address + at, device.download(address + at, 1) ^ 4)
        assert device.scan([job]) == [Tally(wrong=Count(1, at))]


def test_more_jobs_than_one_batch_keep_their_order(device):
    values = (np.arange(600) % 7 == 0).astype(np.uint8)
    with contextlib.closing(Memory(device)) as memory:
        address = put(device, memory, values)
        found = device.scan(
            [tasks.task(address + i, Region(1), tasks.constant(0)) for i in range(600)]
        )
    assert [tally.wrong.bytes for tally in found] == values.tolist()


@pytest.mark.parametrize("dtype", FLOATS, **by_name)
def test_inputs_hold_special_values(device, dtype):
    """Even a small float tensor has both zeros, a NaN and a subnormal."""
    with np.errstate(invalid="ignore"):
        values = noise(device, 5, dtype, 24).view(dtype.numpy).astype(np.float64)
    assert {True, False} == set(np.signbit(values[values == 0]).tolist())
    assert np.isnan(values).any()
    assert ((values > 0) & (values < float(ml_dtypes.finfo(dtype.numpy).smallest_normal))).any()


def test_inputs_are_seeded_differ_by_position_and_are_never_zero(device):
    words = noise(device, 1, dtypes.INT64, 1 << 16).view(np.uint64)
    assert len(set(words.tolist())) == words.size
    assert np.array_equal(words, noise(device, 1, dtypes.INT64, 1 << 16).view(np.uint64))
    assert (words != noise(device, 2, dtypes.INT64, 1 << 16).view(np.uint64)).all()
    assert all(noise(device, seed, dtypes.INT8, 1)[0] for seed in range(600))


@pytest.mark.parametrize("dtype", FLOATS, **by_name)
def test_tolerance_agrees_with_numpy(device, dtype):
    """On random bits, so subnormals, infinities and NaNs too, each moved by a few steps."""
    rng, count = np.random.default_rng(0), 20_000
    rtol, atol = {"fp32": 1.3e-6, "fp8": 0.125}.get(dtype.name, dtype.rtol / 2), 1e-5
    unsigned = np.dtype(f"u{dtype.itemsize}")
    expected = np.frombuffer(rng.bytes(count * dtype.itemsize), unsigned)
    found = expected + rng.integers(0, 24 if dtype.itemsize == 4 else 5, count).astype(unsigned)
    with np.errstate(all="ignore"):
        close = np.isclose(
            *(bits.view(dtype.numpy).astype(np.float64) for bits in (found, expected)),
            rtol=float(np.float32(rtol)),
            atol=float(np.float32(atol)),
            equal_nan=True,
        )
    assert 0 < (~close).sum() < (found != expected).sum()
    with contextlib.closing(Memory(device)) as memory:
        content = tasks.stored_at(put(device, memory, expected))
        address, region = put(device, memory, found), Region(found.nbytes)
        (tally,) = device.scan(
            [tasks.task(address, region, content, dtype=dtype, tolerance=(rtol, atol))]
        )
    assert tally.wrong == Count((~close).sum() * dtype.itemsize, close.argmin() * dtype.itemsize)


@pytest.mark.parametrize(
    ("run_bytes", "counts"), [((5 << 20) + 3, ()), (70_001, (3, 25)), (1 << 22, (1,))]
)
def test_a_job_large_enough_for_several_threads_is_counted_to_the_byte(device, run_bytes, counts):
    strides = tuple(run_bytes * math.prod(counts[axis + 1 :]) for axis in range(len(counts)))
    region = Region(run_bytes, counts, Layout(0, strides))
    with contextlib.closing(Memory(device)) as memory:
        address = memory.plain(region.nbytes)
        for content in (tasks.noise(1, dtypes.INT8), tasks.constant(9)):
            device.fill([tasks.task(address, region, content)])
            spoilt = (region.nbytes // 3, region.nbytes // 2, region.nbytes - 1)
            for at in spoilt:
                device.upload(address + at, ~device.download(address + at, 1))
            whole = tasks.task(address, Region(region.nbytes), content)
            for tally in device.scan([tasks.task(address, region, content), whole]):
                assert tally.wrong == Count(3, spoilt[0])
