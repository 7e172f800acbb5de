// Whether a stream is being captured, and how to learn when its graph is gone.
#pragma once

#include <memory>
#include <optional>

#include "core/runtime.h"

namespace plugbench {

using CaptureId = std::optional<unsigned long long>;

// Empty if the stream is not being captured.
cudaError_t capture_id(cudaStream_t stream, CaptureId& id);

// During a capture. `life` expires once the graph, and all that was instantiated from it, is gone.
cudaError_t watch_graph(cudaStream_t stream, std::weak_ptr<void>& life);

}  // namespace plugbench
