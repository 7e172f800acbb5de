// Variants that use the parts of the native interface that update_inputs does not.
#include "core/variant.h"

namespace plugbench {
namespace {

// Copies through the workspace and then through a block from the allocator, which it asks to be
// short by `Missing` bytes.
template <size_t Missing>
class Staged : public Variant {
  size_t workspace_bytes(Call const& call) const override { return call.inputs[0].bytes(); }

  cudaError_t enqueue(Call const& call) override {
    size_t const bytes = call.inputs[0].bytes();
    void* const block = call.allocator->allocate(bytes - Missing);
    if (!block) return cudaErrorMemoryAllocation;
    void* const stops[] = {call.inputs[0].data, call.workspace, block, call.outputs[0].data};
    for (int i = 0; i < 3; ++i) {
      PLUGBENCH_TRY(
          cudaMemcpyAsync(stops[i + 1], stops[i], bytes, cudaMemcpyDeviceToDevice, call.stream));
    }
    call.allocator->release(block);
    return cudaSuccess;
  }
};

[[maybe_unused]] bool const added[] = {
    add_variant<Staged<0>>("test/staged"),
    add_variant<Staged<3>>("test/undersized"),
    add_variant<Staged<size_t{1} << 62>>("test/greedy"),
};

}  // namespace
}  // namespace plugbench
