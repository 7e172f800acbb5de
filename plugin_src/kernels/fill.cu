// Writes inputs, poison and guard bands.
#include "kernels/job.cuh"

#ifndef PLUGBENCH_CUDA
#include "kernels/host_jobs.h"
#endif

namespace plugbench {
namespace {

__host__ __device__ inline void fill_words(Job const& job, uint64_t first, uint64_t step) {
  uint64_t index = first;
  for (uint64_t const plain = plain_words(job); index < plain; index += step) {
    reinterpret_cast<uint64_t*>(job.data + job.target.offset)[index] =
        noise_word(job.content, job.source.offset / 8 + index) ^ spread(job.mask);
  }
  for (uint64_t const words = job.words(); index < words; index += step) {
    Word const word = locate(job, index);
    uint64_t const value = content_at(job.content, word) ^ spread(job.mask);
    uint8_t* const at = job.data + word.target;
    if (is_whole_word(at, word.bytes)) {
      *reinterpret_cast<uint64_t*>(at) = value;
    } else {
      for (unsigned i = 0; i < word.bytes; ++i) at[i] = static_cast<uint8_t>(value >> 8 * i);
    }
  }
}

#ifdef PLUGBENCH_CUDA

__global__ void fill_kernel(Job const job) {
  fill_words(job, blockIdx.x * kJobThreads + threadIdx.x, gridDim.x * kJobThreads);
}

cudaError_t fill(Job job, cudaStream_t stream) {
  cudaLaunchConfig_t const config{job_blocks(job), kJobThreads, 0, stream};
  return cudaLaunchKernelEx(&config, fill_kernel, job);
}

#else

void fill_part(Job const& part) {
  for_each_run(part, [](Job const run) {
    if (!is_one_byte(run.content)) return fill_words(run, 0, 1);
    uint8_t const byte = static_cast<uint8_t>(run.content.value) ^ run.mask;
    std::memset(run.data + run.target.offset, byte, run.run_bytes);
  });
}

cudaError_t fill(Job const job, cudaStream_t) {
  return host::perform([job] {
    for (auto& part : in_parts(job, fill_part)) part.get();
  });
}

#endif

}  // namespace

PLUGBENCH_EXPORT cudaError_t pb_fill(Job const* jobs, size_t count, cudaStream_t stream) {
  for (size_t i = 0; i < count; ++i) {
    if (jobs[i].words() > 0) PLUGBENCH_TRY(fill(jobs[i], stream));
  }
  return cudaSuccess;
}

}  // namespace plugbench
