// Runs body(block, thread) over a grid: as a kernel, or as two loops in the host build.
// Threads of a body never talk to each other, so both give the same result.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/ledger.h"
#include "core/runtime.h"

namespace plugbench {

__host__ __device__ constexpr size_t ceil_div(size_t count, size_t size) {
  return (count + size - 1) / size;
}

#ifdef PLUGBENCH_CUDA

template <typename Body>
__global__ void __launch_bounds__(Body::kThreads) run_body(Body const body) {
#if __CUDA_ARCH__ >= 900
  // Blocks may be placed while the previous kernel drains; none touches memory until it is done.
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  body(blockIdx.x, threadIdx.x);
}

template <typename Body>
cudaError_t launch(Body const& body, size_t blocks, cudaStream_t stream) {
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT32_MAX) return cudaErrorInvalidValue;

  // An early start is safe only if the code that this GPU runs was compiled with the wait above.
  cudaFuncAttributes compiled;
  PLUGBENCH_TRY(cudaFuncGetAttributes(&compiled, run_body<Body>));
  cudaLaunchAttribute early_start{};
  early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early_start.val.programmaticStreamSerializationAllowed = 1;

  cudaLaunchConfig_t config{};
  config.gridDim = static_cast<unsigned>(blocks);
  config.blockDim = Body::kThreads;
  config.stream = stream;
  config.attrs = &early_start;
  config.numAttrs = compiled.ptxVersion >= 90 ? 1 : 0;
  return cudaLaunchKernelEx(&config, run_body<Body>, body);
}

#else

template <typename Body>
cudaError_t launch(Body const body, size_t blocks, cudaStream_t) {
  if (ledger && ledger->is_dry) return cudaSuccess;
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT32_MAX) return cudaErrorInvalidValue;
  Range const range("kernel", 0, Domain::host_work);
  for (unsigned block = 0; block < blocks; ++block) {
    for (unsigned thread = 0; thread < Body::kThreads; ++thread) body(block, thread);
  }
  return cudaSuccess;
}

#endif

}  // namespace plugbench
