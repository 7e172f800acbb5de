// The way from a plugin's enqueue to its variant. While the harness watches, it learns here what
// the variant was really given. Mirrored by plugbench.device.abi.
#pragma once

#include "core/variant.h"

namespace plugbench {

constexpr int kMaxTensors = 32;

struct Watch {
  // Set by the harness; either may be null.
  Allocator const* allocator;
  void (*before)(Call const* call);

  // Of the latest launch.
  Tensor tensors[kMaxTensors];  // the inputs, then the outputs
  int32_t tensor_count;
  cudaError_t status;
  char const* refusal;
  char const* complaint;
};

inline thread_local Watch* watch = nullptr;

// Set by the harness while a builder runs.
inline bool is_building = false;

// Takes at most kMaxTensors tensors, and supplies the call's allocator.
cudaError_t enqueue_as_plugin(Variant& variant, Call call);

}  // namespace plugbench
