// What the copies share: the widest word that an alignment allows, and division by a constant.
#pragma once

#include <cstring>

#include "plugbench/launch.cuh"

namespace plugbench {

#ifdef __CUDACC__
using Word16 = uint4;
#else
struct Word16 {
  uint32_t parts[4];
};
#endif

// A word that is streamed is the first to leave the L2 cache.
template <typename Word>
__host__ __device__ Word load_word(char const* from, [[maybe_unused]] bool is_streamed = false) {
#ifdef __CUDACC__
#ifdef __CUDA_ARCH__
  if (is_streamed) return __ldcs(reinterpret_cast<Word const*>(from));
#endif
  return *reinterpret_cast<Word const*>(from);
#else
  fault_unless_aligned(from, sizeof(Word));
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
#endif
}

template <typename Word>
__host__ __device__ void store_word(char* to, Word const& word,
                                    [[maybe_unused]] bool is_streamed = false) {
#ifdef __CUDACC__
#ifdef __CUDA_ARCH__
  if (is_streamed) return __stcs(reinterpret_cast<Word*>(to), word);
#endif
  *reinterpret_cast<Word*>(to) = word;
#else
  fault_unless_aligned(to, sizeof(Word));
  std::memcpy(to, &word, sizeof word);
#endif
}

inline uint64_t bits_of(void const* address) { return reinterpret_cast<uintptr_t>(address); }

// Calls `use` with a word whose size divides every address, stride and length OR-ed into `bits`.
template <typename Use>
cudaError_t with_widest_word(uint64_t bits, Use use) {
  if (bits % 16 == 0) return use(Word16{});
  if (bits % 8 == 0) return use(uint64_t{});
  if (bits % 4 == 0) return use(uint32_t{});
  if (bits % 2 == 0) return use(uint16_t{});
  return use(uint8_t{});
}

// Divides by a multiplication and a shift, after Granlund and Montgomery. Neither number has its
// top bit set, and the divisor is not 0.
template <typename Unsigned>
class DivisorOf {
 public:
  DivisorOf() = default;

  explicit DivisorOf(Unsigned value) : value_(value) {
    while ((Unsigned{1} << shift_) < value) ++shift_;
    __uint128_t const excess = (Unsigned{1} << shift_) - value;
    magic_ = static_cast<Unsigned>((excess << kBits) / value) + 1;
  }

  // Leaves the quotient in `number`, and returns the remainder.
  __host__ __device__ Unsigned split(Unsigned& number) const {
#ifdef __CUDA_ARCH__
    Unsigned const high = kBits == 32 ? __umulhi(number, magic_) : __umul64hi(number, magic_);
#else
    Unsigned const high = static_cast<Unsigned>(__uint128_t{number} * magic_ >> kBits);
#endif
    Unsigned const quotient = (high + number) >> shift_, remainder = number - quotient * value_;
    number = quotient;
    return remainder;
  }

 private:
  static constexpr unsigned kBits = 8 * sizeof(Unsigned);

  Unsigned value_ = 1;
  Unsigned magic_ = 1;
  uint32_t shift_ = 0;
};

using Divisor = DivisorOf<uint64_t>;

}  // namespace plugbench
