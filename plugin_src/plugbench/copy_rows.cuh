// Gathers and scatters rows by an index in device memory, so a graph may be replayed on a new one.
#pragma once

#include "plugbench/words.cuh"

namespace plugbench {

// `count` rows, `stride` bytes apart.
template <typename Pointer>
struct Rows {
  Pointer data;
  int64_t count;
  int64_t stride;
};

namespace detail {

template <typename Word, bool IsGather>
struct RowsBody {
  static constexpr unsigned kThreads = 256, kPerThread = 4;

  Rows<void*> to;
  Rows<void const*> from;
  int32_t const* index;
  int32_t copies;
  Divisor row_words;
  uint64_t words;

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    uint64_t const first = uint64_t{block} * kThreads * kPerThread + thread;
    int64_t rows[kPerThread], sources[kPerThread], columns[kPerThread];
    for (unsigned i = 0; i < kPerThread; ++i) {
      uint64_t row = first + i * kThreads;
      bool const exists = row < words;
      columns[i] = row_words.split(row) * sizeof(Word);
      rows[i] = row;
      sources[i] = !exists ? -1 : IsGather ? index[row] : rows[i];
    }
    Word held[kPerThread] = {};
    for (unsigned i = 0; i < kPerThread; ++i) {
      if (sources[i] < 0 || sources[i] >= from.count) continue;
      char const* const row = static_cast<char const*>(from.data) + sources[i] * from.stride;
      held[i] = load_word<Word>(row + columns[i]);
    }
    for (int32_t copy = 0; copy < copies; ++copy) {
      int64_t targets[kPerThread];
      for (unsigned i = 0; i < kPerThread; ++i) {
        bool const exists = first + i * kThreads < words;
        targets[i] = !exists ? -1 : IsGather ? rows[i] : index[rows[i] * copies + copy];
      }
      for (unsigned i = 0; i < kPerThread; ++i) {
        if (targets[i] < 0 || targets[i] >= to.count) continue;
        store_word(static_cast<char*>(to.data) + targets[i] * to.stride + columns[i], held[i]);
      }
    }
  }
};

template <bool IsGather>
cudaError_t launch_rows(Rows<void*> to, Rows<void const*> from, size_t row_bytes,
                        int32_t const* index, int32_t copies, cudaStream_t stream) {
  if (to.count < 0 || from.count < 0 || copies < 0) return cudaErrorInvalidValue;
  if (row_bytes == 0) return cudaSuccess;
  uint64_t const bits = bits_of(to.data) | bits_of(from.data) | to.stride | from.stride | row_bytes;
  return with_widest_word(bits, [&](auto word) {
    using Body = RowsBody<decltype(word), IsGather>;
    uint64_t const row_words = row_bytes / sizeof word;
    uint64_t const words = row_words * (IsGather ? to.count : from.count);
    return launch(Body{to, from, index, copies, Divisor(row_words), words},
                  ceil_div(words, Body::kThreads * Body::kPerThread), stream);
  });
}

}  // namespace detail

// Row r of `to` gets row index[r] of `from`, or zeros if there is no such row.
inline cudaError_t gather_rows(Rows<void*> to, Rows<void const*> from, size_t row_bytes,
                               int32_t const* index, cudaStream_t stream) {
  return detail::launch_rows<true>(to, from, row_bytes, index, 1, stream);
}

// Row r of `from` is read once, and goes to the rows of `to` that index[r * copies] and the next
// name. An entry out of range is passed over.
inline cudaError_t scatter_rows(Rows<void*> to, Rows<void const*> from, size_t row_bytes,
                                int32_t const* index, int32_t copies, cudaStream_t stream) {
  return detail::launch_rows<false>(to, from, row_bytes, index, copies, stream);
}

}  // namespace plugbench
