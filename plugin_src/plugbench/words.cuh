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

template <typename Word>
__host__ __device__ Word load_word(char const* from) {
#ifdef __CUDACC__
  return *reinterpret_cast<Word const*>(from);
#else
  fault_unless_aligned(from, sizeof(Word));
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
#endif
}

template <typename Word>
__host__ __device__ void store_word(char* to, Word const& word) {
#ifdef __CUDACC__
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

// Divides by a multiplication and a shift, after Granlund and Montgomery. Both numbers are under
// 2^63, and the divisor is not 0.
class Divisor {
 public:
  Divisor() = default;

  explicit Divisor(uint64_t value) : value_(value) {
    while ((uint64_t{1} << shift_) < value) ++shift_;
    __uint128_t const excess = (uint64_t{1} << shift_) - value;
    magic_ = static_cast<uint64_t>((excess << 64) / value) + 1;
  }

  // Leaves the quotient in `number`, and returns the remainder.
  __host__ __device__ uint64_t split(uint64_t& number) const {
#ifdef __CUDA_ARCH__
    uint64_t const high = __umul64hi(number, magic_);
#else
    uint64_t const high = static_cast<uint64_t>(__uint128_t{number} * magic_ >> 64);
#endif
    uint64_t const quotient = (high + number) >> shift_, remainder = number - quotient * value_;
    number = quotient;
    return remainder;
  }

 private:
  uint64_t value_ = 1;
  uint64_t magic_ = 1;
  uint32_t shift_ = 0;
};

}  // namespace plugbench
