// Where each entry goes in a stable sort by a small key, such as a token's expert.
#pragma once

#include "plugbench/launch.cuh"

namespace plugbench {

constexpr int32_t kMaxKeys = 32;

namespace detail {

struct Ranking {
  int32_t* ranks;
  int32_t* second_ranks;
  int32_t const* keys;
  int64_t count;
  int32_t key_count;

  // Negative if there is none.
  __host__ __device__ int32_t key_at(int64_t entry, int64_t end) const {
    return entry < end && keys[entry] < key_count ? keys[entry] : -1;
  }

  __host__ __device__ void put(int64_t entry, int32_t rank) const {
    ranks[entry] = rank;
    if (second_ranks) second_ranks[entry] = rank;
  }

  // The same in one thread, for plugbench's cpu device.
  static constexpr unsigned kThreads = 1;

  void operator()(unsigned, unsigned) const {
    int32_t next = 0;
    for (int64_t entry = 0; entry < count; ++entry) put(entry, -1);
    for (int32_t key = 0; key < key_count; ++key) {
      for (int64_t entry = 0; entry < count; ++entry) {
        if (keys[entry] == key) put(entry, next++);
      }
    }
  }
};

#ifdef __CUDACC__

// The lanes whose key is this lane's number.
__device__ inline unsigned lanes_with_my_number(int32_t key, int32_t key_count) {
  unsigned lanes = __ballot_sync(~0u, key >= 0), bit = 1;
  for (; bit < key_count; bit *= 2) {
    unsigned const set = __ballot_sync(~0u, key & bit);
    lanes &= threadIdx.x & bit ? set : ~set;
  }
  return threadIdx.x % 32 < bit ? lanes : 0;
}

__device__ inline int32_t sum_up_to_my_lane(int32_t value) {
  for (unsigned distance = 1; distance < 32; distance *= 2) {
    int32_t const below = __shfl_up_sync(~0u, value, distance);
    if (threadIdx.x % 32 >= distance) value += below;
  }
  return value;
}

// One block. Each warp takes a stretch of the entries, and its lane k keeps the count of key k.
template <int Batch>
__global__ void __launch_bounds__(1024) rank_kernel(Ranking const job) {
  __shared__ int32_t before[kMaxKeys][33];  // by key and warp; the last column has the total
  wait_for_previous_kernel();
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");  // the rest of the GPU is idle
#endif
  unsigned const warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  int64_t const stretch = ceil_div(job.count, 1024) * 32, begin = warp * stretch;
  int64_t const end = begin + stretch < job.count ? begin + stretch : job.count;
  auto const for_each_key = [&](auto use) {
    for (int64_t first = begin; first < end; first += 32 * Batch) {
      int32_t keys[Batch];
      for (int i = 0; i < Batch; ++i) keys[i] = job.key_at(first + 32 * i + lane, end);
      for (int i = 0; i < Batch; ++i) {
        if (first + 32 * i >= end) continue;
        use(first + 32 * i + lane, keys[i], lanes_with_my_number(keys[i], job.key_count));
      }
    }
  };

  int32_t mine = 0;
  for_each_key([&](int64_t, int32_t, unsigned lanes) { mine += __popc(lanes); });
  before[lane][warp] = mine;
  __syncthreads();
  int32_t const in_warp = before[warp][lane], up_to_warp = sum_up_to_my_lane(in_warp);
  before[warp][lane] = up_to_warp - in_warp;
  if (lane == 31) before[warp][32] = up_to_warp;
  __syncthreads();
  int32_t next = sum_up_to_my_lane(before[lane][32]) - before[lane][32] + before[lane][warp];
  for_each_key([&](int64_t entry, int32_t key, unsigned lanes) {
    unsigned const alike_below = __shfl_sync(~0u, lanes, key & 31) & ((1u << lane) - 1);
    int32_t const rank = __shfl_sync(~0u, next, key & 31) + __popc(alike_below);
    if (entry < end) job.put(entry, key < 0 ? -1 : rank);
    next += __popc(lanes);
  });
}

#endif

}  // namespace detail

// ranks[i] is the count of entries with a smaller key, or the same key and a smaller i. An entry
// whose key is not in [0, key_count) gets -1. `second_ranks` gets the same, unless it is null.
inline cudaError_t rank_by_key(int32_t* ranks, int32_t* second_ranks, int32_t const* keys,
                               int64_t count, int32_t key_count, cudaStream_t stream) {
  if (count < 0 || count > INT32_MAX || key_count < 1 || key_count > kMaxKeys) {
    return cudaErrorInvalidValue;
  }
  detail::Ranking const job{ranks, second_ranks, keys, count, key_count};
#ifdef __CUDACC__
  return launch_early(detail::rank_kernel<8>, count > 0, 1024, stream, job);
#else
  return launch(job, count > 0, stream);
#endif
}

}  // namespace plugbench
