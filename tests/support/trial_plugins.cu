// Plugins that double their input, and are right in one quiet launch. Version "2" is the twin.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <thread>

#include "plugin_base.cuh"

namespace trials {

enum Subject : int32_t {
  cached_size,
  shared_scratch,
  leaks_in_enqueue,
  leaks_in_initialize,
#ifdef __CUDACC__
  leaks_on_device,
  staging_buffer,
  growing_buffer,
  table_of_shape,
  never_frees,
#endif
  subject_count
};

char const* const kNames[] = {"CachedSize",        "SharedScratch", "LeaksInEnqueue",
                              "LeaksInInitialize", "LeaksOnDevice", "StagingBuffer",
                              "GrowingBuffer",     "TableOfShape",  "NeverFrees"};

struct State {
  Subject subject;
  bool is_fixed;

  char const* name() const { return kNames[subject]; }
  bool read(PluginFieldCollection const&) { return true; }
};

using Block = std::shared_ptr<void>;

Block on_device(size_t bytes) {
#ifdef __CUDACC__
  void* memory = nullptr;
  cudaMalloc(&memory, bytes);
  return {memory, cudaFree};
#else
  return {std::malloc(bytes), std::free};
#endif
}

// Writes nothing unless device memory holds its count.
struct ScaleExactly {
  float const* in;
  float* out;
  size_t const* counted;
  size_t count;

  __host__ __device__ void operator()(size_t i) const {
    if (i < count && *counted == count) out[i] = 2 * in[i];
  }
};

// Finds its input through a table in device memory.
struct ScaleThrough {
  float const* const* table;
  float* out;
  size_t count;

  __host__ __device__ void operator()(size_t i) const {
    if (i < count) out[i] = 2 * table[0][i];
  }
};

constexpr size_t kMostElements = size_t{1} << 22;
size_t latest_count;
void* volatile leaked;

class Plugin final : public PluginBase<State> {
 public:
  using PluginBase::PluginBase;

  bool supportsFormatCombination(int at, PluginTensorDesc const* all, int, int) noexcept override {
    return all[at].type == DataType::kFLOAT && all[at].format == TensorFormat::kLINEAR;
  }

  int initialize() noexcept override {
    if (has(shared_scratch)) scratch_ = on_device(kMostElements * sizeof(float));
    if (has(leaks_in_initialize)) leaked = std::malloc(4000);
    return 0;
  }

  // Clones share what initialize() made.
  IPluginV2DynamicExt* clone() const noexcept override { return new Plugin(*this); }

  void configurePlugin(DynamicPluginTensorDesc const* in, int, DynamicPluginTensorDesc const*,
                       int) noexcept override {
    size_t const count = volume(in[0].desc.dims);
    if (has(cached_size)) latest_count = count;
#ifdef __CUDACC__
    if (has(table_of_shape) && scratch_) {
      cudaMemcpy(scratch_.get(), &count, sizeof count, cudaMemcpyHostToDevice);
      cudaDeviceSynchronize();
    }
#endif
  }

  void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator*) noexcept override {
#ifdef __CUDACC__
    if (has(table_of_shape)) scratch_ = on_device(sizeof(size_t));
    if (has(staging_buffer)) {
      void* pinned = nullptr;
      cudaMallocHost(&pinned, sizeof(void*));
      scratch_ = {pinned, cudaFreeHost};
    }
#endif
  }

  size_t getWorkspaceSize(PluginTensorDesc const* in, int, PluginTensorDesc const*,
                          int) const noexcept override {
    return std::min(volume(in[0].dims), kMostElements) * sizeof(float) + sizeof(void*);
  }

  int enqueue(PluginTensorDesc const* descs, PluginTensorDesc const*, void const* const* inputs,
              void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
    size_t count = volume(descs[0].dims);
    if (count == 0) return 0;
    if (count > kMostElements) return 1;
    auto const* const in = static_cast<float const*>(inputs[0]);
    auto* const out = static_cast<float*>(outputs[0]);
    if (has(cached_size)) count = std::min(count, latest_count);
    if (has(shared_scratch)) workspace = scratch_.get();
    if (state_.subject == leaks_in_enqueue) {
      // The twin fills a pool, and then stays as it is.
      if (!state_.is_fixed) leaked = std::malloc(200);
      if (state_.is_fixed && pool_.size() < 500) pool_.emplace_back(std::malloc(200), std::free);
    }
#ifdef __CUDACC__
    if (has(leaks_on_device)) {
      void* memory;
      if (cudaError_t const status = cudaMallocAsync(&memory, 512, stream)) return status;
      cudaStreamCaptureStatus capture;
      cudaStreamIsCapturing(stream, &capture);
      if (capture != cudaStreamCaptureStatusNone) cudaFreeAsync(memory, stream);
    }
    if (has(never_frees)) {
      cudaStreamCaptureStatus capture;
      cudaStreamIsCapturing(stream, &capture);
      void* memory;
      if (capture == cudaStreamCaptureStatusNone) cudaMalloc(&memory, 1 << 20);
    }
    if (has(growing_buffer)) {
      if (count > room_) scratch_.reset(), scratch_ = on_device((room_ = count) * sizeof(float));
      workspace = scratch_.get();
    }
    if (has(table_of_shape)) {
      auto const* const counted = static_cast<size_t const*>(scratch_.get());
      return launch(blocks_for(count), stream, ScaleExactly{in, out, counted, count});
    }
    if (has(staging_buffer)) {
      *static_cast<float const**>(scratch_.get()) = in;
      cudaMemcpyAsync(workspace, scratch_.get(), sizeof in, cudaMemcpyHostToDevice, stream);
      auto const* const table = static_cast<float const* const*>(workspace);
      return launch(blocks_for(count), stream, ScaleThrough{table, out, count});
    }
#endif
    auto* const doubled = static_cast<float*>(workspace);
    if (cudaError_t const status =
            launch(blocks_for(count), stream, Scale{in, doubled, count, 2})) {
      return status;
    }
#ifndef __CUDACC__
    // Lets the other thread in, however few cores are free.
    if (state_.subject == shared_scratch)
      std::this_thread::sleep_for(std::chrono::microseconds(200));
#endif
    return launch(blocks_for(count), stream, Scale{doubled, out, count, 1});
  }

 private:
  bool has(Subject subject) const { return state_.subject == subject && !state_.is_fixed; }

  Block scratch_;
  std::vector<Block> pool_;
  [[maybe_unused]] size_t room_ = 0;
};

}  // namespace trials

namespace {

std::vector<IPluginCreator*> all_creators() {
  using namespace trials;
  std::vector<IPluginCreator*> all;
  for (int32_t i = 0; i < 2 * subject_count; ++i) {
    all.push_back(new Creator<Plugin, State>(State{static_cast<Subject>(i / 2), i % 2 == 1}));
  }
  return all;
}

}  // namespace
