// update_inputs: append five zeroed ids to each row of ids, and pass the hidden states through.
// This is the plain fix. Each fault in faults.cpp overrides one part of it.
#pragma once

#include "core/variant.h"

namespace plugbench::update_inputs {

// Positions among both the inputs and the outputs.
constexpr int kIds = 0;
constexpr int kHidden = 1;

constexpr int kNewIds = 5;

inline size_t row_bytes(Tensor const& ids) { return ids.dims[1] * element_bytes(ids.dtype); }

constexpr Shape kExtendedIds{2, {{kIds, 0, 0}, {kIds, 1, kNewIds}}};

class Corrected : public Variant {
 public:
  char const* refusal(Call const& call) const override;
  cudaError_t enqueue(Call const& call) override;
  int32_t output_count() const override { return 2; }
  Shape output_shape(int32_t output, int32_t const* input_ranks) const override;
  bool accepts(int32_t position, Tensor const* tensors, int32_t input_count) const override;

 protected:
  virtual cudaError_t copy_ids(Call const& call) const;
  virtual cudaError_t zero_new_ids(Call const& call) const;
  virtual cudaError_t copy_hidden(Call const& call) const;
  virtual size_t hidden_bytes(Call const& call) const;
};

}  // namespace plugbench::update_inputs
