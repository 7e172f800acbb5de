// gpu_pair, at the `across` shapes: a tensor goes from the first device to the second.
#include <optional>

#include "core/variant.h"
#include "gpu_pair/on_peer.h"

namespace plugbench::gpu_pair {
namespace {

// Until peer access is enabled, the driver carries the bytes through host memory.
class NoPeerAccess : public Variant {
 public:
  bool is_capturable() const override { return false; }

  cudaError_t enqueue(Call const& call) override {
    return cudaMemcpyPeerAsync(call.outputs[0].data, call.peer, call.inputs[0].data, call.device,
                               call.inputs[0].bytes(), call.stream);
  }
};

// Access is granted one way at a time, and to the whole process. So it is given up again for the
// cases that follow.
class PeerAccess : public NoPeerAccess {
 public:
  ~PeerAccess() override {
    if (!enabled_) return;
    cudaDeviceDisablePeerAccess(enabled_->peer);
    on_peer(*enabled_, [&] { return cudaDeviceDisablePeerAccess(enabled_->device); });
  }

  char const* refusal(Call const& call) const override {
    if (call.peer == call.device) return nullptr;
    if (can_access(call.device, call.peer) && can_access(call.peer, call.device)) return nullptr;
    return "these two GPUs have no peer access; `nvidia-smi topo -p2p r` shows why";
  }

  cudaError_t enqueue(Call const& call) override {
    if (!enabled_ && call.peer != call.device) {
      PLUGBENCH_TRY(cudaDeviceEnablePeerAccess(call.peer, 0));
      enabled_ = call;
      PLUGBENCH_TRY(on_peer(call, [&] { return cudaDeviceEnablePeerAccess(call.device, 0); }));
    }
    return NoPeerAccess::enqueue(call);
  }

 private:
  static bool can_access(int from, int to) {
    int can = 0;
    return cudaDeviceCanAccessPeer(&can, from, to) == cudaSuccess && can;
  }

  std::optional<Call> enabled_;  // for its two device numbers
};

[[maybe_unused]] bool const added = add_variant<NoPeerAccess>("gpu_pair/no_peer_access") &&
                                    add_variant<PeerAccess>("gpu_pair/peer_access");

}  // namespace
}  // namespace plugbench::gpu_pair
