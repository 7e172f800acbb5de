// The corrected variant's three calls as one launch.
#include "kernels/copy.cuh"
#include "kernels/launch.cuh"
#include "update_inputs/corrected.h"

namespace plugbench::update_inputs {
namespace {

// Copies rows into longer rows and zeroes the rest, one 4-byte word a thread.
struct PadRows {
  uint32_t* to;
  uint32_t const* from;
  uint32_t to_row_words;
  uint32_t from_row_words;
  uint32_t words;

  __host__ __device__ void operator()(uint32_t word) const {
    if (word >= words) return;
    uint32_t const row = word / to_row_words, column = word % to_row_words;
    to[word] = column < from_row_words ? from[row * from_row_words + column] : 0;
  }
};

// The ids take the first blocks, so that they never trail behind the large copy.
template <typename Copy>
struct Fused {
  static constexpr unsigned kThreads = Copy::kThreads;

  Copy hidden;
  PadRows ids;
  unsigned id_blocks;

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    if (block < id_blocks) {
      ids(block * kThreads + thread);
    } else {
      hidden(block - id_blocks, thread);
    }
  }
};

class Tuned : public Corrected {
  char const* refusal(Call const& call) const override {
    if (char const* reason = Corrected::refusal(call)) return reason;
    return call.outputs[kIds].bytes() / 4 > INT32_MAX ? "it takes less than 8 GiB of ids" : nullptr;
  }

  cudaError_t enqueue(Call const& call) override {
    Tensor const &in = call.inputs[kIds], &out = call.outputs[kIds];
    // With nothing to copy, one memset is all there is, and it starts sooner than a kernel.
    if (in.elements() == 0 && hidden_bytes(call) == 0) return zero_new_ids(call);
    PadRows const ids{static_cast<uint32_t*>(out.data), static_cast<uint32_t const*>(in.data),
                      static_cast<uint32_t>(row_bytes(out) / 4),
                      static_cast<uint32_t>(row_bytes(in) / 4),
                      static_cast<uint32_t>(out.bytes() / 4)};
    return with_best_copy(call.outputs[kHidden].data, call.inputs[kHidden].data, hidden_bytes(call),
                          [&](auto hidden) {
                            using Copy = decltype(hidden);
                            unsigned const id_blocks = ceil_div(ids.words, Copy::kThreads);
                            return launch(Fused<Copy>{hidden, ids, id_blocks},
                                          id_blocks + hidden.blocks(), call.stream);
                          });
  }
};

[[maybe_unused]] bool const added = add_variant<Tuned>("update_inputs/tuned");

}  // namespace
}  // namespace plugbench::update_inputs
