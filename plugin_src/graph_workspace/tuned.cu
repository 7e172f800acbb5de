// The corrected variant's workspaces, with a sort in one launch and each token read once.
#include "graph_workspace/corrected.h"
#include "plugbench/copy_rows.cuh"
#include "plugbench/rank_by_key.cuh"

namespace plugbench::graph_workspace {
namespace {

// A larger output would not wait in the L2 cache for the next layer anyway.
constexpr int64_t kCachedBytes = 48 << 20;

class Tuned : public Corrected {
  cudaError_t route(Call const& call, Parts const& parts) const override {
    Tensor const& experts = call.inputs[kExperts];
    int64_t const entries = experts.elements(), bytes = row_bytes(call);
    RowHints there, back;
    there.is_from_ready = there.streams_from = back.goes_backwards = true;
    back.streams_to = entries * bytes > kCachedBytes;
    back.streams_from = !back.streams_to;
    PLUGBENCH_TRY(rank_by_key(parts.map, static_cast<int32_t*>(call.outputs[kExperts].data),
                              static_cast<int32_t const*>(experts.data), entries, kExpertCount,
                              call.stream));
    PLUGBENCH_TRY(scatter_rows(
        {parts.rows, entries, bytes}, {call.inputs[kTokens].data, experts.dims[0], bytes}, bytes,
        parts.map, static_cast<int32_t>(experts.dims[1]), call.stream, there));
    return gather_rows({call.outputs[kTokens].data, entries, bytes}, {parts.rows, entries, bytes},
                       bytes, parts.map, call.stream, back);
  }
};

[[maybe_unused]] bool const added = add_variant<Tuned>("graph_workspace/tuned");

}  // namespace
}  // namespace plugbench::graph_workspace
