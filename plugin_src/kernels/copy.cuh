// A flat copy of any size and alignment, as a body for launch() or a part of a larger one.
#pragma once

#include "kernels/launch.cuh"

namespace plugbench {

#ifdef PLUGBENCH_CUDA
using Vector16 = uint4;
#else
struct alignas(16) Vector16 {
  uint32_t words[4];
};
#endif

// Each thread moves `PerThread` vectors, loading all of them before it stores any.
template <typename Vector, unsigned Threads, unsigned PerThread>
struct FlatCopy {
  static constexpr unsigned kThreads = Threads;

  void* to;
  void const* from;
  size_t bytes;

  size_t blocks() const { return ceil_div(bytes, sizeof(Vector) * Threads * PerThread); }

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    size_t const vectors = bytes / sizeof(Vector);
    size_t const first = size_t{block} * Threads * PerThread + thread;
    Vector held[PerThread] = {};
    for (unsigned i = 0; i < PerThread; ++i) {
      size_t const at = first + i * Threads;
      if (at < vectors) held[i] = static_cast<Vector const*>(from)[at];
    }
    for (unsigned i = 0; i < PerThread; ++i) {
      size_t const at = first + i * Threads;
      if (at < vectors) static_cast<Vector*>(to)[at] = held[i];
    }
    if (block == 0 && thread < bytes % sizeof(Vector)) {
      size_t const at = vectors * sizeof(Vector) + thread;
      static_cast<char*>(to)[at] = static_cast<char const*>(from)[at];
    }
  }
};

// Calls `use` with the FlatCopy that measured fastest for this size. See docs/performance.md.
template <typename Use>
cudaError_t with_best_copy(void* to, void const* from, size_t bytes, Use use) {
  constexpr size_t kMiB = size_t{1} << 20;
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 16 != 0) {
    return use(FlatCopy<char, 256, 8>{to, from, bytes});
  }
  if (kMiB < bytes && bytes <= 48 * kMiB) return use(FlatCopy<Vector16, 256, 4>{to, from, bytes});
  return use(FlatCopy<Vector16, 256, 1>{to, from, bytes});
}

}  // namespace plugbench
