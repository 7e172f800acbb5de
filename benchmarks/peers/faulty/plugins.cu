// TensorRT plugins with one fault each. Version "1" of each is faulty, and version "2" its twin.
#include "plugin_base.cuh"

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
  char const* name() const { return kNames[subject]; }

  bool read(PluginFieldCollection const& given) {
    if (given.nbFields > 0) factor = *static_cast<float const*>(given.fields[0].data);
    return true;
  }
};

// Passes its input through; three of them multiply it by the field `factor`.
class Plugin final : public PluginBase<State> {
 public:
  using PluginBase::PluginBase;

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
};

std::vector<IPluginCreator*> all_creators() {
  std::vector<IPluginCreator*> all;
  PluginField const factor{"factor", nullptr, PluginFieldType::kFLOAT32, 1};
  for (int32_t i = 0; i < 2 * fault_count; ++i) {
    all.push_back(new Creator<Plugin, State>({static_cast<Fault>(i / 2), i % 2 == 1}, {factor}));
  }
  return all;
}

}  // namespace
