// Copies between strided views, several in one launch. A flat copy is a view of rank 1.
#pragma once

#include <algorithm>

#include "plugbench/words.cuh"

namespace plugbench {

// Element by element, from `from` to `to`, which do not overlap. Strides count elements, and may be
// negative; in `from` they may also be 0.
struct StridedCopy {
  static constexpr int kMaxRank = 8;

  void* to;
  void const* from;
  size_t element_bytes;
  int rank;
  int64_t dims[kMaxRank];
  int64_t to_strides[kMaxRank];
  int64_t from_strides[kMaxRank];
};

namespace detail {

constexpr int kStridedPerLaunch = 4;

// A copy as contiguous runs along as few axes as it allows, the innermost first. Steps are bytes.
struct Runs {
  struct Axis {
    int64_t count, to_step, from_step;
  };

  char* to;
  char const* from;
  uint64_t run_bytes;
  int rank = 0;
  Axis axes[StridedCopy::kMaxRank] = {};
  Axis repeat{1, 0, 0};  // along which the source does not move: read once, written many times

  Runs() = default;

  explicit Runs(StridedCopy const& copy)
      : to(static_cast<char*>(copy.to)),
        from(static_cast<char const*>(copy.from)),
        run_bytes(copy.element_bytes) {
    int64_t const size = static_cast<int64_t>(copy.element_bytes);
    for (int i = copy.rank - 1; i >= 0; --i) {
      add({copy.dims[i], copy.to_strides[i] * size, copy.from_strides[i] * size});
    }
  }

  uint64_t bytes_read() const {
    uint64_t bytes = run_bytes;
    for (int i = 0; i < rank; ++i) bytes *= axes[i].count;
    return bytes;
  }

  uint64_t alignment_bits() const {
    uint64_t bits = bits_of(to) | bits_of(from) | run_bytes | repeat.to_step;
    for (int i = 0; i < rank; ++i) bits |= axes[i].to_step | axes[i].from_step;
    return bits;
  }

 private:
  void add(Axis const& axis) {
    if (axis.count == 1) return;
    Axis const last = rank ? axes[rank - 1] : Axis{static_cast<int64_t>(run_bytes), 1, 1};
    bool const continues =
        axis.to_step == last.count * last.to_step && axis.from_step == last.count * last.from_step;
    if (axis.count == 0 || (continues && rank == 0)) {
      run_bytes *= axis.count;
    } else if (continues) {
      axes[rank - 1].count *= axis.count;
    } else if (axis.from_step == 0 && repeat.count == 1 && axis.count <= 64) {
      repeat = axis;
    } else {
      axes[rank++] = axis;
    }
  }
};

// One word a thread, which measured faster than several.
template <typename Word>
struct StridedBody {
  static constexpr unsigned kThreads = 256;

  struct Part {
    Runs runs;
    Divisor run_words, counts[StridedCopy::kMaxRank];
    uint64_t words;
  };

  uint32_t first_blocks[kStridedPerLaunch];
  Part parts[kStridedPerLaunch];

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    int which = 0;
    for (int i = 1; i < kStridedPerLaunch; ++i) which += block >= first_blocks[i];
    Part const& part = parts[which];
    Runs const& runs = part.runs;
    uint64_t rest = uint64_t{block - first_blocks[which]} * kThreads + thread;
    if (rest >= part.words) return;

    int64_t to = part.run_words.split(rest) * sizeof(Word), from = to;
    for (int axis = 0; axis < runs.rank; ++axis) {
      int64_t const index = axis + 1 < runs.rank ? part.counts[axis].split(rest) : rest;
      to += index * runs.axes[axis].to_step;
      from += index * runs.axes[axis].from_step;
    }
    Word const word = load_word<Word>(runs.from + from);
    for (int copy = 0; copy < runs.repeat.count; ++copy, to += runs.repeat.to_step) {
      store_word(runs.to + to, word);
    }
  }
};

inline cudaError_t launch_strided(Runs const* runs, int count, cudaStream_t stream) {
  uint64_t bits = 0;
  for (int i = 0; i < count; ++i) bits |= runs[i].alignment_bits();
  return with_widest_word(bits, [&](auto word) {
    using Body = StridedBody<decltype(word)>;
    Body body{};
    std::fill_n(body.first_blocks, kStridedPerLaunch, UINT32_MAX);
    size_t blocks = 0;
    for (int i = 0; i < count; ++i) {
      typename Body::Part& part = body.parts[i];
      part.runs = runs[i];
      part.run_words = Divisor(runs[i].run_bytes / sizeof word);
      for (int axis = 0; axis < runs[i].rank; ++axis) {
        part.counts[axis] = Divisor(runs[i].axes[axis].count);
      }
      part.words = runs[i].bytes_read() / sizeof word;
      body.first_blocks[i] = static_cast<uint32_t>(blocks);
      blocks += ceil_div(part.words, Body::kThreads);
    }
    return launch(body, blocks, stream);
  });
}

}  // namespace detail

// One launch for every four copies. A rank or a dimension out of range is cudaErrorInvalidValue,
// and then nothing is copied.
inline cudaError_t copy_strided(StridedCopy const* copies, size_t count, cudaStream_t stream) {
  for (StridedCopy const* copy = copies; copy < copies + count; ++copy) {
    if (copy->rank < 0 || copy->rank > StridedCopy::kMaxRank ||
        std::any_of(copy->dims, copy->dims + copy->rank, [](int64_t n) { return n < 0; })) {
      return cudaErrorInvalidValue;
    }
  }
  detail::Runs waiting[detail::kStridedPerLaunch];
  int held = 0;
  for (size_t i = 0; i < count; ++i) {
    waiting[held] = detail::Runs(copies[i]);
    held += waiting[held].run_bytes > 0;
    if (held < detail::kStridedPerLaunch) continue;
    if (cudaError_t const status = detail::launch_strided(waiting, held, stream)) return status;
    held = 0;
  }
  return detail::launch_strided(waiting, held, stream);
}

}  // namespace plugbench
