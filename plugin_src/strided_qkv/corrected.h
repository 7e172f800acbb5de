// strided_qkv: make the views of Q, K and V contiguous.
// This is the plain fix. Each fault in faults.cpp overrides one part of it.
#pragma once

#include "core/variant.h"

namespace plugbench::strided_qkv {

// Each tensor is [kv heads, heads in a group, tokens, head size].
constexpr int kTensors = 3;
constexpr int kRank = 4;

class Corrected : public Variant {
 public:
  char const* refusal(Call const& call) const override;
  cudaError_t enqueue(Call const& call) override;
  int32_t output_count() const override { return kTensors; }

 protected:
  virtual char const* first_element(Tensor const& view) const;
  virtual int64_t stride(Tensor const& view, int axis) const;
  // Every address and step of the copy, OR-ed together.
  virtual uint64_t alignment_bits(Tensor const& view, Tensor const& out) const;
};

}  // namespace plugbench::strided_qkv
