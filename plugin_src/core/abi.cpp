// The C functions through which Python reaches the variants. See plugbench.device.abi.
#include "build_info.h"
#include "core/variant.h"
#include "core/watch.h"

using plugbench::Call;
using plugbench::DType;
using plugbench::Variant;

PLUGBENCH_EXPORT char const* pb_source_digest() { return PLUGBENCH_SOURCE_DIGEST; }

PLUGBENCH_EXPORT char const* pb_commit() { return PLUGBENCH_COMMIT; }

PLUGBENCH_EXPORT int pb_cuda_version() { return CUDART_VERSION; }

PLUGBENCH_EXPORT char const* pb_status_name(cudaError_t status) { return cudaGetErrorName(status); }

// The last failed runtime call since this was asked, whether or not its caller looked.
PLUGBENCH_EXPORT cudaError_t pb_take_last_status() { return cudaGetLastError(); }

PLUGBENCH_EXPORT Variant* pb_create(char const* name) {
  return plugbench::create_variant(name).release();
}

PLUGBENCH_EXPORT void pb_destroy(Variant* variant) { delete variant; }

PLUGBENCH_EXPORT char const* pb_refusal(Variant const* variant, Call const* call) {
  return variant->refusal(*call);
}

PLUGBENCH_EXPORT size_t pb_workspace_bytes(Variant const* variant, Call const* call) {
  return variant->workspace_bytes(*call);
}

PLUGBENCH_EXPORT bool pb_is_capturable(Variant const* variant) { return variant->is_capturable(); }

PLUGBENCH_EXPORT cudaError_t pb_enqueue(Variant* variant, Call const* call) {
  return plugbench::enqueue_in_range(*variant, *call);
}

PLUGBENCH_EXPORT char const* pb_complaint(Variant const* variant) {
  return variant->complaint.c_str();
}

PLUGBENCH_EXPORT cudaError_t pb_set_device(int device) { return cudaSetDevice(device); }

PLUGBENCH_EXPORT int pb_current_device() {
  int device = -1;
  cudaGetDevice(&device);
  return device;
}

PLUGBENCH_EXPORT void pb_set_building(bool is_building) { plugbench::is_building = is_building; }

PLUGBENCH_EXPORT void pb_set_ledger(plugbench::Ledger* ledger) { plugbench::ledger = ledger; }

PLUGBENCH_EXPORT void pb_set_watch(plugbench::Watch* watch) { plugbench::watch = watch; }

// With the rest, Python can make a plugin of a variant.

PLUGBENCH_EXPORT void pb_make_plugin(Variant* variant) { variant->is_plugin = true; }

PLUGBENCH_EXPORT void pb_set_index_type(Variant* variant, DType type) {
  variant->index_type = type;
}

PLUGBENCH_EXPORT int32_t pb_output_count(Variant const* variant) { return variant->output_count(); }

PLUGBENCH_EXPORT DType pb_output_type(Variant const* variant, int32_t output,
                                      DType const* input_types) {
  return variant->output_type(output, input_types);
}

PLUGBENCH_EXPORT void pb_output_shape(Variant const* variant, int32_t output,
                                      int32_t const* input_ranks, plugbench::Shape* shape) {
  *shape = variant->output_shape(output, input_ranks);
}

PLUGBENCH_EXPORT bool pb_accepts(Variant const* variant, int32_t position,
                                 plugbench::Tensor const* tensors, int32_t input_count) {
  return variant->accepts(position, tensors, input_count);
}

PLUGBENCH_EXPORT cudaError_t pb_enqueue_as_plugin(Variant* variant, Call const* call) {
  return plugbench::enqueue_as_plugin(*variant, *call);
}
