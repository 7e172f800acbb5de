// Compares memory with what belongs there. Only a Tally a task leaves the device.
#include "kernels/classify.cuh"

#ifndef PLUGBENCH_CUDA
#include "kernels/host_tasks.h"
#endif

namespace plugbench {
namespace {

__host__ __device__ inline Tally scan_words(Task const& task, uint64_t first, uint64_t step,
                                            Tally tally = {}) {
  uint64_t index = first;
  for (uint64_t const plain = plain_words(task); index < plain; index += step) {
    uint64_t const offset = task.target.offset + index * 8;
    uint64_t const found = *reinterpret_cast<uint64_t const*>(task.data + offset);
    uint64_t const earlier =
        task.earlier ? *reinterpret_cast<uint64_t const*>(task.earlier + offset) : found;
    uint64_t const expected = noise_word(task.content, task.source.offset / 8 + index);
    classify(task, offset, 8, expected, found, earlier, tally);
  }
  for (uint64_t const words = task.words(); index < words; index += step) {
    Word const word = locate(task, index);
    uint64_t const found = load(task.data + word.target, word.bytes);
    uint64_t const earlier = task.earlier ? load(task.earlier + word.target, word.bytes) : found;
    uint64_t const expected = low_bytes(content_at(task.content, word), word.bytes);
    classify(task, word.target, word.bytes, expected, found, earlier, tally);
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

__global__ void scan_kernel(Task const task, Tally* total) {
  Tally const mine =
      scan_words(task, blockIdx.x * kTaskThreads + threadIdx.x, gridDim.x * kTaskThreads);
  add_warp(mine.unwritten, total->unwritten);
  add_warp(mine.wrong, total->wrong);
  add_warp(mine.unsteady, total->unsteady);
}

cudaError_t scan(Task task, Tally* total, cudaStream_t stream) {
  cudaLaunchConfig_t const config{task_blocks(task), kTaskThreads, 0, stream};
  return cudaLaunchKernelEx(&config, scan_kernel, task, total);
}

#else

bool is_untouched_constant(Task const& run) {
  uint8_t const* const at = run.data + run.target.offset;
  return is_one_byte(run.content) && !run.earlier &&
         at[0] == static_cast<uint8_t>(run.content.value) &&
         std::memcmp(at, at + 1, run.run_bytes - 1) == 0;
}

Tally scan_part(Task const& part) {
  Tally tally;
  for_each_run(part, [&](Task const run) {
    if (!is_untouched_constant(run)) tally = scan_words(run, 0, 1, tally);
  });
  return tally;
}

cudaError_t scan(Task const task, Tally* total, cudaStream_t) {
  for (auto& part : in_parts(task, scan_part)) {
    Tally const own = part.get();
    total->unwritten.add(own.unwritten.bytes, own.unwritten.first);
    total->wrong.add(own.wrong.bytes, own.wrong.first);
    total->unsteady.add(own.unsteady.bytes, own.unsteady.first);
  }
  return cudaSuccess;
}

#endif

}  // namespace

// `tallies` is device memory that holds an empty Tally for each task.
PLUGBENCH_EXPORT cudaError_t pb_scan(Task const* tasks, size_t count, Tally* tallies,
                                     cudaStream_t stream) {
  for (size_t i = 0; i < count; ++i) {
    if (tasks[i].words() > 0) PLUGBENCH_TRY(scan(tasks[i], tallies + i, stream));
  }
  return cudaSuccess;
}

}  // namespace plugbench
