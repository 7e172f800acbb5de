// Holds a stream until the host opens the gate, so that work can be queued before any of it runs.
#include <cstdint>

#include "core/runtime.h"

namespace plugbench {

// In pinned host memory. Mirrored by plugbench.device.abi.
struct GateFlags {
  int32_t open;
  int32_t timed_out;
};

}  // namespace plugbench

#ifdef PLUGBENCH_CUDA

#include "kernels/clock.cuh"

namespace plugbench {
namespace {

// The timeout frees a host that waits for the stream before it opens the gate.
__global__ void gate_kernel(GateFlags volatile* flags, uint64_t timeout_ns) {
  uint64_t const deadline = now_ns() + timeout_ns;
  while (!flags->open) {
    if (now_ns() > deadline) {
      flags->timed_out = 1;
      return;
    }
  }
}

}  // namespace

PLUGBENCH_EXPORT cudaError_t pb_gate(GateFlags* flags, uint64_t timeout_ns, cudaStream_t stream) {
  cudaLaunchConfig_t const config{1, 1, 0, stream};
  return cudaLaunchKernelEx(&config, gate_kernel, flags, timeout_ns);
}

}  // namespace plugbench

#endif
