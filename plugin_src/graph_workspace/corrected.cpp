#include "graph_workspace/corrected.h"

namespace plugbench::graph_workspace {

static size_t counts_bytes(size_t entries) {
  return (entries + kChunk - 1) / kChunk * kExpertCount * sizeof(int32_t);
}

Corrected::~Corrected() {
  if (shared_.data) allocator_->release(shared_.data);
  for (Owned const& owned : owned_) allocator_->release(owned.block.data);
}

char const* Corrected::refusal(Call const& call) const {
  if (call.input_count != 2) return "it takes tokens and their experts";
  Tensor const &tokens = call.inputs[kTokens], &experts = call.inputs[kExperts];
  for (Tensor const* tensor : {&tokens, &experts, &call.outputs[0], &call.outputs[1]}) {
    if (!tensor->is_dense()) return "it takes contiguous tensors only";
  }
  if (tokens.rank != 2 || experts.rank != 2 || tokens.dims[0] != experts.dims[0] ||
      experts.dtype != DType::int32 || experts.elements() > INT32_MAX) {
    return "it takes tokens [rows, hidden] and int32 experts [rows, experts a token]";
  }
  if (call.outputs[kTokens].bytes() != experts.elements() * row_bytes(call) ||
      call.outputs[kExperts].bytes() != experts.bytes()) {
    return "each output needs a place for each expert of each token";
  }
  return row_bytes(call) % 16 ? "a token must be a multiple of 16 bytes long" : nullptr;
}

Shape Corrected::output_shape(int32_t output, int32_t const*) const {
  if (output == kExperts) return Shape::of_input(kExperts, 2);
  return {3, {{kTokens, 0, 0}, {kExperts, 1, 0}, {kTokens, 1, 0}}};
}

size_t Corrected::workspace_bytes(Call const& call) const {
  return is_plugin ? bytes_needed(call) : 0;
}

size_t Corrected::aligned(size_t bytes) const { return (bytes + 255) / 256 * 256; }

size_t Corrected::bytes_needed(Call const& call) const {
  return bytes_with_map_of(call.inputs[kExperts].elements(), call);
}

size_t Corrected::bytes_with_map_of(size_t map_entries, Call const& call) const {
  size_t const entries = call.inputs[kExperts].elements();
  return aligned(map_entries * sizeof(int32_t)) + aligned(counts_bytes(entries)) +
         entries * row_bytes(call);
}

cudaError_t Corrected::enqueue(Call const& call) {
  if (is_plugin) return route_in(call.workspace, call);
  allocator_ = call.allocator;
  // The caller may have any device current.
  PLUGBENCH_TRY(cudaGetDevice(&callers_device_));
  if (callers_device_ == call.device) return with_workspace(call);
  PLUGBENCH_TRY(cudaSetDevice(call.device));
  cudaError_t const routed = with_workspace(call), restored = cudaSetDevice(callers_device_);
  return routed != cudaSuccess ? routed : restored;
}

cudaError_t Corrected::with_workspace(Call const& call) {
  CaptureId graph;
  PLUGBENCH_TRY(capture_id(call.stream, graph));
  if (graph) {
    void* workspace = nullptr;
    PLUGBENCH_TRY(own_for_graph(call, graph, workspace));
    return route_in(workspace, call);
  }
  owned_.remove_if([&](Owned const& owned) {
    bool const is_orphan = owned.life.expired();
    if (is_orphan) allocator_->release(owned.block.data);
    return is_orphan;
  });
  PLUGBENCH_TRY(grow(shared_, bytes_needed(call)));
  return route_in(shared_.data, call);
}

cudaError_t Corrected::own_for_graph(Call const& call, CaptureId id, void*& workspace) {
  size_t const bytes = bytes_needed(call);
  if (owned_.empty() || owned_.back().graph != id || owned_.back().block.bytes < bytes) {
    Owned owned{id, {}, {}};
    PLUGBENCH_TRY(watch_graph(call.stream, owned.life));
    PLUGBENCH_TRY(replace(owned.block, bytes));
    owned_.push_back(owned);
  }
  workspace = owned_.back().block.data;
  return cudaSuccess;
}

void* Corrected::reserve(size_t bytes) const { return allocator_->reserve(bytes); }

cudaError_t Corrected::replace(Block& block, size_t bytes) {
  void* const data = reserve(bytes);
  if (!data) return no_memory(bytes);
  if (block.data) allocator_->release(block.data);
  block = {data, bytes};
  return cudaSuccess;
}

cudaError_t Corrected::grow(Block& block, size_t bytes) {
  return bytes > block.bytes ? replace(block, bytes) : cudaSuccess;
}

cudaError_t Corrected::no_memory(size_t bytes) {
  return fail(cudaErrorMemoryAllocation, "there is no room for a workspace of " +
                                             std::to_string(bytes) +
                                             " bytes; route fewer tokens, or free some memory");
}

cudaError_t Corrected::route_in(void* workspace, Call const& call) const {
  size_t const entries = call.inputs[kExperts].elements();
  char* const map = static_cast<char*>(workspace);
  char* const counts = map + aligned(entries * sizeof(int32_t));
  char* const rows = counts + aligned(counts_bytes(entries));
  return route(call, {reinterpret_cast<int32_t*>(map), reinterpret_cast<int32_t*>(counts), rows});
}

cudaError_t Corrected::route(Call const& call, Parts const& parts) const {
  return route_plainly(call, parts);
}

[[maybe_unused]] static bool const added = add_variant<Corrected>("graph_workspace/corrected");

}  // namespace plugbench::graph_workspace
