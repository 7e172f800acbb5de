// The interface that every variant implements, and the table in which hosts find them.
#pragma once

#include <memory>
#include <string>

#include "core/ledger.h"
#include "core/runtime.h"
#include "core/tensor.h"

namespace plugbench {

// The only source of memory for a variant, so that the harness can guard and count it.
// Memory is on the current device, and is null when there is none.
struct Allocator {
  // As cudaMallocAsync on the call's stream: in a capture, each replay allocates anew.
  void* (*allocate)(size_t bytes);
  // Of either kind. Work that is on the stream by now may still use the memory.
  void (*release)(void* data);
  // As cudaMalloc, which here may also be called during a capture.
  void* (*reserve)(size_t bytes) = nullptr;
};

// One launch. A tensor that is changed in place is among both the inputs and the outputs.
struct Call {
  Tensor const* inputs;
  Tensor const* outputs;
  int32_t input_count;
  int32_t output_count;
  void* workspace;
  cudaStream_t stream;
  Allocator const* allocator;  // valid until the variant is destroyed
  // CUDA's numbers for the current device and a second one; only in a family of two devices.
  int32_t device = 0;
  int32_t peer = 0;
};

// One dimension of an output: `plus`, added to a dimension of an input unless `input` is negative.
struct Extent {
  int32_t input;
  int32_t axis;
  int64_t plus;
};

struct Shape {
  int32_t rank;
  Extent dims[Tensor::kMaxRank];

  static Shape of_input(int32_t input, int32_t rank) {
    Shape shape{rank, {}};
    for (int32_t axis = 0; axis < rank; ++axis) shape.dims[axis] = {input, axis, 0};
    return shape;
  }
};

class Variant {
 public:
  virtual ~Variant() = default;

  // Why these tensors are not accepted, or null. Addresses are not set yet.
  virtual char const* refusal(Call const&) const { return nullptr; }

  // Addresses are not set yet.
  virtual size_t workspace_bytes(Call const&) const { return 0; }

  // False for one that waits for the stream by design, or spans two devices. It is then never
  // captured in a graph.
  virtual bool is_capturable() const { return true; }

  virtual cudaError_t enqueue(Call const& call) = 0;

  // The rest is what a plugin tells TensorRT's builder. By default there is one output, which is
  // like the first input, and every tensor is linear.

  virtual int32_t output_count() const { return 1; }

  virtual DType output_type(int32_t output, DType const* input_types) const {
    return input_types[output];
  }

  virtual Shape output_shape(int32_t output, int32_t const* input_ranks) const {
    return Shape::of_input(output, input_ranks[output]);
  }

  // Whether the type and format at `position` go with those before it, inputs first. Dimensions
  // and addresses are not set yet.
  virtual bool accepts(int32_t position, Tensor const* tensors, int32_t input_count) const;

  // True for one that has inputs in host memory. A builder's trial launches have made-up inputs in
  // device memory, so it is not called for them.
  virtual bool reads_host_memory() const { return false; }

  // The host's widest integer type. TensorRT 8.5 has no int64.
  DType index_type = DType::int64;

  // Whether it is inside a plugin, where the workspace belongs to TensorRT.
  bool is_plugin = false;

  // Why the latest enqueue failed, if it said.
  std::string complaint;

 protected:
  cudaError_t fail(cudaError_t status, std::string why) {
    complaint = std::move(why);
    return status;
  }
};

// How every host calls a variant: in an NVTX range, with its outputs' bytes as the payload.
cudaError_t enqueue_in_range(Variant& variant, Call const& call);

using Factory = std::unique_ptr<Variant> (*)();

// Adds a variant under "family/variant", and returns true.
bool add_variant(std::string const& name, Factory factory);

// Null when there is no such variant.
std::unique_ptr<Variant> create_variant(std::string const& name);

template <typename T>
bool add_variant(std::string const& name) {
  return add_variant(name, []() -> std::unique_ptr<Variant> { return std::make_unique<T>(); });
}

}  // namespace plugbench
