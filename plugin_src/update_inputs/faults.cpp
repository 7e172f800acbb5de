// The corrected variant with one fault each, and last the reported behaviour all at once.
#include "update_inputs/corrected.h"

namespace plugbench::update_inputs {
namespace {

constexpr size_t kHalfBytes = 2;

// What a product of `int`s comes to in practice, without the undefined behaviour of overflowing.
int32_t wrapped(uint64_t count) { return static_cast<int32_t>(static_cast<uint32_t>(count)); }

// Accepts any type and format, and assumes linear fp16.
class AnyFormat : public Corrected {
  char const* refusal(Call const&) const override { return nullptr; }
  bool accepts(int32_t, Tensor const*, int32_t) const override { return true; }

  size_t hidden_bytes(Call const& call) const override {
    return call.inputs[kHidden].elements() * kHalfBytes;
  }
};

// Takes the row count from the ids.
class RowsFromIds : public Corrected {
  size_t hidden_bytes(Call const& call) const override {
    Tensor const& hidden = call.inputs[kHidden];
    size_t const rows = call.inputs[kIds].elements();
    return rows * hidden.dims[hidden.rank - 1] * element_bytes(hidden.dtype);
  }
};

// Reads a third dimension, which packed [tokens, hidden] input does not have.
class AssumesRank3 : public Corrected {
  size_t hidden_bytes(Call const& call) const override {
    Tensor const& hidden = call.inputs[kHidden];
    return hidden.dims[0] * hidden.dims[1] * hidden.dims[2] * element_bytes(hidden.dtype);
  }
};

// Counts elements in a signed 32-bit number, and does not notice that the copy is refused.
class Int32Size : public Corrected {
  size_t hidden_bytes(Call const& call) const override {
    Tensor const& hidden = call.inputs[kHidden];
    return wrapped(hidden.elements()) * element_bytes(hidden.dtype);
  }

  cudaError_t copy_hidden(Call const& call) const override {
    Corrected::copy_hidden(call);
    return cudaSuccess;
  }
};

// Leaves the new ids as they were found.
class TailUnwritten : public Corrected {
  cudaError_t zero_new_ids(Call const&) const override { return cudaSuccess; }
};

// Works on the default stream.
class WrongStream : public Corrected {
  cudaError_t enqueue(Call const& call) override {
    Call elsewhere = call;
    elsewhere.stream = nullptr;
    return Corrected::enqueue(elsewhere);
  }
};

// Accepts anything, declares int64 and rank-3 fp16 outputs whatever comes in, copies the ids as one
// block, never writes the new ones, sizes the hidden states as fp16 from the ids' shape in 32 bits,
// and ignores both statuses.
class AsReported : public Variant {
  bool accepts(int32_t, Tensor const*, int32_t) const override { return true; }
  int32_t output_count() const override { return 2; }

  DType output_type(int32_t output, DType const*) const override {
    return output == kIds ? index_type : DType::fp16;
  }

  Shape output_shape(int32_t output, int32_t const* input_ranks) const override {
    if (output == kIds) return kExtendedIds;
    if (input_ranks[kHidden] >= 3) return Shape::of_input(kHidden, 3);
    return {3, {{-1, 0, 1}, {kHidden, 0, 0}, {kHidden, 1, 0}}};
  }

  cudaError_t enqueue(Call const& call) override {
    Tensor const &ids = call.inputs[kIds], &hidden = call.inputs[kHidden];
    int64_t const tokens = ids.dims[0] * ids.dims[1];
    cudaMemcpyAsync(call.outputs[kIds].data, ids.data, tokens * element_bytes(index_type),
                    cudaMemcpyDeviceToDevice, call.stream);
    cudaMemcpyAsync(call.outputs[kHidden].data, hidden.data,
                    wrapped(tokens * hidden.dims[2]) * kHalfBytes, cudaMemcpyDeviceToDevice,
                    call.stream);
    return cudaSuccess;
  }
};

[[maybe_unused]] bool const added[] = {
    add_variant<AsReported>("update_inputs/as_reported"),
    add_variant<AnyFormat>("update_inputs/any_format"),
    add_variant<RowsFromIds>("update_inputs/rows_from_ids"),
    add_variant<AssumesRank3>("update_inputs/assumes_rank3"),
    add_variant<Int32Size>("update_inputs/int32_size"),
    add_variant<TailUnwritten>("update_inputs/tail_unwritten"),
    add_variant<WrongStream>("update_inputs/wrong_stream"),
};

}  // namespace
}  // namespace plugbench::update_inputs
