// The CUDA runtime, or its stand-in over host memory. Sources include this, never CUDA's headers.
#pragma once

#ifdef PLUGBENCH_CUDA
#include <cuda_runtime.h>
#else
#include "core/host_runtime.h"
#endif

// Returns a failed call's status to the caller.
#define PLUGBENCH_TRY(call)                                         \
  do {                                                              \
    if (cudaError_t const status = (call); status != cudaSuccess) { \
      return status;                                                \
    }                                                               \
  } while (false)

// Marks a function of the C ABI.
#define PLUGBENCH_EXPORT extern "C" __attribute__((visibility("default")))
