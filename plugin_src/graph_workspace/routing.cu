#include "graph_workspace/routing.h"

#include "plugbench/words.cuh"

namespace plugbench::graph_workspace {
namespace {

// A thread for each chunk and expert. The first launch counts, and the second places.
template <bool Places>
struct Sort {
  static constexpr unsigned kThreads = 128;

  Parts parts;
  int32_t* map_out;
  int32_t const* experts;
  size_t entries;

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    size_t const own = size_t{block} * kThreads + thread, chunk = own / kExpertCount;
    size_t const chunks = ceil_div(entries, kChunk);
    if (chunk >= chunks) return;
    int32_t const expert = own % kExpertCount;
    int32_t next = 0;
    for (size_t other = 0; Places && other < chunks; ++other) {
      for (int32_t lower = 0; lower < kExpertCount; ++lower) {
        int32_t const count = parts.counts[other * kExpertCount + lower];
        if (lower < expert + (other < chunk)) next += count;
      }
    }
    for (size_t entry = chunk * kChunk; entry < entries && entry < (chunk + 1) * kChunk; ++entry) {
      int32_t const chosen = experts[entry];
      bool const has_none = chosen < 0 || chosen >= kExpertCount;
      if (Places && (has_none ? expert == 0 : chosen == expert)) {
        parts.map[entry] = map_out[entry] = has_none ? -1 : next;
      }
      next += chosen == expert;
    }
    if (!Places) parts.counts[own] = next;
  }
};

// 16 bytes a thread, since rows start on a multiple of 256 bytes.
template <bool IsReturn>
struct Carry {
  static constexpr unsigned kThreads = 256;

  Parts parts;
  char* outside;
  size_t entries, entries_a_token, row_bytes;

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    size_t const byte = (size_t{block} * kThreads + thread) * sizeof(Word16);
    size_t const entry = byte / row_bytes, column = byte % row_bytes;
    if (entry >= entries) return;
    int32_t const row = parts.map[entry];
    if (IsReturn) {
      store_word(outside + byte,
                 row < 0 ? Word16{} : load_word<Word16>(parts.rows + row * row_bytes + column));
    } else if (row >= 0) {
      store_word(parts.rows + row * row_bytes + column,
                 load_word<Word16>(outside + entry / entries_a_token * row_bytes + column));
    }
  }
};

}  // namespace

cudaError_t route_plainly(Call const& call, Parts const& parts) {
  Tensor const& experts = call.inputs[kExperts];
  size_t const entries = experts.elements(), each = experts.dims[1], bytes = row_bytes(call);
  auto* const map_out = static_cast<int32_t*>(call.outputs[kExperts].data);
  auto const* const chosen = static_cast<int32_t const*>(experts.data);
  auto* const in = static_cast<char*>(call.inputs[kTokens].data);
  auto* const out = static_cast<char*>(call.outputs[kTokens].data);
  size_t const sorting = ceil_div(ceil_div(entries, kChunk) * kExpertCount, Sort<true>::kThreads);
  size_t const carrying = ceil_div(entries * bytes, sizeof(Word16) * Carry<true>::kThreads);

  PLUGBENCH_TRY(launch(Sort<false>{parts, map_out, chosen, entries}, sorting, call.stream));
  PLUGBENCH_TRY(launch(Sort<true>{parts, map_out, chosen, entries}, sorting, call.stream));
  PLUGBENCH_TRY(launch(Carry<false>{parts, in, entries, each, bytes}, carrying, call.stream));
  return launch(Carry<true>{parts, out, entries, each, bytes}, carrying, call.stream);
}

}  // namespace plugbench::graph_workspace
