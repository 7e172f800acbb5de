#include "strided_qkv/corrected.h"

#include "plugbench/words.cuh"

namespace plugbench::strided_qkv {
namespace {

// One word a thread, in the order of the output.
template <typename Word>
struct Pack {
  static constexpr unsigned kThreads = 256;

  char* to;
  char const* from;
  int64_t group, tokens, head_words;
  int64_t steps[kRank - 1];  // in bytes
  int64_t words;

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    int64_t const word = int64_t{block} * kThreads + thread;
    if (word >= words) return;
    int64_t const row = word / head_words, head = row / tokens;
    int64_t const at = head / group * steps[0] + head % group * steps[1] + row % tokens * steps[2];
    store_word(to + word * sizeof(Word),
               load_word<Word>(from + at + word % head_words * sizeof(Word)));
  }
};

}  // namespace

char const* Corrected::refusal(Call const& call) const {
  if (call.input_count != kTensors || call.output_count != kTensors) return "it takes Q, K and V";
  for (int i = 0; i < kTensors; ++i) {
    Tensor const &view = call.inputs[i], &out = call.outputs[i];
    if (view.rank != kRank || view.strides[kRank - 1] != 1 || view.format != Format::linear) {
      return "each input must have rank 4, with its last axis contiguous";
    }
    if (!out.is_dense() || out.dtype != view.dtype || out.elements() != view.elements()) {
      return "each output must be contiguous, with the type and size of its input";
    }
  }
  return nullptr;
}

cudaError_t Corrected::enqueue(Call const& call) {
  for (int i = 0; i < kTensors; ++i) {
    Tensor const &view = call.inputs[i], &out = call.outputs[i];
    int64_t const size = element_bytes(view.dtype);
    PLUGBENCH_TRY(with_widest_word(alignment_bits(view, out), [&](auto word) {
      int64_t const word_bytes = sizeof word;
      Pack<decltype(word)> const pack{
          static_cast<char*>(out.data),
          first_element(view),
          view.dims[1],
          view.dims[2],
          view.dims[3] * size / word_bytes,
          {stride(view, 0) * size, stride(view, 1) * size, stride(view, 2) * size},
          static_cast<int64_t>(out.bytes()) / word_bytes};
      return launch(pack, ceil_div(pack.words, pack.kThreads), call.stream);
    }));
  }
  return cudaSuccess;
}

char const* Corrected::first_element(Tensor const& view) const {
  return static_cast<char const*>(view.data) + view.offset * element_bytes(view.dtype);
}

int64_t Corrected::stride(Tensor const& view, int axis) const { return view.strides[axis]; }

uint64_t Corrected::alignment_bits(Tensor const& view, Tensor const& out) const {
  uint64_t const lengths = stride(view, 0) | stride(view, 1) | stride(view, 2) | view.dims[3];
  return bits_of(first_element(view)) | bits_of(out.data) | lengths * element_bytes(view.dtype);
}

[[maybe_unused]] static bool const added = add_variant<Corrected>("strided_qkv/corrected");

}  // namespace plugbench::strided_qkv
