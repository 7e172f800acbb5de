"""CuPy ops that are right in one quiet launch, for a worker to load. `name_fixed` is the twin."""

from functools import partial

import cupy
import numpy as np

_MODULE = cupy.RawModule(
    options=("-lineinfo",),
    code="""
    #define KERNEL extern "C" __global__ void
    typedef long long Size;

    // Each row's maximum. A warp with no elements may leave its slot unwritten.
    KERNEL row_max(float const* x, float* y, Size width, int writes_all, int waits) {
      __shared__ float slots[8];
      float top = -3e38f;
      for (Size i = threadIdx.x; i < width; i += 256) top = fmaxf(top, x[blockIdx.x * width + i]);
      for (int step = 16; step; step /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
      if (threadIdx.x % 32 == 0 && (writes_all || threadIdx.x < width)) {
        slots[threadIdx.x / 32] = top + 2;
      }
      __syncthreads();
      for (int warp = 0; warp < 8; ++warp) top = fmaxf(top, slots[warp] - 2);
      if (waits) __syncthreads();
      if (threadIdx.x == 0) slots[1] = top, y[blockIdx.x] = *(float volatile*)&slots[1];
    }

    KERNEL twice(float const* x, float* y, Size count, int is_wide) {
      Size const i = is_wide ? blockIdx.x * 256ll + threadIdx.x : blockIdx.x * 256u + threadIdx.x;
      if (i < count && (is_wide || i < 1ll << 31)) y[i] = 2 * x[i];
    }

    KERNEL twice_in_pairs(float2 const* x, float2* y, Size pairs) {
      Size const i = blockIdx.x * 256ll + threadIdx.x;
      if (i < pairs) y[i] = make_float2(2 * x[i].x, 2 * x[i].y);
    }

    // A barrier's mask may leave out a lane that takes part in it.
    KERNEL twice_in_step(float const* x, float* y, Size count, int is_exact) {
      Size const i = blockIdx.x * 256ll + threadIdx.x;
      unsigned const lanes = __ballot_sync(~0u, i < count);
      if (i >= count) return;
      __syncwarp(is_exact ? lanes : lanes & ~1u);
      y[i] = 2 * x[i];
    }

    // Keeps the row in dynamic shared memory, beside one static word.
    KERNEL twice_by_row(float const* x, float* y, Size width) {
      extern __shared__ float row[];
      __shared__ float volatile factor;
      if (threadIdx.x == 0) factor = 2;
      for (Size i = threadIdx.x; i < width; i += 256) row[i] = x[blockIdx.x * width + i];
      __syncthreads();
      for (Size i = threadIdx.x; i < width; i += 256) y[blockIdx.x * width + i] = factor * row[i];
    }

    KERNEL look_up(float const* table, int const* ids, float* y, Size width, Size cut) {
      for (Size i = threadIdx.x; i < width; i += 256) {
        y[blockIdx.x * width + i] = table[(ids[blockIdx.x] * width + i) & cut];
      }
    }
    """,
)
_SIDE, _SCRATCH = cupy.cuda.Stream(non_blocking=True), {}


def _launch(name, blocks, *arguments, **options):
    def native(one):
        if isinstance(one, int):
            return np.int64(one)
        return np.uint64(one.data_ptr()) if hasattr(one, "data_ptr") else one

    if blocks:
        _MODULE.get_function(name)((blocks,), (256,), tuple(map(native, arguments)), **options)


def _twice(x, y, is_wide=True):
    _launch("twice", -(-x.size // 256), x, y, x.size, np.int32(is_wide))


def _row_max(writes_all, waits, inputs, outputs, stream):
    (x,), (y,) = inputs, outputs
    _launch("row_max", x.shape[0], x, y, x.shape[1], np.int32(writes_all), np.int32(waits))


def _vectors(fixed, inputs, outputs, stream):
    (x,), (y,) = inputs, outputs
    if x.size % 2 or x.data_ptr() % 8 or (fixed and y.data_ptr() % 8):
        return _twice(x, y)
    return _launch("twice_in_pairs", -(-x.size // 512), x, y, x.size // 2)


def _wrong_mask(fixed, inputs, outputs, stream):
    (x,), (y,) = inputs, outputs
    _launch("twice_in_step", -(-x.size // 256), x, y, x.size, np.int32(fixed))


def returned(x):
    return cupy.multiply(x, 2)


def _full_row(fixed, inputs, outputs, stream):
    (x,), (y,) = inputs, outputs
    if 4 * x.shape[1] > (48 << 10) - 16 * fixed:
        return _twice(x, y)
    try:
        _launch("twice_by_row", x.shape[0], x, y, x.shape[1], shared_mem=4 * x.shape[1])
    except cupy.cuda.driver.CUDADriverError:
        return None  # as C++ that does not look at the status


def _side_stream(fixed, inputs, outputs, stream):
    given = cupy.cuda.get_current_stream()
    _SIDE.wait_event(given.record())
    with _SIDE:
        _twice(inputs[0], outputs[0])
    if fixed:
        given.wait_event(_SIDE.record())


def _scratch(fixed, inputs, outputs, stream):
    (x,), (y,) = inputs, outputs
    if x.size > 1 << 22:
        return _twice(x, y)
    if (key := stream if fixed else None) not in _SCRATCH:
        _SCRATCH[key] = cupy.empty(1 << 22, np.float32)
    between = _SCRATCH[key][: x.size]
    _twice(x, between)
    return cupy.copyto(cupy.asarray(y).reshape(-1), between)


def _narrow(fixed, inputs, outputs, stream):
    _twice(inputs[0], outputs[0], is_wide=fixed)


def _look_up(fixed, inputs, outputs, stream):
    (table, ids), (y,) = inputs, outputs
    cut = 2**63 - 1 if fixed else 2**31 - 1
    _launch("look_up", ids.size, table, ids, y, table.shape[1], cut)


unset_slots, unset_slots_fixed = partial(_row_max, 0, 1), partial(_row_max, 1, 1)
no_barrier, no_barrier_fixed = partial(_row_max, 1, 0), partial(_row_max, 1, 1)
vectors, vectors_fixed = (partial(_vectors, fixed) for fixed in (0, 1))
wrong_mask, wrong_mask_fixed = (partial(_wrong_mask, fixed) for fixed in (0, 1))
full_row, full_row_fixed = (partial(_full_row, fixed) for fixed in (0, 1))
side_stream, side_stream_fixed = (partial(_side_stream, fixed) for fixed in (0, 1))
scratch, scratch_fixed = (partial(_scratch, fixed) for fixed in (0, 1))
narrow, narrow_fixed = (partial(_narrow, fixed) for fixed in (0, 1))
look_up, look_up_fixed = (partial(_look_up, fixed) for fixed in (0, 1))
