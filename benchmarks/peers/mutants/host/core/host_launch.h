// Takes the place of plugbench's own, so that a mutant needs none of its libraries. It can also
// tell where a kernel loads and stores.
#pragma once

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <utility>
#include <vector>

#define __host__
#define __device__

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorIllegalAddress = 700 };

// If there are any, every word must lie within one.
inline std::vector<std::pair<uintptr_t, uintptr_t>> allowed_spans;

extern "C" void allow_only(uintptr_t const* ends, int count) {
  allowed_spans.clear();
  for (int i = 0; i < count; i += 2) allowed_spans.emplace_back(ends[i], ends[i + 1]);
}

namespace plugbench {

template <typename Body>
cudaError_t launch(Body const& body, size_t blocks, cudaStream_t) try {
  for (unsigned block = 0; block < blocks; ++block) {
    for (unsigned thread = 0; thread < Body::kThreads; ++thread) body(block, thread);
  }
  return cudaSuccess;
} catch (cudaError_t error) {
  return error;
}

inline void fault_unless_aligned(void const* address, size_t bytes) {
  auto const start = reinterpret_cast<uintptr_t>(address);
  if (start % bytes != 0) std::raise(SIGBUS);
  auto const holds = [&](auto span) { return span.first <= start && start + bytes <= span.second; };
  if (!allowed_spans.empty() && std::none_of(allowed_spans.begin(), allowed_spans.end(), holds)) {
    throw cudaErrorIllegalAddress;
  }
}

}  // namespace plugbench
