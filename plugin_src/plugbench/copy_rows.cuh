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

// What the caller knows of the kernels around a copy. None of it changes the result, and short
// rows make no use of it.
struct RowHints {
  // The previous kernel does not write `from`, and lets this one start only once all earlier work
  // is done, as rank_by_key does. A scatter then loads its rows while it waits for the index.
  bool is_from_ready = false;
  // Nothing will soon read these rows again, so the L2 cache drops them first.
  bool streams_from = false, streams_to = false;
  // Starts at the last row, whose source the previous kernel may have left in the L2 cache.
  bool goes_backwards = false;
};

namespace detail {

// For short rows: a block spans several.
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

// For long rows: a block stays within one, and so looks up its index once.
template <typename Word, bool IsGather>
struct LongRowsBody : WaitsItself {
  static constexpr unsigned kThreads = 128, kPerThread = 2;
  static constexpr size_t kStep = sizeof(Word) * kThreads, kBlockBytes = kStep * kPerThread;

  Rows<void*> to;
  Rows<void const*> from;
  int32_t const* index;
  int32_t copies;
  size_t row_bytes;
  DivisorOf<uint32_t> row_blocks;
  uint32_t blocks;
  RowHints hints;

  __host__ __device__ void operator()(uint32_t block, unsigned thread) const {
    uint32_t row = hints.goes_backwards ? blocks - 1 - block : block;
    size_t const first = row_blocks.split(row) * kBlockBytes + thread * sizeof(Word);
    if (IsGather || !hints.is_from_ready) wait_for_previous_kernel();
    int64_t const source = IsGather ? index[row] : int64_t{row};
    Word held[kPerThread] = {};
    if (source >= 0 && source < from.count) {
      char const* const at = static_cast<char const*>(from.data) + source * from.stride + first;
      for (unsigned i = 0; i < kPerThread; ++i) {
        if (first + i * kStep < row_bytes)
          held[i] = load_word<Word>(at + i * kStep, hints.streams_from);
      }
    }
    if (!IsGather) wait_for_previous_kernel();
    for (int32_t copy = 0; copy < (IsGather ? 1 : copies); ++copy) {
      int64_t const target = IsGather ? int64_t{row} : index[int64_t{row} * copies + copy];
      if (target < 0 || target >= to.count) continue;
      char* const at = static_cast<char*>(to.data) + target * to.stride + first;
      for (unsigned i = 0; i < kPerThread; ++i) {
        if (first + i * kStep < row_bytes) store_word(at + i * kStep, held[i], hints.streams_to);
      }
    }
  }
};

template <bool IsGather>
cudaError_t launch_rows(Rows<void*> to, Rows<void const*> from, size_t row_bytes,
                        int32_t const* index, int32_t copies, cudaStream_t stream, RowHints hints) {
  if (to.count < 0 || from.count < 0 || copies < 0) return cudaErrorInvalidValue;
  if (row_bytes == 0) return cudaSuccess;
  uint64_t const bits = bits_of(to.data) | bits_of(from.data) | to.stride | from.stride | row_bytes;
  uint64_t const rows = IsGather ? to.count : from.count;
  return with_widest_word(bits, [&](auto word) {
    using Long = LongRowsBody<decltype(word), IsGather>;
    if (row_bytes >= Long::kBlockBytes) {
      size_t const row_blocks = ceil_div(row_bytes, Long::kBlockBytes), blocks = rows * row_blocks;
      if (row_blocks > INT32_MAX) return cudaErrorInvalidValue;
      DivisorOf<uint32_t> const each(static_cast<uint32_t>(row_blocks));
      return launch(
          Long{{}, to, from, index, copies, row_bytes, each, static_cast<uint32_t>(blocks), hints},
          blocks, stream);
    }
    using Body = RowsBody<decltype(word), IsGather>;
    uint64_t const row_words = row_bytes / sizeof word, words = row_words * rows;
    return launch(Body{to, from, index, copies, Divisor(row_words), words},
                  ceil_div(words, Body::kThreads * Body::kPerThread), stream);
  });
}

}  // namespace detail

// Row r of `to` gets row index[r] of `from`, or zeros if there is no such row.
inline cudaError_t gather_rows(Rows<void*> to, Rows<void const*> from, size_t row_bytes,
                               int32_t const* index, cudaStream_t stream, RowHints hints = {}) {
  return detail::launch_rows<true>(to, from, row_bytes, index, 1, stream, hints);
}

// Row r of `from` is read once, and goes to the rows of `to` that index[r * copies] and the next
// name. An entry out of range is passed over.
inline cudaError_t scatter_rows(Rows<void*> to, Rows<void const*> from, size_t row_bytes,
                                int32_t const* index, int32_t copies, cudaStream_t stream,
                                RowHints hints = {}) {
  return detail::launch_rows<false>(to, from, row_bytes, index, copies, stream, hints);
}

}  // namespace plugbench
