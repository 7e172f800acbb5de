// Where each entry goes in a stable sort by a small key, such as a token's expert.
#pragma once

#include <algorithm>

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

// A block ranks kRankThreads entries at a time. It counts all keys for itself, since that is
// quicker than waiting for the other blocks. Lane k of a warp keeps the figures of key k.
constexpr unsigned kRankThreads = 1024, kMostRankBlocks = 64;

template <int Batch>
__global__ void __launch_bounds__(kRankThreads) rank_kernel(Ranking const job) {
  // By key and lane, so that a warp's additions never meet in a bank; and by key and warp.
  __shared__ int32_t earlier[kMaxKeys][32], later[kMaxKeys][32], in_warps[kMaxKeys][33];
  __shared__ int32_t totals[kMaxKeys];
  unsigned const warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  earlier[warp][lane] = later[warp][lane] = 0;
  __syncthreads();
  wait_for_previous_kernel();
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");  // most of the GPU is idle
#endif
  uint32_t const count = job.count;
  uint32_t const stretch = ((count - 1) / (gridDim.x * kRankThreads) + 1) * kRankThreads;
  uint32_t const begin = blockIdx.x * stretch, end = min(begin + stretch, count);
  int32_t key = job.key_at(begin + threadIdx.x, end);
  for (uint32_t first = threadIdx.x; first < count; first += kRankThreads * Batch) {
    int32_t keys[Batch];
    for (int i = 0; i < Batch; ++i) keys[i] = job.key_at(first + kRankThreads * i, count);
    for (int i = 0; i < Batch; ++i) {
      auto& counts = first + kRankThreads * i < begin ? earlier : later;
      if (keys[i] >= 0) atomicAdd(&counts[keys[i]][lane], 1);
    }
  }
  __syncthreads();
  // From here on, warp k also sums up for key k.
  int32_t passed = __shfl_sync(~0u, sum_up_to_my_lane(earlier[warp][lane]), 31);
  int32_t const rest = sum_up_to_my_lane(later[warp][lane]);
  if (lane == 31) totals[warp] = passed + rest;
  for (uint32_t entry = begin + threadIdx.x; entry - threadIdx.x < end; entry += kRankThreads) {
    unsigned const lanes = lanes_with_my_number(key, job.key_count);
    in_warps[lane][warp] = __popc(lanes);
    __syncthreads();
    int32_t const own = in_warps[warp][lane], up_to_warp = sum_up_to_my_lane(own);
    in_warps[warp][lane] = passed + up_to_warp - own;
    passed += __shfl_sync(~0u, up_to_warp, 31);
    __syncthreads();
    int32_t const next = sum_up_to_my_lane(totals[lane]) - totals[lane] + in_warps[lane][warp];
    unsigned const alike_below = __shfl_sync(~0u, lanes, key & 31) & ((1u << lane) - 1);
    int32_t const rank = __shfl_sync(~0u, next, key & 31) + __popc(alike_below);
    if (entry < end) job.put(entry, key < 0 ? -1 : rank);
    key = job.key_at(entry + kRankThreads, end);
  }
}

#endif

}  // namespace detail

// ranks[i] is the count of entries with a smaller key, or the same key and a smaller i. An entry
// whose key is not in [0, key_count) gets -1. `second_ranks` gets the same, unless it is null.
// Neither may overlap `keys`.
inline cudaError_t rank_by_key(int32_t* ranks, int32_t* second_ranks, int32_t const* keys,
                               int64_t count, int32_t key_count, cudaStream_t stream) {
  if (count < 0 || count > INT32_MAX || key_count < 1 || key_count > kMaxKeys) {
    return cudaErrorInvalidValue;
  }
  detail::Ranking const job{ranks, second_ranks, keys, count, key_count};
#ifdef __CUDACC__
  size_t const blocks =
      std::min<size_t>(ceil_div(count, detail::kRankThreads), detail::kMostRankBlocks);
  return launch_early(detail::rank_kernel<16>, blocks, detail::kRankThreads, stream, job);
#else
  return launch(job, count > 0, stream);
#endif
}

}  // namespace plugbench
