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

class Corrected : public Variant {
 public:
  char const* refusal(Call const& call) const override;
  cudaError_t enqueue(Call const& call) override;

 protected:
  virtual cudaError_t copy_ids(Call const& call) const;
  virtual cudaError_t zero_new_ids(Call const& call) const;
  virtual cudaError_t copy_hidden(Call const& call) const;
  virtual size_t hidden_bytes(Call const& call) const;
};

}  // namespace plugbench::update_inputs
