// Both kinds of state, both ways and all layers, in one launch.
#include "paged_state/corrected.h"
#include "plugbench/copy_paged.cuh"

namespace plugbench::paged_state {
namespace {

class Tuned : public Corrected {
  cudaError_t move(Call const& call, Slots const& slots) const override {
    auto const copy = [&](PagedCopy::Direction direction, int kind) {
      bool const is_gather = direction == PagedCopy::gather;
      Tensor const& batch = (is_gather ? call.outputs : call.inputs)[kind];
      int64_t const layers = batch.dims[0], rows = batch.dims[1], stride = slot_stride(batch);
      Limits const limits = limits_of(call);
      return PagedCopy{direction,
                       slot_bytes(call, kind),
                       static_cast<void* const*>(call.inputs[kLayerPointers].data) + kind * layers,
                       layers,
                       int64_t{limits.sequences} * limits.slots_per_sequence(),
                       stride,
                       (is_gather ? slots.loading : slots.storing).data(),
                       rows,
                       batch.data,
                       rows * stride,
                       stride};
    };
    PagedCopy const copies[] = {
        copy(PagedCopy::scatter, kRecurrent), copy(PagedCopy::gather, kRecurrent),
        copy(PagedCopy::scatter, kConvolution), copy(PagedCopy::gather, kConvolution)};
    return copy_paged(copies, std::size(copies), call.stream);
  }
};

[[maybe_unused]] bool const added = add_variant<Tuned>("paged_state/tuned");

}  // namespace
}  // namespace plugbench::paged_state
