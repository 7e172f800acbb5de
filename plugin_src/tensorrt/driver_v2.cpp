// Drives IPluginV2DynamicExt, and the three older interfaces whose shapes are fixed.
#include <algorithm>

#include "tensorrt/driver.h"
#include "tensorrt/expressions.h"

namespace plugbench::tensorrt {
namespace {

constexpr char kLayerName[] = "plugbench";

std::unique_ptr<AnyPlugin> drive(nv::IPluginCreator& creator, nv::IPluginV2* plugin);

// The top byte of getTensorRTVersion(). A plugin written in Python sets one more bit there.
nv::PluginVersion version_of(nv::IPluginV2 const& plugin) {
  return static_cast<nv::PluginVersion>(plugin.getTensorRTVersion() >> 24 & 0x3F);
}

// The life cycle, which all four share.
class V2 : public AnyPlugin {
 public:
  V2(nv::IPluginCreator& creator, nv::IPluginV2* plugin) : creator_(creator), plugin_(plugin) {}

  ~V2() override {
    if (is_attached_) extended()->detachFromContext();
    if (is_initialized_) plugin_->terminate();
    plugin_->destroy();
  }

  int32_t output_count() override { return plugin_->getNbOutputs(); }

  std::unique_ptr<AnyPlugin> cloned() override {
    return drive(creator_, require_object(plugin_->clone(), "clone"));
  }

  std::unique_ptr<AnyPlugin> reloaded() override {
    constexpr size_t kGuardBytes = 4096;
    constexpr char kGuard = 0x5A;
    size_t const size = plugin_->getSerializationSize();
    std::vector<char> bytes(size + kGuardBytes, kGuard);
    plugin_->serialize(bytes.data());
    if (std::any_of(bytes.begin() + size, bytes.end(), [](char byte) { return byte != kGuard; })) {
      throw PluginFailure("serialize wrote more than getSerializationSize() bytes");
    }
    nv::IPluginV2* const again = creator_.deserializePlugin(kLayerName, bytes.data(), size);
    return drive(creator_, require_object(again, "deserializePlugin"));
  }

  // An engine's plugin is initialized, and a context gets a clone of it in that state.
  std::unique_ptr<AnyPlugin> attached(Descs const& descs) override {
    initialize();
    std::unique_ptr<AnyPlugin> copy = cloned();
    static_cast<V2&>(*copy).attach(descs);
    return copy;
  }

  void start(Descs const& descs) override {
    initialize();
    attach(descs);
  }

  // Only a dynamic plugin is configured again at run time.
  void reshape(Descs const& descs) override {
    if (version_of(*plugin_) == nv::PluginVersion::kV2_DYNAMICEXT) configure(descs);
  }

  std::vector<nv::DataType> output_types(Descs const& descs) override {
    std::vector<nv::DataType> inputs, outputs;
    for (int32_t i = 0; i < descs.input_count; ++i) inputs.push_back(descs.all[i].type);
    for (int32_t i = 0; i < descs.output_count(); ++i) {
      nv::IPluginV2Ext* const plugin = extended();
      outputs.push_back(plugin ? plugin->getOutputDataType(i, inputs.data(), descs.input_count)
                               : inputs[0]);
    }
    return outputs;
  }

 protected:
  nv::IPluginV2Ext* extended() const {
    bool const is_plain = version_of(*plugin_) == nv::PluginVersion::kV2;
    return is_plain ? nullptr : static_cast<nv::IPluginV2Ext*>(plugin_);
  }

  nv::IPluginCreator& creator_;
  nv::IPluginV2* const plugin_;

 private:
  void initialize() {
    require_success(plugin_->initialize(), "initialize");
    is_initialized_ = true;
  }

  void attach(Descs const& descs) {
    if (nv::IPluginV2Ext* const plugin = extended()) {
      plugin->attachToContext(nullptr, nullptr, nullptr);
      is_attached_ = true;
    }
    reshape(descs);
  }

  bool is_initialized_ = false;
  bool is_attached_ = false;
};

class Dynamic final : public V2 {
  using V2::V2;

  nv::IPluginV2DynamicExt& plugin() { return *static_cast<nv::IPluginV2DynamicExt*>(plugin_); }

  char const* interface_name() const override { return "IPluginV2DynamicExt"; }

  std::vector<nv::Dims> output_dims(Descs const& descs) override {
    Expressions builder;
    std::vector<nv::DimsExprs> inputs;
    for (int32_t i = 0; i < descs.input_count; ++i) inputs.push_back(builder.of(descs.all[i].dims));
    std::vector<nv::Dims> outputs;
    for (int32_t i = 0; i < descs.output_count(); ++i) {
      outputs.push_back(Expressions::value_of(
          plugin().getOutputDimensions(i, inputs.data(), descs.input_count, builder)));
    }
    return outputs;
  }

  bool supports(int32_t position, Descs const& descs) override {
    return plugin().supportsFormatCombination(position, descs.inputs(), descs.input_count,
                                              descs.output_count());
  }

  void configure(Descs const& descs) override {
    auto const ranges = descs.ranges();
    plugin().configurePlugin(ranges.data(), descs.input_count, ranges.data() + descs.input_count,
                             descs.output_count());
  }

  size_t workspace_bytes(Descs const& descs) override {
    Descs const most = descs.largest();
    return plugin().getWorkspaceSize(most.inputs(), most.input_count, most.outputs(),
                                     most.output_count());
  }

  int32_t enqueue(Descs const& descs, void* const* addresses, void* workspace,
                  cudaStream_t stream) override {
    return plugin().enqueue(descs.inputs(), descs.outputs(), addresses,
                            addresses + descs.input_count, workspace, stream);
  }
};

// These see a tensor without its first dimension, which they get as the batch size.
class Fixed final : public V2 {
  using V2::V2;

  static int32_t batch_size(Descs const& descs) {
    nv::Dims const& first = descs.all[0].dims;
    return first.nbDims > 0 ? static_cast<int32_t>(first.d[0]) : 1;
  }

  static Descs unbatched(Descs descs) {
    for (auto& desc : descs.all) {
      if (desc.dims.nbDims == 0) continue;
      std::copy(desc.dims.d + 1, desc.dims.d + desc.dims.nbDims, desc.dims.d);
      desc.dims.d[--desc.dims.nbDims] = 0;
    }
    return descs;
  }

  static std::vector<nv::Dims> dims_of(Descs const& descs) {
    std::vector<nv::Dims> dims;
    for (auto const& desc : unbatched(descs).all) dims.push_back(desc.dims);
    return dims;
  }

  nv::IPluginV2IOExt* with_formats() const {
    bool const has_them = version_of(*plugin_) == nv::PluginVersion::kV2_IOEXT;
    return has_them ? static_cast<nv::IPluginV2IOExt*>(plugin_) : nullptr;
  }

  char const* interface_name() const override {
    return with_formats() ? "IPluginV2IOExt" : extended() ? "IPluginV2Ext" : "IPluginV2";
  }

  std::vector<nv::Dims> output_dims(Descs const& descs) override {
    std::vector<nv::Dims> outputs;
    for (int32_t i = 0; i < descs.output_count(); ++i) {
      nv::Dims dims = plugin_->getOutputDimensions(i, dims_of(descs).data(), descs.input_count);
      if (dims.nbDims < 0 || dims.nbDims >= nv::Dims::MAX_DIMS) {
        dims.nbDims = -1;
      } else {
        std::copy_backward(dims.d, dims.d + dims.nbDims, dims.d + dims.nbDims + 1);
        dims.d[0] = batch_size(descs);
        ++dims.nbDims;
      }
      outputs.push_back(dims);
    }
    return outputs;
  }

  bool supports(int32_t position, Descs const& descs) override {
    if (auto* const plugin = with_formats()) {
      return plugin->supportsFormatCombination(position, unbatched(descs).inputs(),
                                               descs.input_count, descs.output_count());
    }
    return plugin_->supportsFormat(descs.all[position].type, descs.all[position].format);
  }

  void configure(Descs const& descs) override {
    int32_t const inputs = descs.input_count, outputs = descs.output_count();
    std::vector<nv::Dims> const dims = dims_of(descs);
    nv::PluginTensorDesc const& first = descs.all[0];
    if (auto* const plugin = with_formats()) {
      Descs const each = unbatched(descs);
      plugin->configurePlugin(each.inputs(), inputs, each.outputs(), outputs);
    } else if (auto* const plugin = extended()) {
      std::vector<nv::DataType> types;
      for (auto const& desc : descs.all) types.push_back(desc.type);
      auto const is_broadcast = std::make_unique<bool[]>(descs.all.size());
      plugin->configurePlugin(dims.data(), inputs, dims.data() + inputs, outputs, types.data(),
                              types.data() + inputs, is_broadcast.get(),
                              is_broadcast.get() + inputs, first.format, batch_size(descs));
    } else {
      plugin_->configureWithFormat(dims.data(), inputs, dims.data() + inputs, outputs, first.type,
                                   first.format, batch_size(descs));
    }
  }

  size_t workspace_bytes(Descs const& descs) override {
    return plugin_->getWorkspaceSize(batch_size(descs));
  }

  int32_t enqueue(Descs const& descs, void* const* addresses, void* workspace,
                  cudaStream_t stream) override {
    return plugin_->enqueue(batch_size(descs), addresses, addresses + descs.input_count, workspace,
                            stream);
  }
};

std::unique_ptr<AnyPlugin> drive(nv::IPluginCreator& creator, nv::IPluginV2* plugin) {
  plugin->setPluginNamespace(creator.getPluginNamespace());
  if (version_of(*plugin) == nv::PluginVersion::kV2_DYNAMICEXT) {
    return std::make_unique<Dynamic>(creator, plugin);
  }
  return std::make_unique<Fixed>(creator, plugin);
}

}  // namespace

std::unique_ptr<AnyPlugin> create_v2(nv::IPluginCreator& creator,
                                     nv::PluginFieldCollection const& fields) {
  return drive(creator, require_object(creator.createPlugin(kLayerName, &fields), "createPlugin"));
}

}  // namespace plugbench::tensorrt
