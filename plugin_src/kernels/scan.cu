// Compares memory with what belongs there. Only a Tally a job leaves the device.
#include "kernels/classify.cuh"

namespace plugbench {
namespace {

__host__ __device__ inline Tally scan_words(Job const& job, uint64_t first, uint64_t step) {
  Tally tally;
  for (uint64_t index = first, words = job.words(); index < words; index += step) {
    classify(job, locate(job, index), tally);
  }
  return tally;
}

#ifdef PLUGBENCH_CUDA

__device__ void add_warp(Count mine, Count& total) {
  if (!__any_sync(~0u, mine.bytes != 0)) return;
  for (int distance = 16; distance > 0; distance /= 2) {
    mine.add(__shfl_xor_sync(~0u, mine.bytes, distance),
             __shfl_xor_sync(~0u, mine.first, distance));
  }
  if (threadIdx.x % 32 == 0) {
    atomicAdd(&total.bytes, mine.bytes);
    atomicMin(&total.first, mine.first);
  }
}

__global__ void scan_kernel(Job const job, Tally* total) {
  Tally const mine =
      scan_words(job, blockIdx.x * kJobThreads + threadIdx.x, gridDim.x * kJobThreads);
  add_warp(mine.unwritten, total->unwritten);
  add_warp(mine.wrong, total->wrong);
  add_warp(mine.unsteady, total->unsteady);
}

cudaError_t scan(Job job, Tally* total, cudaStream_t stream) {
  void* arguments[] = {&job, &total};
  return cudaLaunchKernel(scan_kernel, job_blocks(job), kJobThreads, arguments, 0, stream);
}

#else

cudaError_t scan(Job const job, Tally* total, cudaStream_t) {
  *total = scan_words(job, 0, 1);
  return cudaSuccess;
}

#endif

}  // namespace

// `tallies` is device memory that holds an empty Tally for each job.
PLUGBENCH_EXPORT cudaError_t pb_scan(Job const* jobs, size_t count, Tally* tallies,
                                     cudaStream_t stream) {
  for (size_t i = 0; i < count; ++i) {
    if (jobs[i].words() > 0) PLUGBENCH_TRY(scan(jobs[i], tallies + i, stream));
  }
  return cudaSuccess;
}

}  // namespace plugbench
