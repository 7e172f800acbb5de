// Leaves one byte in all the shared memory of every multiprocessor, for the next kernel to find.
#include <cstdint>

#include "core/runtime.h"

#ifdef PLUGBENCH_CUDA

namespace plugbench {
namespace {

__global__ void fill_shared_kernel(uint32_t word, unsigned words) {
  extern __shared__ uint32_t volatile shared[];
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) shared[i] = word;
}

}  // namespace

// A block takes all of a multiprocessor's shared memory, so no two of them run on the same one.
PLUGBENCH_EXPORT cudaError_t pb_fill_shared(uint8_t byte, cudaStream_t stream) {
  int device, bytes, multiprocessors;
  PLUGBENCH_TRY(cudaGetDevice(&device));
  PLUGBENCH_TRY(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  PLUGBENCH_TRY(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  PLUGBENCH_TRY(
      cudaFuncSetAttribute(fill_shared_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  cudaLaunchConfig_t const config{2u * multiprocessors, 1024, static_cast<size_t>(bytes), stream};
  return cudaLaunchKernelEx(&config, fill_shared_kernel, byte * 0x01010101u, bytes / 4u);
}

}  // namespace plugbench

#endif
