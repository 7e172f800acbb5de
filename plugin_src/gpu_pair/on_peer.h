#pragma once

#include "core/variant.h"

namespace plugbench::gpu_pair {

// Does the work with the second device current, and leaves the caller's current whatever happens.
template <typename Work>
cudaError_t on_peer(Call const& call, Work work) {
  PLUGBENCH_TRY(cudaSetDevice(call.peer));
  cudaError_t const worked = work();
  cudaError_t const restored = cudaSetDevice(call.device);
  return worked != cudaSuccess ? worked : restored;
}

}  // namespace plugbench::gpu_pair
