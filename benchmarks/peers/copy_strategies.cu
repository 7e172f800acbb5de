// Ways to copy on Hopper, timed as plugbench times them; kernels/copy.cuh keeps the fastest.
// Prints "strategy,bytes,cold µs,graph µs". copy_strategies.py builds and runs it.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <utility>
#include <vector>

namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

enum Hint { kNoHint, kStreamingLoads, kStreamingStores };
enum Start { kAfterPrevious, kEarly, kEarlyAndTrigger };

template <int Threads, int PerThread, Hint hint, Start start>
__global__ void __launch_bounds__(Threads) vectors(uint4* to, uint4 const* from, size_t count) {
  if (start == kEarlyAndTrigger) asm volatile("griddepcontrol.launch_dependents;");
  if (start != kAfterPrevious) asm volatile("griddepcontrol.wait;" ::: "memory");
  size_t const first = size_t{blockIdx.x} * Threads * PerThread + threadIdx.x;
  uint4 held[PerThread];
  for (int i = 0; i < PerThread; ++i) {
    size_t const at = first + i * Threads;
    if (at < count) held[i] = hint == kStreamingLoads ? __ldcs(from + at) : from[at];
  }
  for (int i = 0; i < PerThread; ++i) {
    size_t const at = first + i * Threads;
    if (at < count && hint == kStreamingStores) __stcs(to + at, held[i]);
    if (at < count && hint != kStreamingStores) to[at] = held[i];
  }
}

// One thread a block moves a chunk through shared memory with the bulk copy engine.
constexpr unsigned kChunk = 4096;

__global__ void bulk(char* to, char const* from) {
  __shared__ alignas(128) char chunk[kChunk];
  __shared__ uint64_t barrier;
  size_t const offset = size_t{blockIdx.x} * kChunk;
  asm volatile(
      "mbarrier.init.shared.b64 [%0], 1;"
      "fence.proxy.async.shared::cta;"
      "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %4;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %4, [%0];"
      "{ .reg .pred done; wait: mbarrier.try_wait.parity.shared.b64 done, [%0], 0;"
      "  @!done bra wait; }"
      "cp.async.bulk.global.shared::cta.bulk_group [%3], [%1], %4;"
      "cp.async.bulk.commit_group;"
      "cp.async.bulk.wait_group.read 0;" ::"r"(unsigned(__cvta_generic_to_shared(&barrier))),
      "r"(unsigned(__cvta_generic_to_shared(chunk))), "l"(from + offset), "l"(to + offset),
      "r"(kChunk)
      : "memory");
}

__global__ void gate(int volatile* open) {
  for (long long const start = clock64(); !*open && clock64() - start < 1'000'000'000;) {
  }
}

__global__ void fill(uint64_t* words) {
  size_t const at = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  words[at] = (at + 1) * 0x9e3779b97f4a7c15ull;
}

__global__ void compare(uint64_t const* a, uint64_t const* b, int volatile* differ) {
  size_t const at = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (a[at] != b[at]) *differ = 1;
}

using Copy = std::function<void(void*, void const*, size_t, cudaStream_t)>;

template <int Threads, int PerThread, Hint hint = kNoHint, Start start = kAfterPrevious>
void by_vectors(void* to, void const* from, size_t bytes, cudaStream_t stream) {
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = start != kAfterPrevious;
  unsigned const blocks = (bytes / 16 + Threads * PerThread - 1) / (Threads * PerThread);
  cudaLaunchConfig_t const config{blocks, Threads, 0, stream, &early, 1};
  check(cudaLaunchKernelEx(&config, vectors<Threads, PerThread, hint, start>, (uint4*)to,
                           (uint4 const*)from, bytes / 16));
}

void by_bulk(void* to, void const* from, size_t bytes, cudaStream_t stream) {
  bulk<<<bytes / kChunk, 1, 0, stream>>>((char*)to, (char const*)from);
}

template <size_t Extra>
void by_memcpy(void* to, void const* from, size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes + Extra, cudaMemcpyDeviceToDevice, stream));
}

}  // namespace

int main() {
  std::pair<char const*, Copy> const strategies[] = {
      {"memcpy", by_memcpy<0>},
      {"memcpy of 4 more bytes", by_memcpy<4>},
      {"memcpy of 4 KiB more", by_memcpy<4096>},
      {"256 threads x 1 vector", by_vectors<256, 1>},
      {"256 threads x 4 vectors", by_vectors<256, 4>},
      {"256 threads x 8 vectors", by_vectors<256, 8>},
      {"1024 threads x 1 vector", by_vectors<1024, 1>},
      {"streaming loads", by_vectors<256, 1, kStreamingLoads>},
      {"streaming stores", by_vectors<256, 1, kStreamingStores>},
      {"bulk copies of 4 KiB", by_bulk},
      {"early start", by_vectors<256, 1, kNoHint, kEarly>},
      {"early start and trigger", by_vectors<256, 1, kNoHint, kEarlyAndTrigger>},
  };
  size_t const sizes[] = {8 << 10, 1 << 20, 16 << 20, 64 << 20, 512 << 20};

  // All of this lives until the process ends.
  uint64_t *from, *to, *flush;
  int volatile* flags;
  int l2_bytes;
  cudaStream_t stream;
  cudaEvent_t start, stop;
  check(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, 0));
  check(cudaMalloc(&from, 513 << 20));
  check(cudaMalloc(&to, 513 << 20));
  check(cudaMalloc(&flush, l2_bytes));
  check(cudaMallocHost((void**)&flags, 2 * sizeof(int)));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  fill<<<(513 << 20) / 8 / 256, 256, 0, stream>>>(from);
  flags[1] = 0;

  auto const median_us = [&](std::function<void()> const& work, bool cold) {
    std::vector<float> samples(101);
    for (float& milliseconds : samples) {
      if (cold) check(cudaMemsetAsync(flush, 0, l2_bytes, stream));
      check(cudaStreamSynchronize(stream));
      flags[0] = 0;
      gate<<<1, 1, 0, stream>>>(flags);
      check(cudaEventRecord(start, stream));
      work();
      check(cudaEventRecord(stop, stream));
      flags[0] = 1;
      check(cudaEventSynchronize(stop));
      check(cudaEventElapsedTime(&milliseconds, start, stop));
    }
    std::sort(samples.begin(), samples.end());
    return samples[samples.size() / 2] * 1e3;
  };

  for (auto const& strategy : strategies) {
    for (size_t const bytes : sizes) {
      auto const copy = [&] { strategy.second(to, from, bytes, stream); };
      check(cudaMemsetAsync(to, 0, bytes, stream));
      copy();
      compare<<<bytes / 8 / 256, 256, 0, stream>>>(from, to, flags + 1);
      check(cudaGetLastError());
      check(cudaStreamSynchronize(stream));
      if (flags[1]) {
        std::fprintf(stderr, "%s copies wrongly\n", strategy.first);
        return 1;
      }
      int const launches = std::clamp<size_t>((size_t{1} << 30) / bytes, 2, 128);
      cudaGraph_t graph;
      cudaGraphExec_t replayable;
      check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
      for (int i = 0; i < launches; ++i) copy();
      check(cudaStreamEndCapture(stream, &graph));
      check(cudaGraphInstantiate(&replayable, graph));
      auto const replay = [&] { check(cudaGraphLaunch(replayable, stream)); };
      replay();
      std::printf("%s,%zu,%.3f,%.3f\n", strategy.first, bytes, median_us(copy, true),
                  median_us(replay, false) / launches);
      check(cudaGraphExecDestroy(replayable));
      check(cudaGraphDestroy(graph));
    }
  }
}
