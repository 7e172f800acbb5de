#include "core/capture.h"

namespace plugbench {

#ifdef PLUGBENCH_CUDA

cudaError_t capture_id(cudaStream_t stream, CaptureId& id) {
  cudaStreamCaptureStatus state;
  unsigned long long number = 0;
  PLUGBENCH_TRY(cudaStreamGetCaptureInfo(stream, &state, &number));
  id = state == cudaStreamCaptureStatusNone ? CaptureId() : number;
  return cudaSuccess;
}

cudaError_t watch_graph(cudaStream_t stream, std::weak_ptr<void>& life) {
  using Token = std::shared_ptr<char>;
  cudaStreamCaptureStatus state;
  cudaGraph_t graph;
  PLUGBENCH_TRY(cudaStreamGetCaptureInfo(stream, &state, nullptr, &graph));
  auto token = std::make_unique<Token>(std::make_shared<char>());
  life = *token;
  // CUDA calls the destructor on a thread of its own, where no memory may be freed.
  cudaUserObject_t object;
  PLUGBENCH_TRY(cudaUserObjectCreate(
      &object, token.get(), [](void* own) { delete static_cast<Token*>(own); }, 1,
      cudaUserObjectNoDestructorSync));
  token.release();
  return cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
}

#else

cudaError_t capture_id(cudaStream_t, CaptureId& id) {
  id = host::capturing ? host::capturing->id : CaptureId();
  return cudaSuccess;
}

cudaError_t watch_graph(cudaStream_t, std::weak_ptr<void>& life) {
  life = host::capturing->owned.emplace_back(std::make_shared<char>());
  return cudaSuccess;
}

PLUGBENCH_EXPORT void pb_begin_host_graph() {
  static unsigned long long count = 0;
  host::capturing = new host::Graph{++count, {}, {}};
}

PLUGBENCH_EXPORT host::Graph* pb_end_host_graph() {
  return std::exchange(host::capturing, nullptr);
}

PLUGBENCH_EXPORT void pb_replay_host_graph(host::Graph const* graph) {
  Range const range("enqueue", 0);  // so that a trace gives the work to the variant
  for (auto const& work : graph->work) work();
}

PLUGBENCH_EXPORT void pb_destroy_host_graph(host::Graph* graph) { delete graph; }

#endif

}  // namespace plugbench
