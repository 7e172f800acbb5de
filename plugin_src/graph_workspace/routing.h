// graph_workspace: sort tokens by expert in a workspace, and bring each back to its token.
#pragma once

#include "core/variant.h"

namespace plugbench::graph_workspace {

// In: tokens [rows, hidden], and their experts [rows, experts a token], int32.
// Out: the tokens back [rows, experts a token, hidden], and the workspace's row for each, int32.
constexpr int kTokens = 0;
constexpr int kExperts = 1;

constexpr int32_t kExpertCount = 8;

// The plain routing counts the experts in chunks of this many entries.
constexpr size_t kChunk = 64;

inline size_t row_bytes(Call const& call) {
  return call.inputs[kTokens].dims[1] * element_bytes(call.inputs[kTokens].dtype);
}

// The parts of a workspace, in this order.
struct Parts {
  int32_t* map;     // a row for each expert of each token
  int32_t* counts;  // by chunk and expert
  char* rows;
};

// Four plain kernels. A token with no such expert comes back as zeros, from row -1.
cudaError_t route_plainly(Call const& call, Parts const& parts);

}  // namespace plugbench::graph_workspace
