// The corrected variant with one change each. All but the first are faults.
#include "graph_workspace/corrected.h"

namespace plugbench::graph_workspace {
namespace {

// Allocates and frees on the stream, in every launch and so in every replay.
class PerCall : public Corrected {
  cudaError_t with_workspace(Call const& call) override {
    void* const workspace = allocator_->allocate(bytes_needed(call));
    if (!workspace) return no_memory(bytes_needed(call));
    cudaError_t const routed = route_in(workspace, call);
    allocator_->release(workspace);
    return routed;
  }
};

// Lets graphs use the shared workspace, which a larger launch replaces.
class GrowOnly : public Corrected {
  cudaError_t own_for_graph(Call const& call, CaptureId, void*& workspace) override {
    PLUGBENCH_TRY(grow(shared_, bytes_needed(call)));
    workspace = shared_.data;
    return cudaSuccess;
  }
};

// Allocates afresh for each capture, and in doing so frees the workspace of the one before.
class ReplacedOnCapture : public Corrected {
 public:
  ~ReplacedOnCapture() override {
    if (latest_.data) allocator_->release(latest_.data);
  }

 private:
  cudaError_t own_for_graph(Call const& call, CaptureId, void*& workspace) override {
    PLUGBENCH_TRY(replace(latest_, bytes_needed(call)));
    workspace = latest_.data;
    return cudaSuccess;
  }

  Block latest_;
};

// Asks for a map with an entry a token, where it has one for each of the token's experts.
class Undersized : public Corrected {
  size_t bytes_needed(Call const& call) const override {
    return bytes_with_map_of(call.inputs[kExperts].dims[0], call);
  }
};

// Starts each part where the last one ends.
class Misaligned : public Corrected {
  size_t aligned(size_t bytes) const override { return bytes; }
};

// Allocates on the caller's current device, and not on that of the tokens.
class WrongDevice : public Corrected {
  void* reserve(size_t bytes) const override {
    int own = 0;
    if (cudaGetDevice(&own) || cudaSetDevice(callers_device_)) return nullptr;
    void* const data = Corrected::reserve(bytes);
    cudaSetDevice(own);
    return data;
  }
};

[[maybe_unused]] bool const added[] = {
    add_variant<PerCall>("graph_workspace/per_call"),
    add_variant<GrowOnly>("graph_workspace/grow_only"),
    add_variant<ReplacedOnCapture>("graph_workspace/replaced_on_capture"),
    add_variant<Undersized>("graph_workspace/undersized"),
    add_variant<Misaligned>("graph_workspace/misaligned"),
    add_variant<WrongDevice>("graph_workspace/wrong_device"),
};

}  // namespace
}  // namespace plugbench::graph_workspace
