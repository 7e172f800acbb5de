// The corrected variant with one fault each.
#include "paged_state/corrected.h"

namespace plugbench::paged_state {
namespace {

// Sizes the recurrent state's copies for the model's type, though that state is always fp32.
class StateInModelDtype : public Corrected {
  size_t slot_bytes(Call const& call, int kind) const override {
    return call.inputs[kind].strides[1] * element_bytes(call.inputs[kConvolution].dtype);
  }
};

// Forgets that a sequence's first slot is kept for its context.
class BeamOffset : public Corrected {
  int32_t slot_of(int32_t sequence, int32_t beam, int32_t, Limits limits) const override {
    return sequence * limits.slots_per_sequence() + beam;
  }
};

// Steps from the first layer by the batch's rows, where a layer has more slots than that.
class LayerStride : public Corrected {
  char* layer_start(Call const& call, int kind, int64_t layer) const override {
    Tensor const& batch = call.inputs[kind];
    return Corrected::layer_start(call, kind, 0) + layer * batch.dims[1] * slot_stride(batch);
  }
};

// Takes any sequence.
class UncheckedSlot : public Corrected {
  std::string objection_to(int32_t, Limits) const override { return ""; }
};

[[maybe_unused]] bool const added[] = {
    add_variant<StateInModelDtype>("paged_state/state_in_model_dtype"),
    add_variant<BeamOffset>("paged_state/beam_offset"),
    add_variant<LayerStride>("paged_state/layer_stride"),
    add_variant<UncheckedSlot>("paged_state/unchecked_slot"),
};

}  // namespace
}  // namespace plugbench::paged_state
