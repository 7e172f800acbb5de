// For kernels in which a block works on one row. These need a GPU.
#pragma once

#include <climits>

#include "threads.cuh"

constexpr size_t kMaxBlocks = INT_MAX;
constexpr unsigned kWarp = 32;
constexpr double kEpsilon = 1e-5;

__host__ __device__ constexpr size_t parts(size_t count, size_t size) {
  return (count + size - 1) / size;
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Gives every thread the result over the block's first `warps` warps. The last warp may be partial.
template <typename T, typename Combine>
__device__ T block_reduce(T value, T neutral, Combine combine, unsigned warps = kThreads / kWarp) {
  __shared__ T of_warp[kWarp];
  unsigned const warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  unsigned const lanes = min(kWarp, blockDim.x - warp * kWarp), mask = ~0u >> (kWarp - lanes);
  for (unsigned step = kWarp / 2; step > 0; step /= 2) {
    T const other = __shfl_sync(mask, value, min(lane + step, lanes - 1));
    if (lane + step < lanes) value = combine(value, other);
  }
  if (lane == 0) of_warp[warp] = value;
  __syncthreads();
  T result = neutral;
  for (unsigned i = 0; i < warps; ++i) result = combine(result, of_warp[i]);
  __syncthreads();
  return result;
}
