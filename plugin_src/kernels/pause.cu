// Finds out whether another process is using the GPU. Processes take turns on it, so a kernel that
// watches the clock sees a jump wherever it was switched out.
#include <cstdint>

#include "core/runtime.h"

#ifdef PLUGBENCH_CUDA

#include "kernels/clock.cuh"

namespace plugbench {
namespace {

__global__ void pause_kernel(uint64_t watch_ns, uint64_t* longest_ns) {
  uint64_t const start = now_ns();
  uint64_t last = start, longest = 0;
  while (last - start < watch_ns) {
    uint64_t const now = now_ns();
    if (now - last > longest) longest = now - last;
    last = now;
  }
  *longest_ns = longest;
}

}  // namespace

// `longest_ns` is device memory.
PLUGBENCH_EXPORT cudaError_t pb_longest_pause(uint64_t watch_ns, uint64_t* longest_ns,
                                              cudaStream_t stream) {
  cudaLaunchConfig_t const config{1, 1, 0, stream};
  return cudaLaunchKernelEx(&config, pause_kernel, watch_ns, longest_ns);
}

}  // namespace plugbench

#endif
