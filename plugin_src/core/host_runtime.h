// The few CUDA runtime calls that variants make, carried out at once on host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "core/host_graph.h"
#include "core/range.h"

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
using cudaEvent_t = struct HostEvent*;
constexpr unsigned cudaStreamNonBlocking = 1;
constexpr unsigned cudaEventDisableTiming = 2;

namespace plugbench::host {

inline thread_local cudaError_t last_error = cudaSuccess;

inline thread_local int current_device = 0;

inline cudaError_t fail(cudaError_t status) { return last_error = status; }

template <typename Work>
cudaError_t perform(Work const& work) {
  if (capturing) {
    capturing->work.emplace_back(work);
  } else {
    work();
  }
  return cudaSuccess;
}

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
  if (bytes == 0) return cudaSuccess;
  return plugbench::host::perform([=] {
    plugbench::Range const range("memcpy", bytes, plugbench::Domain::host_work);
    std::memcpy(to, from, bytes);
  });
}

inline cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, void const* from, size_t from_pitch,
                                     size_t width, size_t rows, cudaMemcpyKind, cudaStream_t) {
  if (width > to_pitch || width > from_pitch) {
    return plugbench::host::fail(cudaErrorInvalidPitchValue);
  }
  if (width * rows == 0) return cudaSuccess;
  return plugbench::host::perform([=] {
    plugbench::Range const range("memcpy", width * rows, plugbench::Domain::host_work);
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<char*>(to) + row * to_pitch,
                  static_cast<char const*>(from) + row * from_pitch, width);
    }
  });
}

inline cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t rows,
                                     cudaStream_t) {
  if (width > pitch) return plugbench::host::fail(cudaErrorInvalidValue);
  if (width * rows == 0) return cudaSuccess;
  return plugbench::host::perform([=] {
    plugbench::Range const range("memset", width * rows, plugbench::Domain::host_work);
    for (size_t row = 0; row < rows; ++row) {
      std::memset(static_cast<char*>(to) + row * pitch, value, width);
    }
  });
}

inline cudaError_t cudaMemcpyPeerAsync(void* to, int, void const* from, int, size_t bytes,
                                       cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

inline cudaError_t cudaSetDevice(int device) {
  plugbench::host::current_device = device;
  return cudaSuccess;
}

inline cudaError_t cudaGetDevice(int* device) {
  *device = plugbench::host::current_device;
  return cudaSuccess;
}

// All work is done when its call returns, and every device is the same memory. So there is nothing
// to order or allow.
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned) { return cudaSuccess; }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t*, unsigned) { return cudaSuccess; }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) { return cudaSuccess; }
inline cudaError_t cudaDeviceDisablePeerAccess(int) { return cudaSuccess; }

inline cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 1;
  return cudaSuccess;
}
