// The host build's launch(): two loops, which give what the kernel would.
#pragma once

#include <csignal>
#include <cstdint>

#include "core/ledger.h"
#include "core/runtime.h"

namespace plugbench {

template <typename Body>
cudaError_t launch(Body const& body, size_t blocks, cudaStream_t) {
  if (ledger && ledger->is_dry) return cudaSuccess;
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT32_MAX) return cudaErrorInvalidValue;
  return host::perform([body, blocks] {
    Range const range("kernel", 0, Domain::host_work);
    Body const own = body;  // which no store can alias
    for (unsigned block = 0; block < blocks; ++block) {
      for (unsigned thread = 0; thread < Body::kThreads; ++thread) own(block, thread);
    }
  });
}

// A GPU faults on a misaligned word, and most hosts do not.
inline void fault_unless_aligned(void const* address, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) std::raise(SIGBUS);
}

}  // namespace plugbench
