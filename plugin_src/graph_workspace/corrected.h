// The plain fix: launches share a workspace that only grows, and each graph owns one of its own.
// Each variant in variants.cpp overrides one part of it.
#pragma once

#include <list>

#include "core/capture.h"
#include "graph_workspace/routing.h"

namespace plugbench::graph_workspace {

class Corrected : public Variant {
 public:
  ~Corrected() override;

  char const* refusal(Call const& call) const override;
  size_t workspace_bytes(Call const& call) const override;
  cudaError_t enqueue(Call const& call) override;
  int32_t output_count() const override { return 2; }
  Shape output_shape(int32_t output, int32_t const* input_ranks) const override;

 protected:
  struct Block {
    void* data = nullptr;
    size_t bytes = 0;
  };

  virtual size_t aligned(size_t bytes) const;
  virtual size_t bytes_needed(Call const& call) const;
  size_t bytes_with_map_of(size_t map_entries, Call const& call) const;

  virtual cudaError_t with_workspace(Call const& call);
  virtual cudaError_t own_for_graph(Call const& call, CaptureId id, void*& workspace);
  virtual void* reserve(size_t bytes) const;
  virtual cudaError_t route(Call const& call, Parts const& parts) const;

  cudaError_t route_in(void* workspace, Call const& call) const;
  // If there is no memory, the block stays as it was.
  cudaError_t replace(Block& block, size_t bytes);
  cudaError_t grow(Block& block, size_t bytes);
  cudaError_t no_memory(size_t bytes);

  Allocator const* allocator_ = nullptr;
  int callers_device_ = 0;
  Block shared_;

 private:
  struct Owned {
    CaptureId graph;
    std::weak_ptr<void> life;
    Block block;
  };

  std::list<Owned> owned_;
};

}  // namespace plugbench::graph_workspace
