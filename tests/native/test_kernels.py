"""The headers that a plugin's author can include, held against numpy at any size and alignment."""

import contextlib
import ctypes as c
import os
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plugbench
from commands import ROOT, SUPPORT
from plugbench.device.base import Gpu
from plugbench.device.memory import Memory

INVALID_VALUE = 1
FAR = 5 << 30
Eight = c.c_int64 * 8
seeds = st.integers(0, 2**32)


def structure(*types):
    return type("Fields", (c.Structure,), {"_fields_": [(f"f{n}", t) for n, t in enumerate(types)]})


StridedCopy = structure(c.c_void_p, c.c_void_p, c.c_size_t, c.c_int, Eight, Eight, Eight)
PagedCopy = structure(c.c_int, *[c.c_int64] * 10)
Rows = structure(*[c.c_int64] * 3)


def nvcc(*arguments):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    include = plugbench.include_dir()
    subprocess.run(["nvcc", "-std=c++17", "-arch=native", f"-I{include}", *arguments], check=True)


class Kernels:
    def __init__(self, library, device):
        self.library, self.device = c.CDLL(str(library)), device

    def __call__(self, name, *arguments):
        wide = (c.c_int64(a) if isinstance(a, int) else a for a in (*arguments, self.device.stream))
        return getattr(self.library, name)(*wide)

    @contextlib.contextmanager
    def holding(self, *arrays):
        """Gives their addresses, and afterwards puts in each array what its memory then holds."""
        with contextlib.closing(Memory(self.device)) as memory:
            addresses = [memory.plain(array.nbytes) for array in arrays]
            for address, array in zip(addresses, arrays, strict=True):
                self.device.upload(address, array)
            yield addresses
            for address, array in zip(addresses, arrays, strict=True):
                array.flat = self.device.download(address, array.nbytes).view(array.dtype)


@pytest.fixture(scope="module")
def kernels(device, tmp_path_factory):
    library, source = (
        tmp_path_factory.mktemp("kernels") / "probes.so",
        SUPPORT / "kernel_probes.cu",
    )
    if isinstance(device, Gpu):
        nvcc("-shared", "-Xcompiler=-fPIC", source, "-o", library)
    else:
        flags = ["-std=c++17", "-O1", "-shared", "-fPIC", f"-I{ROOT}/plugin_src", "-xc++"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
    return Kernels(library, device)


def noise(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


@given(st.integers(0, 2**63 - 1), st.integers(1, 2**63 - 1) | st.integers(1, 9999))
def test_division_is_exact(kernels, number, divisor):
    kernels.library.quotient.restype = c.c_uint64
    assert kernels.library.quotient(c.c_uint64(number), c.c_uint64(divisor)) == number // divisor


@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 9999))
def test_division_in_32_bits_is_exact(kernels, number, divisor):
    assert kernels.library.short_quotient(number, divisor) == number // divisor


def random_view(rng, storage, dims, size, *, expands):
    """Sliced, stepped, reversed and transposed, from any byte. The last axis is an element's."""
    order, steps = rng.permutation(len(dims)), rng.choice([1, 1, 1, 2, -1], len(dims))
    if rng.random() < 0.5:
        order.sort()
    whole = [dims[axis] * abs(steps[axis]) + rng.choice([0, 0, 1]) for axis in order] + [size]
    start = rng.choice([0, 0, 0, 1, 4, 16])
    view = storage[start : start + np.prod(whole)].reshape(whole)
    view = view.transpose(*np.argsort(order), len(dims))[tuple(slice(None, None, s) for s in steps)]
    kept = [min(n, 1) if expands and rng.random() < 0.2 else n for n in dims]
    view = view[tuple(slice(n) for n in kept)]
    return np.broadcast_to(view, (*dims, size)) if expands else view


@given(seeds, st.lists(st.lists(st.integers(0, 6), max_size=4), min_size=1, max_size=6))
def test_strided_copies_match_numpy_and_touch_nothing_else(kernels, seed, shapes):
    rng = np.random.default_rng(seed)
    source, found = noise(rng, 1 << 19), noise(rng, len(shapes), 1 << 19)
    expected, copies = found.copy(), []
    with kernels.holding(source, found) as (from_base, to_base):
        for dims, storage in zip(shapes, expected, strict=True):
            size = int(rng.choice([1, 2, 3, 4, 16]))
            to = random_view(rng, storage, dims, size, expands=False)
            view = random_view(rng, source, dims, size, expands=True)
            to[...] = view
            to_at = to_base + to.ctypes.data - expected.ctypes.data
            from_at = from_base + view.ctypes.data - source.ctypes.data
            strides = (tuple(s // size for s in array.strides[:-1]) for array in (to, view))
            copies.append(StridedCopy(to_at, from_at, size, len(dims), tuple(dims), *strides))
        assert kernels("strided", (StridedCopy * len(copies))(*copies), len(copies)) == 0
    assert np.array_equal(found, expected)


lengths = st.sampled_from([0, 1, 6, 16, 100, 301, 4096, 16400])
gaps = st.sampled_from([0, 0, 1, 16])


@settings(max_examples=60)
@given(
    seeds,
    st.integers(0, 3) | st.just(70),
    st.integers(0, 3) | st.just(130),
    lengths,
    gaps,
    st.booleans(),
)
def test_paged_copies_match_numpy(kernels, seed, layers, rows, nbytes, gap, scatters):
    rng, nbytes = np.random.default_rng(seed), nbytes if layers * rows < 500 else nbytes % 128
    pool, batch = noise(rng, layers, rows + 2, nbytes + gap), noise(rng, layers, rows, nbytes + gap)
    slots, order = rng.permutation(rows + 2)[:rows].astype(np.int32), rng.permutation(layers)
    new_pool, new_batch, stride = pool.copy(), batch.copy(), nbytes + gap
    for layer, own in enumerate(order):
        if scatters:
            new_pool[own, slots, :nbytes] = batch[layer, :, :nbytes]
        else:
            new_batch[layer, :, :nbytes] = pool[own, slots, :nbytes]
    with kernels.holding(pool, batch) as (pool_at, batch_at):
        starts = pool_at + order * (rows + 2) * stride
        paged = (starts.ctypes.data, layers, rows + 2, stride, slots.ctypes.data, rows)
        copy = PagedCopy(scatters, nbytes, *paged, batch_at, rows * stride, stride)
        assert kernels("paged", c.byref(copy), 1) == 0
    assert np.array_equal(pool, new_pool)
    assert np.array_equal(batch, new_batch)


@pytest.mark.parametrize("bad", [-1, 3])
def test_a_slot_out_of_range_copies_nothing(kernels, bad):
    pool, batch, slots = np.zeros(3, np.uint8), np.ones(2, np.uint8), np.array([0, bad], np.int32)
    with kernels.holding(pool, batch) as (pool_at, batch_at):
        start = np.array([pool_at])
        copy = PagedCopy(1, 1, start.ctypes.data, 1, 3, 1, slots.ctypes.data, 2, batch_at, 2, 1)
        assert kernels("paged", c.byref(copy), 1) == INVALID_VALUE
    assert not pool.any()


@settings(max_examples=60)
@given(seeds, st.integers(0, 40), lengths, gaps, st.integers(0, 3))
def test_rows_match_numpy_and_pass_over_an_index_out_of_range(
    kernels, seed, count, nbytes, gap, copies
):
    rng, stride, far_count = np.random.default_rng(seed), nbytes + gap, count * max(copies, 1)
    index = (rng.permutation(far_count + 2)[:far_count] - 1).astype(np.int32)
    source, found = noise(rng, count, stride), noise(rng, far_count, stride)
    expected = found.copy()
    for entry, row in enumerate(index):
        if copies == 0:
            expected[entry, :nbytes] = source[row, :nbytes] if 0 <= row < count else 0
        elif 0 <= row < far_count:
            expected[row, :nbytes] = source[entry // copies, :nbytes]
    with kernels.holding(found, source, index) as (to, from_at, index_at):
        ends = c.byref(Rows(to, far_count, stride)), c.byref(Rows(from_at, count, stride))
        assert kernels("rows", *ends, nbytes, index_at, copies) == 0
    assert np.array_equal(found, expected)


@settings(max_examples=60)
@given(
    seeds,
    st.integers(0, 70) | st.integers(0, 20_000) | st.integers(65_000, 200_000),
    st.integers(1, 32),
)
def test_ranks_are_those_of_a_stable_sort(kernels, seed, count, key_count):
    keys = np.random.default_rng(seed).integers(-2, key_count + 2, count, np.int32)
    valid, found = (keys >= 0) & (keys < key_count), np.zeros(count, np.int32)
    expected = np.full(count, -1)
    expected[valid] = np.argsort(np.argsort(keys[valid], kind="stable"))
    with kernels.holding(found, keys) as addresses:
        assert kernels("ranks", *addresses, count, key_count) == 0
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("name", ["strided", "paged", "rows"])
def test_offsets_have_64_bits(kernels, name):
    device, marks = kernels.device, noise(np.random.default_rng(0), 2, 32)
    found, both = np.zeros_like(marks), np.array([0, 1], np.int32)
    with contextlib.closing(Memory(device)) as memory, kernels.holding(found, both) as (to, index):
        start = np.array([source := memory.plain(FAR + 32)])  # of which two pages are touched
        device.upload(source, marks[0])
        device.upload(source + FAR, marks[1])
        paged = PagedCopy(0, 32, start.ctypes.data, 1, 2, FAR, both.ctypes.data, 2, to, 64, 32)
        arguments = {
            "strided": (c.byref(StridedCopy(to, source, 1, 2, (2, 32), (32, 1), (FAR, 1))), 1),
            "paged": (c.byref(paged), 1),
            "rows": (c.byref(Rows(to, 2, 32)), c.byref(Rows(source, 2, FAR)), 32, index, 0),
        }
        assert kernels(name, *arguments[name]) == 0
    assert np.array_equal(found, marks)


def test_the_installed_headers_need_nothing_else_of_plugbench():
    headers = {path.name: path.read_text() for path in plugbench.include_dir().glob("plugbench/*")}
    assert "copy_strided.cuh" in headers
    own = [line for text in headers.values() for line in text.splitlines() if '#include "' in line]
    assert [line.split('"')[1] for line in own if '"plugbench/' not in line] == [
        "core/host_launch.h"
    ]


def test_the_example_runs_on_a_gpu(real_gpu, tmp_path):
    nvcc(ROOT / "examples/kernels.cu", "-o", tmp_path / "example")
    assert subprocess.check_output([tmp_path / "example"], text=True) == "All three are right.\n"
