#include "update_inputs/corrected.h"

namespace plugbench::update_inputs {

static bool holds_ids(Tensor const& ids) {
  return ids.dtype == DType::int32 || ids.dtype == DType::int64;
}

Shape Corrected::output_shape(int32_t output, int32_t const* input_ranks) const {
  return output == kIds ? kExtendedIds : Shape::of_input(kHidden, input_ranks[kHidden]);
}

// The base accepts the linear format only, and for an output the type of its input.
bool Corrected::accepts(int32_t position, Tensor const* tensors, int32_t input_count) const {
  return holds_ids(tensors[kIds]) && Variant::accepts(position, tensors, input_count);
}

char const* Corrected::refusal(Call const& call) const {
  for (int const position : {kIds, kHidden}) {
    Tensor const &in = call.inputs[position], &out = call.outputs[position];
    if (in.format != Format::linear || out.format != Format::linear) {
      return "it takes the linear format only";
    }
    if (!in.is_dense() || !out.is_dense()) return "it takes contiguous tensors only";
    if (in.dtype != out.dtype) return "each output must have the type of its input";
  }
  Tensor const &ids = call.inputs[kIds], &ids_out = call.outputs[kIds];
  if (!holds_ids(ids)) return "ids must be int32 or int64";
  if (ids.rank != 2 || ids_out.rank != 2 || ids_out.dims[0] != ids.dims[0] ||
      ids_out.dims[1] != ids.dims[1] + kNewIds) {
    return "ids must be [batch, seq] in and [batch, seq + 5] out";
  }
  if (call.inputs[kHidden].elements() != call.outputs[kHidden].elements()) {
    return "the hidden states must be the same size in and out";
  }
  return nullptr;
}

cudaError_t Corrected::enqueue(Call const& call) {
  PLUGBENCH_TRY(copy_ids(call));
  PLUGBENCH_TRY(zero_new_ids(call));
  return copy_hidden(call);
}

cudaError_t Corrected::copy_ids(Call const& call) const {
  Tensor const &in = call.inputs[kIds], &out = call.outputs[kIds];
  return cudaMemcpy2DAsync(out.data, row_bytes(out), in.data, row_bytes(in), row_bytes(in),
                           in.dims[0], cudaMemcpyDeviceToDevice, call.stream);
}

cudaError_t Corrected::zero_new_ids(Call const& call) const {
  Tensor const &in = call.inputs[kIds], &out = call.outputs[kIds];
  return cudaMemset2DAsync(static_cast<char*>(out.data) + row_bytes(in), row_bytes(out), 0,
                           row_bytes(out) - row_bytes(in), out.dims[0], call.stream);
}

cudaError_t Corrected::copy_hidden(Call const& call) const {
  return cudaMemcpyAsync(call.outputs[kHidden].data, call.inputs[kHidden].data, hidden_bytes(call),
                         cudaMemcpyDeviceToDevice, call.stream);
}

size_t Corrected::hidden_bytes(Call const& call) const { return call.inputs[kHidden].bytes(); }

[[maybe_unused]] static bool const added = add_variant<Corrected>("update_inputs/corrected");

}  // namespace plugbench::update_inputs
