// Compares memory with what belongs there. Only a Tally a job leaves the device.
#include "kernels/classify.cuh"

#ifndef PLUGBENCH_CUDA
#include "kernels/host_jobs.h"
#endif

namespace plugbench {
namespace {

__host__ __device__ inline Tally scan_words(Job const& job, uint64_t first, uint64_t step,
                                            Tally tally = {}) {
  uint64_t index = first;
  for (uint64_t const plain = plain_words(job); index < plain; index += step) {
    uint64_t const offset = job.target.offset + index * 8;
    uint64_t const found = *reinterpret_cast<uint64_t const*>(job.data + offset);
    uint64_t const earlier =
        job.earlier ? *reinterpret_cast<uint64_t const*>(job.earlier + offset) : found;
    uint64_t const expected = noise_word(job.content, job.source.offset / 8 + index);
    classify(job, offset, 8, expected, found, earlier, tally);
  }
  for (uint64_t const words = job.words(); index < words; index += step) {
    Word const word = locate(job, index);
    uint64_t const found = load(job.data + word.target, word.bytes);
    uint64_t const earlier = job.earlier ? load(job.earlier + word.target, word.bytes) : found;
    uint64_t const expected = low_bytes(content_at(job.content, word), word.bytes);
    classify(job, word.target, word.bytes, expected, found, earlier, tally);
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
  cudaLaunchConfig_t const config{job_blocks(job), kJobThreads, 0, stream};
  return cudaLaunchKernelEx(&config, scan_kernel, job, total);
}

#else

bool is_untouched_constant(Job const& run) {
  uint8_t const* const at = run.data + run.target.offset;
  return is_one_byte(run.content) && !run.earlier &&
         at[0] == static_cast<uint8_t>(run.content.value) &&
         std::memcmp(at, at + 1, run.run_bytes - 1) == 0;
}

Tally scan_part(Job const& part) {
  Tally tally;
  for_each_run(part, [&](Job const run) {
    if (!is_untouched_constant(run)) tally = scan_words(run, 0, 1, tally);
  });
  return tally;
}

cudaError_t scan(Job const job, Tally* total, cudaStream_t) {
  for (auto& part : in_parts(job, scan_part)) {
    Tally const own = part.get();
    total->unwritten.add(own.unwritten.bytes, own.unwritten.first);
    total->wrong.add(own.wrong.bytes, own.wrong.first);
    total->unsteady.add(own.unsteady.bytes, own.unsteady.first);
  }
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
