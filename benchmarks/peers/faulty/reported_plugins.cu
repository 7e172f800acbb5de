// TensorRT plugins with one publicly reported fault each. reported.py names the reports.
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "plugin_base.cuh"
#include "rows.cuh"

// Named, as nvcc confuses an unnamed namespace that has kernels with TensorRT's own.
namespace reported {

struct Variant {
  bool is_fixed;

  bool read(PluginFieldCollection const&) { return true; }
};

// A plugin for linear fp32, with no workspace. Derived::run gets only tensors that have elements.
template <typename Derived, typename State>
class FloatPlugin : public PluginBase<State> {
 public:
  using PluginBase<State>::PluginBase;

  bool supportsFormatCombination(int at, PluginTensorDesc const* all, int, int) noexcept override {
    return all[at].type == DataType::kFLOAT && all[at].format == TensorFormat::kLINEAR;
  }

  void configurePlugin(DynamicPluginTensorDesc const*, int, DynamicPluginTensorDesc const*,
                       int) noexcept override {}

  size_t getWorkspaceSize(PluginTensorDesc const*, int, PluginTensorDesc const*,
                          int) const noexcept override {
    return 0;
  }

  int enqueue(PluginTensorDesc const* descs, PluginTensorDesc const*, void const* const* inputs,
              void* const* outputs, void*, cudaStream_t stream) noexcept override {
    if (volume(descs[0].dims) == 0) return 0;
    return self().run(descs[0].dims, static_cast<float const*>(inputs[0]),
                      static_cast<float*>(outputs[0]), stream);
  }

  IPluginV2DynamicExt* clone() const noexcept override { return new Derived(self()); }

 private:
  Derived const& self() const { return static_cast<Derived const&>(*this); }
};

// The block gives `count` elements, `stride` apart, a mean of 0 and a variance of 1.
__device__ void normalize(float const* in, float* out, size_t count, size_t stride,
                          bool is_centered) {
  double sum = 0;
  for (size_t i = threadIdx.x; i < count; i += kThreads) sum += in[i * stride];
  double const mean = block_reduce(sum, 0.0, Sum{}) / count;

  double variance;
  if (is_centered) {
    double squares = 0;
    for (size_t i = threadIdx.x; i < count; i += kThreads) {
      squares += (in[i * stride] - mean) * (in[i * stride] - mean);
    }
    variance = block_reduce(squares, 0.0, Sum{}) / count;
  } else {
    float squares = 0;
    for (size_t i = threadIdx.x; i < count; i += kThreads) {
      squares += in[i * stride] * in[i * stride];
    }
    float const rounded_mean = mean;
    variance = block_reduce(squares, 0.0f, Sum{}) / count - rounded_mean * rounded_mean;
  }

  double const scale = rsqrt(variance + kEpsilon);
  for (size_t i = threadIdx.x; i < count; i += kThreads) {
    out[i * stride] = (in[i * stride] - mean) * scale;
  }
}

__global__ void layer_norm(float const* in, float* out, size_t width, bool is_centered) {
  normalize(in + blockIdx.x * width, out + blockIdx.x * width, width, 1, is_centered);
}

struct LayerNormState : Variant {
  char const* name() const { return "VarianceCancels"; }
};

// Takes the variance as the mean of the squares less the square of the mean, in fp32. The two
// cancel in a row whose mean is large beside its spread, and the result can be negative.
class LayerNorm final : public FloatPlugin<LayerNorm, LayerNormState> {
 public:
  using FloatPlugin::FloatPlugin;

  cudaError_t run(Dims const& dims, float const* in, float* out, cudaStream_t stream) const {
    if (dims.nbDims < 1) return cudaErrorInvalidValue;
    size_t const width = dims.d[dims.nbDims - 1], rows = volume(dims) / width;
    if (rows > kMaxBlocks) return cudaErrorInvalidValue;
    layer_norm<<<rows, kThreads, 0, stream>>>(in, out, width, state_.is_fixed);
    return cudaGetLastError();
  }
};

constexpr size_t kBlockChannels = 32;

__global__ void channel_norm(float const* in, float* out, size_t length, size_t channels) {
  size_t const per_sample = parts(channels, kBlockChannels);
  size_t const start = blockIdx.x / per_sample * length * channels;
  size_t const first = blockIdx.x % per_sample * kBlockChannels;
  for (size_t c = first; c < first + kBlockChannels && c < channels; ++c) {
    normalize(in + start + c, out + start + c, length, channels, true);
  }
}

struct ChannelNormState : Variant {
  char const* name() const { return "AssertsWholeBlocks"; }
};

// Accepts any shape when it is configured. At inference, an assertion ends the process unless the
// channels fill a whole number of blocks.
class ChannelNorm final : public FloatPlugin<ChannelNorm, ChannelNormState> {
 public:
  using FloatPlugin::FloatPlugin;

  cudaError_t run(Dims const& dims, float const* in, float* out, cudaStream_t stream) const {
    if (dims.nbDims != 3) return cudaErrorInvalidValue;
    size_t const length = dims.d[1], channels = dims.d[2];
    if (!state_.is_fixed && channels % kBlockChannels != 0) {
      std::fputs("The channels do not fill whole blocks.\n", stderr);
      std::abort();
    }
    size_t const blocks = dims.d[0] * parts(channels, kBlockChannels);
    if (blocks > kMaxBlocks) return cudaErrorInvalidValue;
    channel_norm<<<blocks, kThreads, 0, stream>>>(in, out, length, channels);
    return cudaGetLastError();
  }
};

constexpr int32_t kSlopes = 64;

struct SlopeByChannel {
  float const *in, *slopes;
  float* out;
  size_t count, length;

  __device__ void operator()(size_t i) const {
    if (i < count) out[i] = in[i] > 0 ? in[i] : in[i] * slopes[i / length % kSlopes];
  }
};

struct PReluState : Variant {
  float slopes[kSlopes] = {};

  char const* name() const { return "NeverFreesWeights"; }

  bool read(PluginFieldCollection const& given) {
    if (given.nbFields != 1) return false;
    PluginField const& field = given.fields[0];
    if (!field.data || field.type != PluginFieldType::kFLOAT32 || field.length != kSlopes) {
      return false;
    }
    std::memcpy(slopes, field.data, sizeof slopes);
    return true;
  }
};

// initialize() puts the weights on the GPU, and nothing frees them, so each engine leaks a copy.
class PRelu final : public FloatPlugin<PRelu, PReluState> {
 public:
  using FloatPlugin::FloatPlugin;

  int initialize() noexcept override {
    if (slopes_) return 0;
    float* memory;
    if (cudaError_t const status = cudaMalloc(&memory, sizeof state_.slopes)) return status;
    std::shared_ptr<float> held(memory, [frees = state_.is_fixed](float* unused) {
      if (frees) cudaFree(unused);
    });
    cudaError_t status =
        cudaMemcpy(memory, state_.slopes, sizeof state_.slopes, cudaMemcpyHostToDevice);
    // A copy from pageable memory can return before its data has arrived.
    if (status == cudaSuccess) status = cudaStreamSynchronize(nullptr);
    if (status == cudaSuccess) slopes_ = held;
    return status;
  }

  void terminate() noexcept override { slopes_.reset(); }

  cudaError_t run(Dims const& dims, float const* in, float* out, cudaStream_t stream) const {
    if (!slopes_ || dims.nbDims != 3 || dims.d[1] != kSlopes) return cudaErrorInvalidValue;
    size_t const count = volume(dims), length = dims.d[2];
    return launch(blocks_for(count), stream, SlopeByChannel{in, slopes_.get(), out, count, length});
  }

 private:
  std::shared_ptr<float> slopes_;  // shared with clones, which TensorRT may not initialize
};

}  // namespace reported

namespace {

std::vector<IPluginCreator*> all_creators() {
  using namespace reported;
  std::vector<IPluginCreator*> all;
  PluginField const slopes{"slopes", nullptr, PluginFieldType::kFLOAT32, kSlopes};
  for (bool const is_fixed : {false, true}) {
    all.push_back(new Creator<LayerNorm, LayerNormState>(LayerNormState{{is_fixed}}));
    all.push_back(new Creator<ChannelNorm, ChannelNormState>(ChannelNormState{{is_fixed}}));
    all.push_back(new Creator<PRelu, PReluState>(PReluState{{is_fixed}}, {slopes}));
  }
  return all;
}

}  // namespace
