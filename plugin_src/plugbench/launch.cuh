// Runs body(block, thread) over a grid. Threads of a body never talk to each other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_runtime.h>
#else
#include "core/host_launch.h"  // plugbench's own cpu device, where the grid is two loops
#endif

namespace plugbench {

__host__ __device__ constexpr size_t ceil_div(size_t count, size_t size) {
  return (count + size - 1) / size;
}

// Blocks may be placed while the previous kernel drains. Until this returns, they must not touch
// memory that it uses.
__host__ __device__ inline void wait_for_previous_kernel() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The base of a body that calls wait_for_previous_kernel() itself, in every thread.
struct WaitsItself {};

#ifdef __CUDACC__

// For a kernel that starts with wait_for_previous_kernel().
template <typename Argument>
cudaError_t launch_early(void (*kernel)(Argument), size_t blocks, unsigned threads,
                         cudaStream_t stream, Argument const& argument) {
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT32_MAX) return cudaErrorInvalidValue;

  // An early start is safe only if the code that this GPU runs was compiled with the wait.
  cudaFuncAttributes compiled;
  if (cudaError_t const status = cudaFuncGetAttributes(&compiled, kernel)) return status;
  cudaLaunchAttribute early_start{};
  early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early_start.val.programmaticStreamSerializationAllowed = 1;

  cudaLaunchConfig_t config{};
  config.gridDim = static_cast<unsigned>(blocks);
  config.blockDim = threads;
  config.stream = stream;
  config.attrs = &early_start;
  config.numAttrs = compiled.ptxVersion >= 90 ? 1 : 0;
  return cudaLaunchKernelEx(&config, kernel, argument);
}

template <typename Body>
__global__ void __launch_bounds__(Body::kThreads) run_body(__grid_constant__ Body const body) {
  if constexpr (!std::is_base_of_v<WaitsItself, Body>) wait_for_previous_kernel();
  body(blockIdx.x, threadIdx.x);
}

template <typename Body>
cudaError_t launch(Body const& body, size_t blocks, cudaStream_t stream) {
  return launch_early(run_body<Body>, blocks, Body::kThreads, stream, body);
}

#endif

}  // namespace plugbench
