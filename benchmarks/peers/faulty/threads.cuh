// Runs body(thread) over a grid of 256-thread blocks: on a GPU, or as a loop for the cpu device.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#include <cuda_runtime.h>
#else
#include "core/host_runtime.h"
#endif

constexpr size_t kThreads = 256;

constexpr size_t blocks_for(size_t threads) { return (threads + kThreads - 1) / kThreads; }

#ifdef __CUDACC__

template <typename Body>
__global__ void run_threads(Body body) {
  body(blockIdx.x * kThreads + threadIdx.x);
}

template <typename Body>
cudaError_t launch(size_t blocks, cudaStream_t stream, Body body) {
  run_threads<<<static_cast<unsigned>(blocks), kThreads, 0, stream>>>(body);
  return cudaGetLastError();
}

#else

template <typename Body>
cudaError_t launch(size_t blocks, cudaStream_t, Body body) {
  if (blocks == 0) return cudaErrorInvalidValue;  // as CUDA refuses an empty grid
  for (size_t thread = 0; thread < blocks * kThreads; ++thread) body(thread);
  return cudaSuccess;
}

#endif

// Multiplies by a factor.
struct Scale {
  float const* in;
  float* out;
  size_t count;
  float factor;

  __host__ __device__ void operator()(size_t i) const {
    if (i < count) out[i] = in[i] * factor;
  }
};

inline cudaError_t copy(void* to, void const* from, size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}
