// Sorts the bytes of one word into right, unwritten and wrong.
#pragma once

#include <cmath>

#include "kernels/task.cuh"

namespace plugbench {

// How many bytes, and the offset of the first.
struct Count {
  unsigned long long bytes = 0;
  unsigned long long first = ~0ull;

  __host__ __device__ void add(uint64_t more, uint64_t offset) {
    bytes += more;
    if (offset < first) first = offset;
  }
};

struct Tally {
  Count unwritten;  // still poison, in both passes if there are two
  Count wrong;      // written, in an element that is not the expected one
  Count unsteady;   // among the wrong: not the same in the two passes
};

__host__ __device__ inline double to_double(uint64_t bits, int width, Tolerance const& type) {
  int const mantissa_bits = width - 1 - type.exponent_bits;
  int const top = (1 << type.exponent_bits) - 1;
  uint64_t const full = (1ull << mantissa_bits) - 1;
  uint64_t const mantissa = bits & full;
  int const exponent = static_cast<int>(bits >> mantissa_bits) & top;
  double const sign = bits >> (width - 1) ? -1.0 : 1.0;
  if (exponent == top && type.has_infinity) return mantissa != 0 ? NAN : sign * INFINITY;
  if (exponent == top && mantissa == full) return NAN;
  uint64_t const significand = exponent == 0 ? mantissa : mantissa + full + 1;
  return sign * ldexp(static_cast<double>(significand),
                      (exponent == 0 ? 1 : exponent) - top / 2 - mantissa_bits);
}

__host__ __device__ inline bool is_close(uint64_t found, uint64_t expected, Task const& task) {
  if (found == expected) return true;
  if (task.tolerance.exponent_bits == 0) return false;
  double const a = to_double(found, task.element_bytes * 8, task.tolerance);
  double const b = to_double(expected, task.element_bytes * 8, task.tolerance);
  if (a != a && b != b) return true;
  return fabs(b) < INFINITY &&
         fabs(a - b) <= task.tolerance.absolute + task.tolerance.relative * fabs(b);
}

// One byte of a wrong element matches by chance too often to count, so all its written bytes are
// wrong. An element that a copy stopped in the middle of is part right and part unwritten.
__host__ __device__ inline void classify_element(Task const& task, uint64_t offset,
                                                 uint64_t expected, uint64_t found,
                                                 uint64_t earlier, Tally& tally) {
  if (is_close(found, expected, task) && is_close(earlier, expected, task)) return;
  int const top = 8 * (task.element_bytes - 1);
  if (task.residue != 0 && found >> top == task.residue &&
      earlier >> top == (task.earlier ? task.earlier_residue : task.residue)) {
    tally.unwritten.add(task.element_bytes, offset);
    return;
  }
  uint8_t const earlier_mask = task.earlier ? task.earlier_mask : task.mask;
  Count written;
  bool is_wrong = false;
  for (int i = 0; i < task.element_bytes; ++i) {
    uint8_t const now = (found ^ expected) >> 8 * i, before = (earlier ^ expected) >> 8 * i;
    if (task.mask != 0 && now == task.mask && before == earlier_mask) {
      tally.unwritten.add(1, offset + i);
      continue;
    }
    written.add(1, offset + i);
    is_wrong |= now != 0 || before != 0;
    if (now != before) tally.unsteady.add(1, offset + i);
  }
  if (is_wrong) tally.wrong.add(written.bytes, written.first);
}

// Without an earlier pass, `earlier` is `found`.
__host__ __device__ inline void classify(Task const& task, uint64_t offset, unsigned bytes,
                                         uint64_t expected, uint64_t found, uint64_t earlier,
                                         Tally& tally) {
  if (found == expected && earlier == expected) return;
  if (task.mask != 0 && (found ^ expected) == spread(task.mask) &&
      (!task.earlier || (earlier ^ expected) == spread(task.earlier_mask))) {
    tally.unwritten.add(8, offset);
    return;
  }
  for (unsigned at = 0; at < bytes; at += task.element_bytes) {
    classify_element(task, offset + at, low_bytes(expected >> 8 * at, task.element_bytes),
                     low_bytes(found >> 8 * at, task.element_bytes),
                     low_bytes(earlier >> 8 * at, task.element_bytes), tally);
  }
}

}  // namespace plugbench
