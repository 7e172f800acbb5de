// Reproduces NVIDIA/TensorRT issue 4118: a plugin that should pass fp16 hidden states through
// returns half of them as zeros. It needs only TensorRT (8.5 or later) and CUDA:
//
//   nvcc half_zeros.cpp -o half_zeros -lnvinfer    # add -I and -L for an SDK outside the system
//   ./half_zeros              # first cause: the builder gives the plugin fp32. Exits 1
//   ./half_zeros --short-ids  # second cause: 64 ids for 128 rows. Exits 1
//   ./half_zeros --fix        # with or without --short-ids, every row is right. Exits 0
//
// TensorRT 11 never changes a tensor's type, so there --short-ids is always on.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <NvInfer.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

using namespace nvinfer1;

constexpr int kRows = 128, kWidth = 4096;
constexpr bool kHasWeakTypes = NV_TENSORRT_MAJOR < 11;
bool fix = false, short_ids = !kHasWeakTypes, is_built = false;

#define REQUIRE(condition) \
  if (!(condition)) std::fprintf(stderr, "Failed: %s\n", #condition), std::exit(2)

// Inputs: ids [1, seq] and hidden states [1, rows, width]. Output: the hidden states.
struct PassThrough final : IPluginV2DynamicExt {
  bool supportsFormatCombination(int position, PluginTensorDesc const* all, int, int) noexcept override {
    if (!fix) return true;  // the fault: the builder may pick any type and format
    return all[position].format == TensorFormat::kLINEAR && (position < 2 || all[2].type == all[1].type);
  }

  int enqueue(PluginTensorDesc const* descs, PluginTensorDesc const*, void const* const* in, void* const* out, void*,
              cudaStream_t stream) noexcept override {
    Dims const &ids = descs[0].dims, &hidden = descs[1].dims;
    size_t const element_bytes = descs[1].type == DataType::kFLOAT ? 4 : 2;
    size_t needed = element_bytes;
    for (int axis = 0; axis < hidden.nbDims; ++axis) needed *= hidden.d[axis];
    // The fault: fp16 is assumed, and the rows are counted in the ids.
    size_t const bytes = fix ? needed : ids.d[0] * ids.d[1] * hidden.d[2] * sizeof(__half);
    if (is_built) {
      std::printf("enqueue: given %s, %d ids for %d rows; copies %zu of %zu bytes\n", element_bytes == 4 ? "fp32" : "fp16",
                  int(ids.d[1]), int(hidden.d[1]), bytes, needed);
    }
    return cudaMemcpyAsync(out[0], in[1], bytes, cudaMemcpyDeviceToDevice, stream);
  }

  DimsExprs getOutputDimensions(int, DimsExprs const* in, int, IExprBuilder&) noexcept override { return in[1]; }
  DataType getOutputDataType(int, DataType const* in, int) const noexcept override { return in[1]; }
  int getNbOutputs() const noexcept override { return 1; }
  void configurePlugin(DynamicPluginTensorDesc const*, int, DynamicPluginTensorDesc const*, int) noexcept override {}
  size_t getWorkspaceSize(PluginTensorDesc const*, int, PluginTensorDesc const*, int) const noexcept override { return 0; }
  char const* getPluginType() const noexcept override { return "PassThrough"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  int initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}
  PassThrough* clone() const noexcept override { return new PassThrough; }
  void destroy() noexcept override { delete this; }
};

struct Creator final : IPluginCreator {
  char const* getPluginName() const noexcept override { return "PassThrough"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  PluginFieldCollection const* getFieldNames() noexcept override { return &no_fields; }
  IPluginV2* createPlugin(char const*, PluginFieldCollection const*) noexcept override { return new PassThrough; }
  IPluginV2* deserializePlugin(char const*, void const*, size_t) noexcept override { return new PassThrough; }
  PluginFieldCollection no_fields{};
};
REGISTER_TENSORRT_PLUGIN(Creator);

struct Logger final : ILogger {
  void log(Severity severity, char const* message) noexcept override {
    if (severity <= Severity::kERROR) std::fprintf(stderr, "TensorRT: %s\n", message);
  }
} logger;

// Zeroed, as fresh GPU memory is in practice.
void* fresh(size_t bytes) {
  void* memory = nullptr;
  REQUIRE(!cudaMalloc(&memory, bytes + 1) && !cudaMemset(memory, 0, bytes));
  return memory;
}

int main(int count, char** words) {
  for (int i = 1; i < count; ++i) {
    bool const is_fix = !std::strcmp(words[i], "--fix"), is_short = !std::strcmp(words[i], "--short-ids");
    if (!is_fix && !is_short) return std::fprintf(stderr, "Usage: %s [--short-ids] [--fix]\n", words[0]), 2;
    fix |= is_fix, short_ids |= is_short;
  }
  IBuilder* builder = createInferBuilder(logger);
  REQUIRE(builder);
  IBuilderConfig* config = builder->createBuilderConfig();
  config->setTacticSources(0);
  INetworkDefinition* network = builder->createNetworkV2(1);  // explicit batch; in 11, strong types
  ITensor* inputs[] = {network->addInput("ids", DataType::kINT32, Dims2(1, short_ids ? kRows / 2 : kRows)),
                       network->addInput("hidden", DataType::kHALF, Dims3(1, kRows, kWidth))};
  ITensor* output = network->addPluginV2(inputs, 2, *new PassThrough)->getOutput(0);
  output->setName("out");
  network->markOutput(*output);
#if NV_TENSORRT_MAJOR < 11
  output->setType(DataType::kHALF);
  if (short_ids) config->setFlag(BuilderFlag::kFP16);  // without it, the builder computes in fp32
#endif
  IHostMemory* plan = builder->buildSerializedNetwork(*network, *config);
  REQUIRE(plan);
  ICudaEngine* engine = createInferRuntime(logger)->deserializeCudaEngine(plan->data(), plan->size());
  REQUIRE(engine);
#if NV_TENSORRT_MAJOR < 10
  IExecutionContext* context = engine->createExecutionContextWithoutDeviceMemory();
  context->setDeviceMemory(fresh(engine->getDeviceMemorySize()));
#else
  IExecutionContext* context = engine->createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  context->setDeviceMemory(fresh(engine->getDeviceMemorySizeV2()));
#endif
  is_built = true;

  std::vector<__half> in(kRows * kWidth), out(in.size());
  for (size_t i = 0; i < in.size(); ++i) in[i] = __float2half(1 + i % 997 / 256.0f);
  size_t const bytes = in.size() * sizeof(__half);
  void *hidden = fresh(bytes), *result = fresh(bytes);
  REQUIRE(!cudaMemcpy(hidden, in.data(), bytes, cudaMemcpyHostToDevice));
  REQUIRE(context->setTensorAddress("ids", fresh(kRows * sizeof(int))));
  REQUIRE(context->setTensorAddress("hidden", hidden) && context->setTensorAddress("out", result));
  REQUIRE(context->enqueueV3(nullptr) && !cudaDeviceSynchronize());
  REQUIRE(!cudaMemcpy(out.data(), result, bytes, cudaMemcpyDeviceToHost));

  int right = 0;
  for (int row = 0; row < kRows; ++row) {
    __half const *a = &in[row * kWidth], *b = &out[row * kWidth];
    right += !std::memcmp(a, b, kWidth * sizeof(__half));
    if (row != 0 && row != kRows - 1) continue;
    std::printf("row %3d  in [%.4f, ..., %.4f]  out [%.4f, ..., %.4f]\n", row, __half2float(a[0]),
                __half2float(a[kWidth - 1]), __half2float(b[0]), __half2float(b[kWidth - 1]));
  }
  std::printf("%s: %d of %d rows are right\n", right == kRows ? "PASS" : "FAIL", right, kRows);
  return right == kRows ? 0 : 1;
}
