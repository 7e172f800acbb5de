// The few CUDA runtime calls that variants make, carried out at once on host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#define __host__
#define __device__
#define CUDART_VERSION 0

enum cudaError_t : int {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidPitchValue = 12,
  cudaErrorUnknown = 999,
};
enum cudaMemcpyKind { cudaMemcpyDeviceToDevice = 3 };
using cudaStream_t = struct HostStream*;

namespace plugbench::host {

inline thread_local cudaError_t last_error = cudaSuccess;

inline cudaError_t fail(cudaError_t status) { return last_error = status; }

}  // namespace plugbench::host

inline cudaError_t cudaGetLastError() {
  return std::exchange(plugbench::host::last_error, cudaSuccess);
}

inline char const* cudaGetErrorName(cudaError_t status) {
  switch (status) {
    case cudaSuccess:
      return "cudaSuccess";
    case cudaErrorInvalidValue:
      return "cudaErrorInvalidValue";
    case cudaErrorMemoryAllocation:
      return "cudaErrorMemoryAllocation";
    case cudaErrorInvalidPitchValue:
      return "cudaErrorInvalidPitchValue";
    default:
      return "cudaErrorUnknown";
  }
}

inline cudaError_t cudaMemcpyAsync(void* to, void const* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  // A negative count that was converted to size_t fits no allocation; CUDA refuses it too.
  if (bytes > PTRDIFF_MAX) return plugbench::host::fail(cudaErrorInvalidValue);
  if (bytes > 0) std::memcpy(to, from, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, void const* from, size_t from_pitch,
                                     size_t width, size_t rows, cudaMemcpyKind, cudaStream_t) {
  if (width > to_pitch || width > from_pitch) {
    return plugbench::host::fail(cudaErrorInvalidPitchValue);
  }
  for (size_t row = 0; width > 0 && row < rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * to_pitch,
                static_cast<char const*>(from) + row * from_pitch, width);
  }
  return cudaSuccess;
}

inline cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t rows,
                                     cudaStream_t) {
  if (width > pitch) return plugbench::host::fail(cudaErrorInvalidValue);
  for (size_t row = 0; width > 0 && row < rows; ++row) {
    std::memset(static_cast<char*>(to) + row * pitch, value, width);
  }
  return cudaSuccess;
}
