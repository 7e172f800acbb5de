// Stands in for CUDA's header, so that the tutorial's plugin builds and runs with no GPU.
#pragma once

#include <cstddef>
#include <cstring>

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice = 3 };

inline int cudaMemcpyAsync(void* to, void const* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  if (bytes) std::memcpy(to, from, bytes);
  return 0;
}
