// A plugin that passes its input through. Version "1" has a bug, and version "2" is its fix.
//
//   nvcc -shared -Xcompiler -fPIC -I $TENSORRT_ROOT/include pass_through.cpp -o libpass_through.so
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <NvInferRuntime.h>

using namespace nvinfer1;

class PassThrough final : public IPluginV2DynamicExt {
 public:
  explicit PassThrough(bool is_fixed) : is_fixed_(is_fixed) {}

  bool supportsFormatCombination(int at, PluginTensorDesc const* all, int, int) noexcept override {
    bool const is_float = all[at].type == DataType::kHALF || all[at].type == DataType::kFLOAT;
    return is_float && all[at].type == all[0].type && all[at].format == TensorFormat::kLINEAR;
  }

  int enqueue(PluginTensorDesc const* descs, PluginTensorDesc const*, void const* const* inputs,
              void* const* outputs, void*, cudaStream_t stream) noexcept override {
    // The bug: the model is fp16, but the builder may give the plugin any type that it accepts.
    size_t bytes = 2;
    // The fix.
    if (is_fixed_ && descs[0].type == DataType::kFLOAT) bytes = 4;

    for (int axis = 0; axis < descs[0].dims.nbDims; ++axis) bytes *= descs[0].dims.d[axis];
    return cudaMemcpyAsync(outputs[0], inputs[0], bytes, cudaMemcpyDeviceToDevice, stream);
  }

  DimsExprs getOutputDimensions(int, DimsExprs const* in, int, IExprBuilder&) noexcept override {
    return in[0];
  }
  DataType getOutputDataType(int, DataType const* in, int) const noexcept override { return in[0]; }
  int getNbOutputs() const noexcept override { return 1; }
  void configurePlugin(DynamicPluginTensorDesc const*, int, DynamicPluginTensorDesc const*,
                       int) noexcept override {}
  size_t getWorkspaceSize(PluginTensorDesc const*, int, PluginTensorDesc const*,
                          int) const noexcept override {
    return 0;
  }
  char const* getPluginType() const noexcept override { return "PassThrough"; }
  char const* getPluginVersion() const noexcept override { return is_fixed_ ? "2" : "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}
  IPluginV2DynamicExt* clone() const noexcept override { return new PassThrough(is_fixed_); }
  int initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  void destroy() noexcept override { delete this; }

 private:
  bool is_fixed_;
};

class Creator final : public IPluginCreator {
 public:
  explicit Creator(bool is_fixed) : is_fixed_(is_fixed) {}

  IPluginV2* createPlugin(char const*, PluginFieldCollection const*) noexcept override {
    return new PassThrough(is_fixed_);
  }
  IPluginV2* deserializePlugin(char const*, void const*, size_t) noexcept override {
    return new PassThrough(is_fixed_);
  }
  PluginFieldCollection const* getFieldNames() noexcept override { return &no_fields_; }
  char const* getPluginName() const noexcept override { return "PassThrough"; }
  char const* getPluginVersion() const noexcept override { return is_fixed_ ? "2" : "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}

 private:
  bool is_fixed_;
  PluginFieldCollection no_fields_{0, nullptr};
};

// What TensorRT's loadLibrary looks for. REGISTER_TENSORRT_PLUGIN would do as well.

extern "C" void setLoggerFinder(void*) {}

#if NV_TENSORRT_MAJOR >= 10
extern "C" IPluginCreatorInterface* const* getCreators(int32_t& count) {
  static IPluginCreatorInterface* const creators[] = {new Creator(false), new Creator(true)};
#else
extern "C" IPluginCreator* const* getPluginCreators(int32_t& count) {
  static IPluginCreator* const creators[] = {new Creator(false), new Creator(true)};
#endif
  count = 2;
  return creators;
}
