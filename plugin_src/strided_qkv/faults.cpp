// The corrected variant with one fault each.
#include "strided_qkv/corrected.h"

namespace plugbench::strided_qkv {
namespace {

// Works out the strides from the shape.
class AssumesContiguous : public Corrected {
  int64_t stride(Tensor const& view, int axis) const override {
    return axis == kRank - 1 ? 1 : view.dims[axis + 1] * stride(view, axis + 1);
  }
};

// Moves 16 bytes at a time, wherever the view starts.
class AssumesAligned : public Corrected {
  uint64_t alignment_bits(Tensor const&, Tensor const&) const override { return 16; }
};

// Starts where the view's storage does.
class OffsetIgnored : public Corrected {
  char const* first_element(Tensor const& view) const override {
    return static_cast<char const*>(view.data);
  }
};

[[maybe_unused]] bool const added[] = {
    add_variant<AssumesContiguous>("strided_qkv/assumes_contiguous"),
    add_variant<AssumesAligned>("strided_qkv/assumes_aligned"),
    add_variant<OffsetIgnored>("strided_qkv/offset_ignored"),
};

}  // namespace
}  // namespace plugbench::strided_qkv
