// between_layers: one ReLU of fp16, as two plugins that differ only in the format that they accept.
#include "core/variant.h"
#include "plugbench/words.cuh"

namespace plugbench::between_layers {
namespace {

// 16 bytes a thread. Read as an integer, an fp16 has the sign of its value.
struct Rectify {
  static constexpr unsigned kThreads = 256;

  char* to;
  char const* from;
  size_t bytes;

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    size_t const byte = (size_t{block} * kThreads + thread) * sizeof(Word16);
    if (byte >= bytes) return;
    Word16 word = load_word<Word16>(from + byte);
    int16_t halves[sizeof word / 2];
    memcpy(halves, &word, sizeof word);
    for (int16_t& half : halves) half = half < 0 ? 0 : half;
    memcpy(&word, halves, sizeof word);
    store_word(to + byte, word);
  }
};

template <Format Accepted>
class Relu : public Variant {
  static bool takes(Tensor const& one) {
    return one.dtype == DType::fp16 && one.format == Accepted;
  }

  bool accepts(int32_t position, Tensor const* tensors, int32_t) const override {
    return takes(tensors[position]);
  }

  // With such channels hwc8 has no padding, and both formats fill whole words.
  char const* refusal(Call const& call) const override {
    Tensor const &in = call.inputs[0], &out = call.outputs[0];
    if (!takes(in) || !takes(out)) return "it takes fp16 in one format only";
    bool const fits = in.rank == 4 && in.dims[1] % 8 == 0 && in.is_dense() && out.is_dense() &&
                      in.bytes() == out.bytes();
    return fits ? nullptr : "it takes a contiguous [N, C, H, W], with C a multiple of 8";
  }

  cudaError_t enqueue(Call const& call) override {
    Rectify const body{static_cast<char*>(call.outputs[0].data),
                       static_cast<char const*>(call.inputs[0].data), call.inputs[0].bytes()};
    return launch(body, ceil_div(body.bytes, sizeof(Word16) * Rectify::kThreads), call.stream);
  }
};

[[maybe_unused]] bool const added[] = {
    add_variant<Relu<Format::linear>>("between_layers/linear_only"),
    add_variant<Relu<Format::hwc8>>("between_layers/hwc8"),
};

}  // namespace
}  // namespace plugbench::between_layers
