// gpu_pair, at the `each` shapes: each of two devices copies a tensor of its own.
#include "core/variant.h"
#include "gpu_pair/on_peer.h"

namespace plugbench::gpu_pair {
namespace {

// Positions among both the inputs and the outputs.
constexpr int kFirst = 0;
constexpr int kSecond = 1;

cudaError_t copy(Call const& call, int position, cudaStream_t stream) {
  return cudaMemcpyAsync(call.outputs[position].data, call.inputs[position].data,
                         call.inputs[position].bytes(), cudaMemcpyDeviceToDevice, stream);
}

// The second device works on a stream of its own, which starts from the caller's and rejoins it.
class AtOnce : public Variant {
 public:
  ~AtOnce() override {
    if (ready_) cudaEventDestroy(ready_);
    if (done_) cudaEventDestroy(done_);
    if (stream_) cudaStreamDestroy(stream_);
  }

  bool is_capturable() const override { return false; }

  cudaError_t enqueue(Call const& call) override {
    PLUGBENCH_TRY(start_second(call));
    PLUGBENCH_TRY(copy(call, kFirst, call.stream));
    return wait_for_second(call);
  }

 protected:
  cudaError_t start_second(Call const& call) {
    // An event belongs to the device that is current when it is made.
    if (!ready_) PLUGBENCH_TRY(cudaEventCreateWithFlags(&ready_, cudaEventDisableTiming));
    PLUGBENCH_TRY(cudaEventRecord(ready_, call.stream));
    return on_peer(call, [&] {
      if (!stream_) PLUGBENCH_TRY(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
      if (!done_) PLUGBENCH_TRY(cudaEventCreateWithFlags(&done_, cudaEventDisableTiming));
      PLUGBENCH_TRY(wait_for_inputs());
      PLUGBENCH_TRY(copy(call, kSecond, stream_));
      return cudaEventRecord(done_, stream_);
    });
  }

  cudaError_t wait_for_second(Call const& call) { return cudaStreamWaitEvent(call.stream, done_); }

  virtual cudaError_t wait_for_inputs() { return cudaStreamWaitEvent(stream_, ready_); }

 private:
  cudaStream_t stream_ = nullptr;
  cudaEvent_t ready_ = nullptr;
  cudaEvent_t done_ = nullptr;
};

class InTurn : public AtOnce {
  cudaError_t enqueue(Call const& call) override {
    PLUGBENCH_TRY(copy(call, kFirst, call.stream));
    PLUGBENCH_TRY(start_second(call));
    return wait_for_second(call);
  }
};

class FirstOnly : public AtOnce {
  cudaError_t enqueue(Call const& call) override { return copy(call, kFirst, call.stream); }
};

class Unordered : public AtOnce {
  cudaError_t wait_for_inputs() override { return cudaSuccess; }
};

[[maybe_unused]] bool const added =
    add_variant<InTurn>("gpu_pair/in_turn") && add_variant<AtOnce>("gpu_pair/at_once") &&
    add_variant<FirstOnly>("gpu_pair/first_only") && add_variant<Unordered>("gpu_pair/unordered");

}  // namespace
}  // namespace plugbench::gpu_pair
