#include "core/watch.h"

#include <algorithm>

namespace plugbench {

cudaError_t enqueue_as_plugin(Variant& variant, Call call) {
  static constexpr auto kNone = [](size_t) -> void* { return nullptr; };
  static constexpr Allocator kHasNoMemory{kNone, [](void*) {}, kNone};
  if (is_building && variant.reads_host_memory()) return cudaSuccess;
  if (call.input_count + call.output_count > kMaxTensors) return cudaErrorInvalidValue;
  call.allocator = watch && watch->allocator ? watch->allocator : &kHasNoMemory;
  char const* const refusal = variant.refusal(call);
  if (watch && watch->before) watch->before(&call);
  cudaError_t const status = refusal ? cudaErrorInvalidValue : enqueue_in_range(variant, call);
  if (watch) {
    std::copy_n(call.inputs, call.input_count, watch->tensors);
    std::copy_n(call.outputs, call.output_count, watch->tensors + call.input_count);
    watch->tensor_count = call.input_count + call.output_count;
    watch->status = status;
    watch->refusal = refusal;
    watch->complaint = variant.complaint.c_str();
  }
  return status;
}

}  // namespace plugbench
