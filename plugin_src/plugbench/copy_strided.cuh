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

// One word a thread, which measured faster than several. Its index arithmetic then shows in the
// time, so copies of up to kLowRank axes and under 2^31 words have a body of their own.
constexpr int kLowRank = 3;

template <typename Word, typename Index, int MaxRank>
struct StridedBody {
  static constexpr unsigned kThreads = 256;

  struct Part {
    char* to;
    char const* from;
    Index words;
    int rank, repeats;
    int64_t repeat_step, to_steps[MaxRank], from_steps[MaxRank];
    DivisorOf<Index> run_words, counts[MaxRank];

    __host__ __device__ void move(unsigned block, unsigned thread) const {
      Index rest = Index{block} * kThreads + thread;
      if (rest >= words) return;
      int64_t target = run_words.split(rest) * sizeof(Word), source = target;
      for (int axis = 0; axis < MaxRank && axis < rank; ++axis) {
        Index const index = counts[axis].split(rest);
        target += static_cast<int64_t>(index) * to_steps[axis];
        source += static_cast<int64_t>(index) * from_steps[axis];
      }
      Word const word = load_word<Word>(from + source);
      store_word(to + target, word);
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int copy = 1; copy < repeats; ++copy) store_word(to + (target += repeat_step), word);
    }
  };

  uint32_t end_blocks[kStridedPerLaunch];
  Part parts[kStridedPerLaunch];

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    // With constant indices, each figure of a part is an operand, and needs no load.
    if (block < end_blocks[0]) return parts[0].move(block, thread);
    if (block < end_blocks[1]) return parts[1].move(block - end_blocks[0], thread);
    if (block < end_blocks[2]) return parts[2].move(block - end_blocks[1], thread);
    parts[kStridedPerLaunch - 1].move(block - end_blocks[2], thread);
  }
};

template <typename Word, typename Index, int MaxRank>
cudaError_t launch_strided_as(Runs const* runs, int count, cudaStream_t stream) {
  using Body = StridedBody<Word, Index, MaxRank>;
  Body body{};
  size_t blocks = 0;
  for (int i = 0; i < count; ++i) {
    Runs const& own = runs[i];
    typename Body::Part& part = body.parts[i];
    part.to = own.to;
    part.from = own.from;
    part.words = static_cast<Index>(own.bytes_read() / sizeof(Word));
    part.rank = own.rank;
    part.repeats = static_cast<int>(own.repeat.count);
    part.repeat_step = own.repeat.to_step;
    part.run_words = DivisorOf<Index>(static_cast<Index>(own.run_bytes / sizeof(Word)));
    for (int axis = 0; axis < own.rank; ++axis) {
      part.to_steps[axis] = own.axes[axis].to_step;
      part.from_steps[axis] = own.axes[axis].from_step;
      part.counts[axis] = DivisorOf<Index>(static_cast<Index>(own.axes[axis].count));
    }
    blocks += ceil_div(part.words, Body::kThreads);
    body.end_blocks[i] = static_cast<uint32_t>(blocks);
  }
  return launch(body, blocks, stream);
}

inline cudaError_t launch_strided(Runs const* runs, int count, cudaStream_t stream) {
  uint64_t bits = 0;
  for (int i = 0; i < count; ++i) bits |= runs[i].alignment_bits();
  return with_widest_word(bits, [&](auto word) {
    using Word = decltype(word);
    bool const is_simple = std::all_of(runs, runs + count, [](Runs const& own) {
      return own.rank <= kLowRank && own.bytes_read() / sizeof(Word) <= INT32_MAX;
    });
    return is_simple
               ? launch_strided_as<Word, uint32_t, kLowRank>(runs, count, stream)
               : launch_strided_as<Word, uint64_t, StridedCopy::kMaxRank>(runs, count, stream);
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
