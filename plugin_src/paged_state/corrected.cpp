#include "paged_state/corrected.h"

#include <algorithm>
#include <set>

namespace plugbench::paged_state {
namespace {

std::vector<int32_t> values_of(Tensor const& list) {
  auto const* const first = static_cast<int32_t const*>(list.data);
  return {first, first + list.elements()};
}

int32_t beams_of(Call const& call) {
  int64_t const sequences = call.inputs[kStoring].dims[0];
  return sequences ? static_cast<int32_t>(call.inputs[kRecurrent].dims[1] / sequences) : 1;
}

bool is_on_device([[maybe_unused]] Tensor const& tensor) {
#ifdef PLUGBENCH_CUDA
  cudaPointerAttributes where;
  return cudaPointerGetAttributes(&where, tensor.data) != cudaSuccess ||
         where.type == cudaMemoryTypeDevice;
#else
  return false;
#endif
}

}  // namespace

char const* Corrected::refusal(Call const& call) const {
  if (call.input_count != kInputs) return "it takes two kinds of state and four tables";
  Tensor const &state = call.inputs[kRecurrent], &storing = call.inputs[kStoring];
  if (state.dtype != DType::fp32) return "recurrent state must be fp32";
  for (int const kind : {kRecurrent, kConvolution}) {
    Tensor const &in = call.inputs[kind], &out = call.outputs[kind];
    if (in.rank < 3 || !in.is_dense() || !out.is_dense() || in.dtype != out.dtype ||
        in.bytes() != out.bytes() || !std::equal(in.dims, in.dims + 2, state.dims)) {
      return "each state must be a contiguous [layers, rows, ...], the same in and out";
    }
  }
  for (int position = kLayerPointers; position < kInputs; ++position) {
    if (call.inputs[position].dtype != DType::int32) return "its tables must be int32";
  }
  if (call.inputs[kLayerPointers].elements() != static_cast<size_t>(kKinds * state.dims[0] * 2) ||
      call.inputs[kLimits].elements() != 2) {
    return "it needs a pointer for each kind of state and layer, and two limits";
  }
  if (storing.rank != 1 || call.inputs[kLoading].elements() != storing.elements() ||
      storing.dims[0] * beams_of(call) != state.dims[1]) {
    return "both batches must have a row for each beam of each sequence";
  }
  return nullptr;
}

cudaError_t Corrected::enqueue(Call const& call) {
  if (std::string why = objection(call); !why.empty()) return fail(cudaErrorInvalidValue, why);
  auto const slots_in = [&, beams = beams_of(call)](int position) {
    std::vector<int32_t> slots;
    for (int32_t const sequence : values_of(call.inputs[position])) {
      for (int32_t beam = 0; beam < beams; ++beam) {
        slots.push_back(slot_of(sequence, beam, beams, limits_of(call)));
      }
    }
    return slots;
  };
  return move(call, {slots_in(kStoring), slots_in(kLoading)});
}

std::string Corrected::objection(Call const& call) const {
  if (std::any_of(call.inputs + kLayerPointers, call.inputs + kInputs, is_on_device)) {
    return "the pointers, limits and sequences are read on the host; put them in host memory";
  }
  Limits const limits = limits_of(call);
  if (int32_t const beams = beams_of(call); beams < 1 || beams > limits.beams) {
    return std::to_string(beams) + " beams were asked for, and the state has room for 1 to " +
           std::to_string(limits.beams) + "; use fewer, or lay out the state for more";
  }
  std::set<int32_t> named;
  for (int const position : {kStoring, kLoading}) {
    for (int32_t const sequence : values_of(call.inputs[position])) {
      if (std::string why = objection_to(sequence, limits); !why.empty()) return why;
      if (named.insert(sequence).second) continue;
      return "sequence " + std::to_string(sequence) + " is named twice; name each once in a call";
    }
  }
  return "";
}

std::string Corrected::objection_to(int32_t sequence, Limits limits) const {
  if (0 <= sequence && sequence < limits.sequences) return "";
  return "sequence " + std::to_string(sequence) + " has no slot; use one from 0 to " +
         std::to_string(limits.sequences - 1) + ", or lay out the state for more";
}

int32_t Corrected::slot_of(int32_t sequence, int32_t beam, int32_t beams, Limits limits) const {
  return sequence * limits.slots_per_sequence() + (beams == 1 ? 0 : 1 + beam);
}

char* Corrected::layer_start(Call const& call, int kind, int64_t layer) const {
  auto const* const pointers = static_cast<char* const*>(call.inputs[kLayerPointers].data);
  return pointers[kind * call.inputs[kind].dims[0] + layer];
}

size_t Corrected::slot_bytes(Call const& call, int kind) const {
  return slot_stride(call.inputs[kind]);
}

cudaError_t Corrected::move(Call const& call, Slots const& slots) const {
  for (int const kind : {kRecurrent, kConvolution}) {
    Tensor const &in = call.inputs[kind], &out = call.outputs[kind];
    size_t const stride = slot_stride(in), bytes = slot_bytes(call, kind);
    for (int64_t layer = 0; layer < in.dims[0]; ++layer) {
      char* const start = layer_start(call, kind, layer);
      for (int64_t row = 0; row < in.dims[1]; ++row) {
        size_t const at = (layer * in.dims[1] + row) * stride;
        PLUGBENCH_TRY(cudaMemcpyAsync(start + slots.storing[row] * stride,
                                      static_cast<char const*>(in.data) + at, bytes,
                                      cudaMemcpyDeviceToDevice, call.stream));
        PLUGBENCH_TRY(cudaMemcpyAsync(static_cast<char*>(out.data) + at,
                                      start + slots.loading[row] * stride, bytes,
                                      cudaMemcpyDeviceToDevice, call.stream));
      }
    }
  }
  return cudaSuccess;
}

[[maybe_unused]] static bool const added = add_variant<Corrected>("paged_state/corrected");

}  // namespace plugbench::paged_state
