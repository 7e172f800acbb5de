// Drives IPluginV3, written in C++ or in Python.
#include "tensorrt/driver.h"
#include "tensorrt/expressions.h"

#if PLUGBENCH_HAS_PLUGIN_V3

namespace plugbench::tensorrt {
namespace {

class NoResources final : public nv::IPluginResourceContext {
  nv::IGpuAllocator* getGpuAllocator() const noexcept override { return nullptr; }
  nv::IErrorRecorder* getErrorRecorder() const noexcept override { return nullptr; }
};

class V3 final : public AnyPlugin {
 public:
  V3(nv::IPluginCreatorV3One& creator, nv::IPluginV3* plugin, int32_t tactic = 0)
      : creator_(creator), plugin_(plugin), tactic_(tactic) {
    // TensorRT asks this of every plugin, and the Python bindings' reference counts rely on that.
    require_object(plugin->getCapabilityInterface(nv::PluginCapabilityType::kCORE),
                   "getCapabilityInterface");
  }

  static std::unique_ptr<V3> create(nv::IPluginCreatorV3One& creator,
                                    nv::PluginFieldCollection const& fields,
                                    nv::TensorRTPhase phase, int32_t tactic = 0) {
    nv::IPluginV3* const plugin = creator.createPlugin("plugbench", &fields, phase);
    return std::make_unique<V3>(creator, require_object(plugin, "createPlugin"), tactic);
  }

 private:
  template <typename Capability>
  Capability& capability(Capability*& known, nv::PluginCapabilityType type) {
    if (!known) {
      auto* const found = plugin_->getCapabilityInterface(type);
      known = static_cast<Capability*>(require_object(found, "getCapabilityInterface"));
    }
    return *known;
  }

  nv::IPluginV3OneBuild& build() { return capability(build_, nv::PluginCapabilityType::kBUILD); }

  nv::IPluginV3OneRuntime& runtime() {
    return capability(runtime_, nv::PluginCapabilityType::kRUNTIME);
  }

  char const* interface_name() const override { return "IPluginV3"; }

  int32_t output_count() override { return build().getNbOutputs(); }

  std::vector<nv::Dims> output_dims(Descs const& descs) override {
    Expressions builder;
    std::vector<nv::DimsExprs> inputs, outputs(descs.output_count());
    for (int32_t i = 0; i < descs.input_count; ++i) inputs.push_back(builder.of(descs.all[i].dims));
    require_success(build().getOutputShapes(inputs.data(), descs.input_count, nullptr, 0,
                                            outputs.data(), descs.output_count(), builder),
                    "getOutputShapes");
    std::vector<nv::Dims> dims;
    for (auto const& output : outputs) dims.push_back(Expressions::value_of(output));
    return dims;
  }

  std::vector<nv::DataType> output_types(Descs const& descs) override {
    std::vector<nv::DataType> inputs, outputs(descs.output_count());
    for (int32_t i = 0; i < descs.input_count; ++i) inputs.push_back(descs.all[i].type);
    require_success(build().getOutputDataTypes(outputs.data(), descs.output_count(), inputs.data(),
                                               descs.input_count),
                    "getOutputDataTypes");
    return outputs;
  }

  bool supports(int32_t position, Descs const& descs) override {
    return build().supportsFormatCombination(position, descs.ranges().data(), descs.input_count,
                                             descs.output_count());
  }

  // With nothing to time them, the first tactic is taken.
  void configure(Descs const& descs) override {
    auto const ranges = descs.ranges();
    require_success(
        build().configurePlugin(ranges.data(), descs.input_count, ranges.data() + descs.input_count,
                                descs.output_count()),
        "configurePlugin");
    if (int32_t const count = build().getNbTactics(); count > 0) {
      std::vector<int32_t> tactics(count);
      require_success(build().getValidTactics(tactics.data(), count), "getValidTactics");
      tactic_ = tactics[0];
    }
  }

  size_t workspace_bytes(Descs const& descs) override {
    auto const ranges = descs.ranges();
    return build().getWorkspaceSize(ranges.data(), descs.input_count,
                                    ranges.data() + descs.input_count, descs.output_count());
  }

  std::unique_ptr<AnyPlugin> cloned() override {
    return std::make_unique<V3>(creator_, require_object(plugin_->clone(), "clone"), tactic_);
  }

  std::unique_ptr<AnyPlugin> reloaded() override {
    auto const* const fields = runtime().getFieldsToSerialize();
    return create(creator_, *require_object(fields, "getFieldsToSerialize"),
                  nv::TensorRTPhase::kRUNTIME, tactic_);
  }

  std::unique_ptr<AnyPlugin> attached(Descs const& descs) override {
    nv::IPluginV3* const plugin = runtime().attachToContext(&resources_);
    auto copy = std::make_unique<V3>(creator_, require_object(plugin, "attachToContext"), tactic_);
    copy->start(descs);
    return copy;
  }

  void start(Descs const& descs) override {
    require_success(runtime().setTactic(tactic_), "setTactic");
    reshape(descs);
  }

  void reshape(Descs const& descs) override {
    require_success(runtime().onShapeChange(descs.inputs(), descs.input_count, descs.outputs(),
                                            descs.output_count()),
                    "onShapeChange");
  }

  int32_t enqueue(Descs const& descs, void* const* addresses, void* workspace,
                  cudaStream_t stream) override {
    return runtime().enqueue(descs.inputs(), descs.outputs(), addresses,
                             addresses + descs.input_count, workspace, stream);
  }

  nv::IPluginCreatorV3One& creator_;
  NoResources resources_;
  std::unique_ptr<nv::IPluginV3> plugin_;
  int32_t tactic_;
  nv::IPluginV3OneBuild* build_ = nullptr;
  nv::IPluginV3OneRuntime* runtime_ = nullptr;
};

}  // namespace

std::unique_ptr<AnyPlugin> create_v3(nv::IPluginCreatorV3One& creator,
                                     nv::PluginFieldCollection const& fields) {
  return V3::create(creator, fields, nv::TensorRTPhase::kBUILD);
}

}  // namespace plugbench::tensorrt

#endif
