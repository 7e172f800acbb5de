// What the harness's fill and scan kernels work on: a region of memory, and what belongs in it.
// Mirrored by plugbench.device.abi.
#pragma once

#include "kernels/launch.cuh"

namespace plugbench {

constexpr int kMaxOuter = 4;

// Where runs of bytes start: `offset`, plus a stride for each outer axis of the task.
struct Layout {
  uint64_t offset;
  uint64_t strides[kMaxOuter];
};

// An endless sequence of bytes. Noise is computed from the position, so it takes no memory.
struct Content {
  enum Kind : int32_t { constant, noise, memory };

  Kind kind;
  uint64_t value;       // eight equal bytes, a seed, or an address
  uint64_t planted[2];  // noise only: words 1 and 2, for values that chance would not bring
  uint64_t cleared;     // noise only: bits that are 0 in every word
  uint64_t set;         // and bits that are 1
};

// A float type, and how close two of its values must be. Without exponent bits, only equal bits do.
struct Tolerance {
  int32_t exponent_bits;
  int32_t has_infinity;
  float relative;
  float absolute;
};

struct Task {
  uint8_t* data;
  uint8_t const* earlier;  // scan only: a copy of `data` from another pass, or null
  uint64_t run_bytes;
  int32_t outer_rank;
  uint64_t counts[kMaxOuter];
  Layout target;  // in `data` and `earlier`
  Layout source;  // in `content`
  Content content;
  uint8_t mask;  // poison is the content XOR this; 0 for none
  uint8_t earlier_mask;
  int32_t element_bytes;
  Tolerance tolerance;
  // For an output that is converted from a buffer of poison: the top byte of an element that was
  // never written there. 0 for none.
  uint8_t residue;
  uint8_t earlier_residue;

  __host__ __device__ uint64_t words() const {
    uint64_t count = ceil_div(run_bytes, 8);
    for (int axis = 0; axis < outer_rank; ++axis) count *= counts[axis];
    return count;
  }
};

// Up to eight bytes of one run.
struct Word {
  uint64_t target;
  uint64_t source;
  unsigned bytes;
};

__host__ __device__ inline Word locate(Task const& task, uint64_t index) {
  uint64_t target = task.target.offset, source = task.source.offset;
  if (task.outer_rank > 0) {
    uint64_t const run_words = ceil_div(task.run_bytes, 8);
    uint64_t run = index / run_words;
    index %= run_words;
    for (int axis = kMaxOuter - 1; axis >= 0; --axis) {
      if (axis >= task.outer_rank) continue;
      target += run % task.counts[axis] * task.target.strides[axis];
      source += run % task.counts[axis] * task.source.strides[axis];
      run /= task.counts[axis];
    }
  }
  uint64_t const left = task.run_bytes - index * 8;
  return {target + index * 8, source + index * 8, left < 8 ? static_cast<unsigned>(left) : 8};
}

__host__ __device__ inline uint64_t spread(uint8_t byte) { return byte * 0x0101010101010101ull; }

__host__ __device__ inline uint64_t low_bytes(uint64_t word, unsigned bytes) {
  return bytes == 8 ? word : word & ((1ull << 8 * bytes) - 1);
}

__host__ __device__ inline bool is_whole_word(uint8_t const* at, unsigned bytes) {
  return bytes == 8 && reinterpret_cast<uintptr_t>(at) % 8 == 0;
}

__host__ __device__ inline uint64_t load(uint8_t const* at, unsigned bytes) {
  if (is_whole_word(at, bytes)) return *reinterpret_cast<uint64_t const*>(at);
  uint64_t word = 0;
  for (unsigned i = 0; i < bytes; ++i) word |= uint64_t{at[i]} << 8 * i;
  return word;
}

__host__ __device__ inline uint64_t noise_word(Content const& content, uint64_t index) {
  // SplitMix64 is one to one, so words at different positions differ.
  uint64_t word = content.value + index * 0x9e3779b97f4a7c15ull;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9ull;
  word = (word ^ word >> 27) * 0x94d049bb133111ebull;
  word ^= word >> 31;
  word = (word & ~content.cleared) | content.set;
  if (index > 2) return word;
  if (index == 0) return word | (1 & ~content.cleared);  // not even one byte is all zero
  uint64_t const planted = index == 1 ? content.planted[0] : content.planted[1];
  return planted != 0 ? planted : word;
}

// The content's bytes for this word; those past `word.bytes` are arbitrary.
__host__ __device__ inline uint64_t content_at(Content const& content, Word const& word) {
  if (content.kind == Content::constant) return content.value;
  if (content.kind == Content::memory) {
    return load(reinterpret_cast<uint8_t const*>(content.value) + word.source, word.bytes);
  }
  uint64_t const first = noise_word(content, word.source / 8);
  unsigned const shift = word.source % 8 * 8;
  if (shift == 0) return first;
  return first >> shift | noise_word(content, word.source / 8 + 1) << (64 - shift);
}

// How many of the task's first words are aligned noise in one run, as most of a large tensor is.
// These take a short path, without locate() and content_at().
__host__ __device__ inline uint64_t plain_words(Task const& task) {
  uintptr_t const offsets = reinterpret_cast<uintptr_t>(task.data) |
                            reinterpret_cast<uintptr_t>(task.earlier) | task.target.offset |
                            task.source.offset;
  bool const plain =
      task.outer_rank == 0 && task.content.kind == Content::noise && offsets % 8 == 0;
  return plain ? task.run_bytes / 8 : 0;
}

// Threads stride over a task's words in a grid that is large enough to fill any GPU.
constexpr unsigned kTaskThreads = 256;

inline unsigned task_blocks(Task const& task) {
  size_t const blocks = ceil_div(task.words(), kTaskThreads);
  return blocks < 16384 ? blocks : 16384;
}

}  // namespace plugbench
