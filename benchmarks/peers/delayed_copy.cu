// A copy whose threads each wait before they store, so that two ops differ by a known time.
#include <cstdint>

__global__ void delayed_copy(uint4* to, uint4 const* from, size_t count, int steps) {
  size_t const at = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at >= count) return;
  uint4 held = from[at];
  // A chain that the compiler cannot shorten: each step takes the same few clocks, and changes
  // nothing, since gridDim.y is 1.
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    asm volatile("mul.lo.u32 %0, %0, %1;" : "+r"(held.x) : "r"(gridDim.y));
  }
  to[at] = held;
}

extern "C" int run(uint4 const* from, uint4* to, size_t bytes, cudaStream_t stream, size_t steps) {
  if ((uintptr_t(from) | uintptr_t(to) | bytes) % 16) return cudaErrorInvalidValue;
  delayed_copy<<<(bytes / 16 + 255) / 256, 256, 0, stream>>>(to, from, bytes / 16, steps);
  return cudaGetLastError();
}
