// Notes the copies and memsets that a variant asks for: for a profiler, and while the harness
// wants to know.
// Mirrored by plugbench.device.abi.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/range.h"
#include "core/runtime.h"

namespace plugbench {

struct LedgerEntry {
  void const* to;
  uint64_t bytes;
  cudaStream_t stream;
  cudaError_t status;
};

struct Ledger {
  static constexpr int kCapacity = 64;

  LedgerEntry requests[kCapacity];
  int32_t count;  // goes on past the capacity
  bool is_dry;    // host build only: nothing is carried out, so the tensors need not exist
};

inline Ledger* ledger = nullptr;

template <typename Perform>
cudaError_t noted(char const* name, void const* to, size_t bytes, cudaStream_t stream,
                  Perform perform) {
  Range const range(name, bytes);
  if (!ledger) return perform();
  cudaError_t const status = ledger->is_dry ? cudaSuccess : perform();
  if (ledger->count < Ledger::kCapacity) {
    ledger->requests[ledger->count] = {to, bytes, stream, status};
  }
  ++ledger->count;
  return status;
}

}  // namespace plugbench

inline cudaError_t plugbench_memcpy(void* to, void const* from, size_t bytes, cudaMemcpyKind kind,
                                    cudaStream_t stream = nullptr) {
  return plugbench::noted("ask for memcpy", to, bytes, stream,
                          [&] { return cudaMemcpyAsync(to, from, bytes, kind, stream); });
}

inline cudaError_t plugbench_memcpy_2d(void* to, size_t to_pitch, void const* from,
                                       size_t from_pitch, size_t width, size_t rows,
                                       cudaMemcpyKind kind, cudaStream_t stream = nullptr) {
  return plugbench::noted("ask for memcpy 2D", to, width * rows, stream, [&] {
    return cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, rows, kind, stream);
  });
}

inline cudaError_t plugbench_memcpy_peer(void* to, int to_device, void const* from, int from_device,
                                         size_t bytes, cudaStream_t stream = nullptr) {
  return plugbench::noted("ask for memcpy to peer", to, bytes, stream, [&] {
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  });
}

inline cudaError_t plugbench_memset_2d(void* to, size_t pitch, int value, size_t width, size_t rows,
                                       cudaStream_t stream = nullptr) {
  return plugbench::noted("ask for memset 2D", to, width * rows, stream,
                          [&] { return cudaMemset2DAsync(to, pitch, value, width, rows, stream); });
}

// So that a variant is written with CUDA's own names, as its author would.
#define cudaMemcpyAsync plugbench_memcpy
#define cudaMemcpy2DAsync plugbench_memcpy_2d
#define cudaMemcpyPeerAsync plugbench_memcpy_peer
#define cudaMemset2DAsync plugbench_memset_2d
