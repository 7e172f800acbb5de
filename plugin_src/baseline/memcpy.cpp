// The yardstick of every family: one flat copy, which the harness sizes to the family's traffic.
#include "core/variant.h"

namespace plugbench {
namespace {

class Memcpy : public Variant {
  cudaError_t enqueue(Call const& call) override {
    return cudaMemcpyAsync(call.outputs[0].data, call.inputs[0].data, call.outputs[0].bytes(),
                           cudaMemcpyDeviceToDevice, call.stream);
  }
};

[[maybe_unused]] bool const added = add_variant<Memcpy>("baseline/memcpy");

}  // namespace
}  // namespace plugbench
