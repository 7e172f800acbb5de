// Q, K and V in one launch, which reads each head of K and V once for its whole group.
#include "plugbench/copy_strided.cuh"
#include "strided_qkv/corrected.h"

namespace plugbench::strided_qkv {
namespace {

class Tuned : public Corrected {
  cudaError_t enqueue(Call const& call) override {
    StridedCopy copies[kTensors];
    for (int i = 0; i < kTensors; ++i) {
      Tensor const &view = call.inputs[i], &out = call.outputs[i];
      copies[i] = {out.data, first_element(view), element_bytes(view.dtype), kRank, {}, {}, {}};
      std::copy_n(view.dims, kRank, copies[i].dims);
      std::copy_n(out.strides, kRank, copies[i].to_strides);
      std::copy_n(view.strides, kRank, copies[i].from_strides);
    }
    return copy_strided(copies, kTensors, call.stream);
  }
};

[[maybe_unused]] bool const added = add_variant<Tuned>("strided_qkv/tuned");

}  // namespace
}  // namespace plugbench::strided_qkv
