// context_memory: a layer whose scratch memory grows with its tokens. The variants are policies for
// supplying that memory, in plugbench.suite.context_memory.
#include "core/variant.h"
#include "plugbench/copy_strided.cuh"

namespace plugbench::context_memory {
namespace {

// A gated MLP of Llama-3-8B holds seven times its input.
constexpr int64_t kWidening = 8;

// Spreads each token [hidden] to [8, hidden], and takes an eighth of it back from each copy.
class Layer : public Variant {
  char const* refusal(Call const& call) const override {
    Tensor const &in = call.inputs[0], &out = call.outputs[0];
    bool const fits = in.rank == 2 && in.dims[1] % kWidening == 0 && in.is_dense() &&
                      out.is_dense() && in.bytes() == out.bytes();
    return fits ? nullptr : "it takes a contiguous [tokens, hidden], with hidden a multiple of 8";
  }

  size_t workspace_bytes(Call const& call) const override {
    return call.inputs[0].bytes() * kWidening;
  }

  cudaError_t enqueue(Call const& call) override {
    Tensor const& in = call.inputs[0];
    size_t const size = element_bytes(in.dtype);
    int64_t const tokens = in.dims[0], hidden = in.dims[1];
    int64_t const wide = hidden * kWidening, part = hidden / kWidening;
    StridedCopy const up{call.workspace,    in.data,       size, 3, {tokens, kWidening, hidden},
                         {wide, hidden, 1}, {hidden, 0, 1}};
    StridedCopy const down{
        call.outputs[0].data, call.workspace,          size, 3, {tokens, kWidening, part},
        {hidden, part, 1},    {wide, hidden + part, 1}};
    PLUGBENCH_TRY(copy_strided(&up, 1, call.stream));
    return copy_strided(&down, 1, call.stream);
  }
};

[[maybe_unused]] bool const added = add_variant<Layer>("context_memory/layer");

}  // namespace
}  // namespace plugbench::context_memory
