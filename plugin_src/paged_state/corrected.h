// paged_state: scatter one batch's state to its slots, and gather the next batch's from theirs.
// This is the plain fix. Each fault in faults.cpp overrides one part of it.
#pragma once

#include <vector>

#include "core/variant.h"

namespace plugbench::paged_state {

// The two kinds of state, by their position among the inputs (to store) and the outputs (loaded).
// Each is [layers, sequences × beams, ...].
constexpr int kRecurrent = 0;
constexpr int kConvolution = 1;
constexpr int kKinds = 2;

// The other inputs are int32, in host memory.
constexpr int kLayerPointers = 2;  // [kinds, layers, 2]: the halves of each address
constexpr int kLimits = 3;         // the most sequences, and the most beams
constexpr int kStoring = 4;        // sequences
constexpr int kLoading = 5;
constexpr int kInputs = 6;

struct Limits {
  int32_t sequences;
  int32_t beams;

  // With beams, a sequence's first slot is kept for its context.
  int32_t slots_per_sequence() const { return beams == 1 ? 1 : beams + 1; }
};

// A slot for each row of the two batches.
struct Slots {
  std::vector<int32_t> storing, loading;
};

inline Limits limits_of(Call const& call) {
  return *static_cast<Limits const*>(call.inputs[kLimits].data);
}

// The distance between two rows of a batch, or two slots of a layer.
inline size_t slot_stride(Tensor const& batch) {
  return batch.strides[1] * element_bytes(batch.dtype);
}

class Corrected : public Variant {
 public:
  char const* refusal(Call const& call) const override;
  cudaError_t enqueue(Call const& call) override;
  int32_t output_count() const override { return kKinds; }
  bool reads_host_memory() const override { return true; }

 protected:
  // These two say what is wrong, or nothing.
  std::string objection(Call const& call) const;
  virtual std::string objection_to(int32_t sequence, Limits limits) const;

  virtual int32_t slot_of(int32_t sequence, int32_t beam, int32_t beams, Limits limits) const;
  virtual char* layer_start(Call const& call, int kind, int64_t layer) const;
  virtual size_t slot_bytes(Call const& call, int kind) const;
  virtual cudaError_t move(Call const& call, Slots const& slots) const;
};

}  // namespace plugbench::paged_state
