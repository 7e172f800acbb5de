// Writes inputs, poison and guard bands.
#include <algorithm>
#include <iterator>

#include "kernels/task.cuh"

#ifdef PLUGBENCH_CUDA
#include "kernels/clock.cuh"
#else
#include "kernels/host_tasks.h"
#endif

namespace plugbench {
namespace {

__host__ __device__ inline void fill_words(Task const& task, uint64_t first, uint64_t step) {
  uint64_t index = first;
  for (uint64_t const plain = plain_words(task); index < plain; index += step) {
    reinterpret_cast<uint64_t*>(task.data + task.target.offset)[index] =
        noise_word(task.content, task.source.offset / 8 + index) ^ spread(task.mask);
  }
  for (uint64_t const words = task.words(); index < words; index += step) {
    Word const word = locate(task, index);
    uint64_t const value = content_at(task.content, word) ^ spread(task.mask);
    uint8_t* const at = task.data + word.target;
    if (is_whole_word(at, word.bytes)) {
      *reinterpret_cast<uint64_t*>(at) = value;
    } else {
      for (unsigned i = 0; i < word.bytes; ++i) at[i] = static_cast<uint8_t>(value >> 8 * i);
    }
  }
}

#ifdef PLUGBENCH_CUDA

__global__ void fill_kernel(Task const task) {
  fill_words(task, blockIdx.x * kTaskThreads + threadIdx.x, gridDim.x * kTaskThreads);
}

cudaError_t fill(Task task, cudaStream_t stream) {
  cudaLaunchConfig_t const config{task_blocks(task), kTaskThreads, 0, stream};
  return cudaLaunchKernelEx(&config, fill_kernel, task);
}

struct LateTasks {
  Task tasks[12];  // as many as a kernel's arguments can hold
  size_t count;
};

// Lets the next kernel start, if that one asked for programmatic dependent launch, and dawdles.
__global__ void fill_late_kernel(__grid_constant__ LateTasks const late) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  for (uint64_t const due = now_ns() + 30'000; now_ns() < due;) continue;
  for (size_t i = 0; i < late.count; ++i) {
    fill_words(late.tasks[i], blockIdx.x * kTaskThreads + threadIdx.x, gridDim.x * kTaskThreads);
  }
}

#else

void fill_part(Task const& part) {
  for_each_run(part, [](Task const run) {
    if (!is_one_byte(run.content)) return fill_words(run, 0, 1);
    uint8_t const byte = static_cast<uint8_t>(run.content.value) ^ run.mask;
    std::memset(run.data + run.target.offset, byte, run.run_bytes);
  });
}

cudaError_t fill(Task const task, cudaStream_t) {
  return host::perform([task] {
    for (auto& part : in_parts(task, fill_part)) part.get();
  });
}

#endif

}  // namespace

PLUGBENCH_EXPORT cudaError_t pb_fill(Task const* tasks, size_t count, cudaStream_t stream) {
  for (size_t i = 0; i < count; ++i) {
    if (tasks[i].words() > 0) PLUGBENCH_TRY(fill(tasks[i], stream));
  }
  return cudaSuccess;
}

#ifdef PLUGBENCH_CUDA

// The first tasks are done by one last kernel, with few blocks, so that the next one has room.
PLUGBENCH_EXPORT cudaError_t pb_fill_late(Task const* tasks, size_t count, cudaStream_t stream) {
  LateTasks late{};
  late.count = std::min(count, std::size(late.tasks));
  std::copy_n(tasks, late.count, late.tasks);
  PLUGBENCH_TRY(pb_fill(tasks + late.count, count - late.count, stream));
  cudaLaunchConfig_t const config{64, kTaskThreads, 0, stream};
  return cudaLaunchKernelEx(&config, fill_late_kernel, late);
}

#endif

}  // namespace plugbench
