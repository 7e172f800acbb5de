// TensorRT plugins with one fault each. Version "1" of each is faulty, and version "2" its twin.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <NvInferRuntime.h>

#include <cstring>
#include <vector>

#include "threads.cuh"

using namespace nvinfer1;

namespace {

enum Fault : int32_t {
  output_type,
  padded_layout,
  rank_assumed,
  configured_size,
  small_workspace,
  lost_in_clone,
  lost_in_serialization,
  default_stream,
  empty_tensor,
  fault_count
};

char const* const kNames[] = {"OutputType",          "PaddedLayout",   "RankAssumed",
                              "ConfiguredSize",      "SmallWorkspace", "LostInClone",
                              "LostInSerialization", "DefaultStream",  "EmptyTensor"};

size_t volume(Dims const& dims) {
  size_t count = 1;
  for (int axis = 0; axis < dims.nbDims; ++axis) count *= dims.d[axis];
  return count;
}

// How many channels a format keeps together.
size_t lanes(TensorFormat format) {
  switch (format) {
    case TensorFormat::kCHW2:
      return 2;
    case TensorFormat::kCHW4:
      return 4;
    case TensorFormat::kHWC8:
      return 8;
    case TensorFormat::kCHW16:
    case TensorFormat::kHWC16:
      return 16;
    case TensorFormat::kCHW32:
      return 32;
    case TensorFormat::kLINEAR:
    case TensorFormat::kHWC:
      return 1;
    default:
      return 0;
  }
}

size_t stored_elements(PluginTensorDesc desc) {
  if (size_t const width = lanes(desc.format); width > 1) {
    auto& channels = desc.dims.d[desc.dims.nbDims - 3];
    channels = (channels + width - 1) / width * width;
  }
  return volume(desc.dims);
}

struct State {
  Fault subject;
  bool is_fixed;
  float factor = 1;
  size_t configured_elements = 0;

  bool has(Fault fault) const { return subject == fault && !is_fixed; }
};

// Passes its input through; three of them multiply it by the field `factor`.
class Plugin final : public IPluginV2DynamicExt {
 public:
  explicit Plugin(State const& state) : state_(state) {}

  bool supportsFormatCombination(int at, PluginTensorDesc const* all, int, int) noexcept override {
    PluginTensorDesc const& own = all[at];
    bool const is_copy = state_.subject == output_type || state_.subject == padded_layout;
    if (own.type != DataType::kFLOAT && !(is_copy && own.type == DataType::kHALF)) return false;
    if (own.type != all[0].type && !state_.has(output_type)) return false;
    if (state_.subject != padded_layout) return own.format == TensorFormat::kLINEAR;
    return lanes(own.format) > 0 && own.format == all[0].format;
  }

  void configurePlugin(DynamicPluginTensorDesc const* in, int, DynamicPluginTensorDesc const*,
                       int) noexcept override {
    state_.configured_elements = volume(in[0].max);
  }

  size_t getWorkspaceSize(PluginTensorDesc const* in, int, PluginTensorDesc const*,
                          int) const noexcept override {
    if (state_.subject != small_workspace) return 0;
    return volume(in[0].dims) * (state_.has(small_workspace) ? 2 : sizeof(float));
  }

  int enqueue(PluginTensorDesc const* descs, PluginTensorDesc const*, void const* const* inputs,
              void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
    Dims const& dims = descs[0].dims;
    size_t count = stored_elements(descs[0]);
    if (count == 0 && !state_.has(empty_tensor)) return 0;
    if (state_.has(padded_layout)) count = volume(dims);
    if (state_.has(rank_assumed)) count = size_t{1} * dims.d[0] * dims.d[1] * dims.d[2];
    if (state_.has(configured_size)) count = state_.configured_elements;
    if (state_.has(default_stream)) stream = nullptr;

    size_t const bytes = count * (descs[0].type == DataType::kHALF ? 2 : 4);
    switch (state_.subject) {
      case small_workspace:
        if (cudaError_t const status = copy(workspace, inputs[0], bytes, stream)) return status;
        return copy(outputs[0], workspace, bytes, stream);
      case lost_in_clone:
      case lost_in_serialization:
      case empty_tensor:
        return launch(blocks_for(count), stream,
                      Scale{static_cast<float const*>(inputs[0]), static_cast<float*>(outputs[0]),
                            count, state_.factor});
      default:
        return copy(outputs[0], inputs[0], bytes, stream);
    }
  }

  IPluginV2DynamicExt* clone() const noexcept override {
    auto* const made = new Plugin(state_);
    if (state_.has(lost_in_clone)) made->state_.factor = 1;
    return made;
  }

  void serialize(void* buffer) const noexcept override {
    State stored = state_;
    if (state_.has(lost_in_serialization)) stored.factor = 1;
    std::memcpy(buffer, &stored, sizeof stored);
  }

  size_t getSerializationSize() const noexcept override { return sizeof(State); }
  DimsExprs getOutputDimensions(int, DimsExprs const* in, int, IExprBuilder&) noexcept override {
    return in[0];
  }
  DataType getOutputDataType(int, DataType const* in, int) const noexcept override { return in[0]; }
  int getNbOutputs() const noexcept override { return 1; }
  char const* getPluginType() const noexcept override { return kNames[state_.subject]; }
  char const* getPluginVersion() const noexcept override { return state_.is_fixed ? "2" : "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  int initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  void destroy() noexcept override { delete this; }

 private:
  State state_;
};

class Creator final : public IPluginCreator {
 public:
  explicit Creator(State const& state) : state_(state) {}

  IPluginV2* createPlugin(char const*, PluginFieldCollection const* given) noexcept override {
    State state = state_;
    if (given->nbFields > 0) state.factor = *static_cast<float const*>(given->fields[0].data);
    return new Plugin(state);
  }

  IPluginV2* deserializePlugin(char const*, void const* data, size_t) noexcept override {
    State state = state_;
    std::memcpy(&state, data, sizeof state);
    return new Plugin(state);
  }

  PluginFieldCollection const* getFieldNames() noexcept override { return &fields_; }
  char const* getPluginName() const noexcept override { return kNames[state_.subject]; }
  char const* getPluginVersion() const noexcept override { return state_.is_fixed ? "2" : "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}

 private:
  State state_;
  PluginField field_{"factor", nullptr, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection fields_{1, &field_};
};

std::vector<IPluginCreator*> all_creators() {
  std::vector<IPluginCreator*> all;
  for (int32_t i = 0; i < 2 * fault_count; ++i) {
    all.push_back(new Creator({static_cast<Fault>(i / 2), i % 2 == 1}));
  }
  return all;
}

}  // namespace

#ifdef REGISTERS  // for TensorRT 8.5, which cannot take creators from a library's exports

static bool const is_registered = [] {
  for (IPluginCreator* creator : all_creators()) getPluginRegistry()->registerCreator(*creator, "");
  return true;
}();

#else

extern "C" void setLoggerFinder(void*) {}

extern "C" IPluginCreator* const* getPluginCreators(int32_t& count) {
  static std::vector<IPluginCreator*> const creators = all_creators();
  count = static_cast<int32_t>(creators.size());
  return creators.data();
}

#endif
