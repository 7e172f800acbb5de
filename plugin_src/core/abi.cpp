// The C functions through which Python reaches the variants. See plugbench.device.abi.
#include "build_info.h"
#include "core/variant.h"

using plugbench::Call;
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
  return variant->enqueue(*call);
}
