// The GPU's wall clock, which runs on while a kernel is switched out.
#pragma once

#include <cstdint>

namespace plugbench {

__device__ inline uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

}  // namespace plugbench
