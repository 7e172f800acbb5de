// Any variant as an IPluginV2DynamicExt. plugbench.trt.python_plugin is its IPluginV3 twin.
#pragma once

#include <string>
#include <vector>

#include "core/variant.h"
#include "tensorrt/versions.h"

namespace plugbench::tensorrt {

constexpr char kPluginName[] = "PlugbenchVariant";
constexpr char kPluginVersion[] = "1";

// The one type and format that a builder may choose for a tensor.
struct Pin {
  DType dtype;
  Format format;
};

class Adapter final : public nv::IPluginV2DynamicExt {
 public:
  // Null, after a complaint, if there is no such variant. `pins` is empty, or has one a tensor.
  static Adapter* create(std::string const& variant_name, std::vector<Pin> pins = {}) noexcept;

  // Null, after a complaint, unless these are just the bytes that serialize() wrote.
  static Adapter* deserialize(void const* data, size_t size) noexcept;

  char const* getPluginType() const noexcept override { return kPluginName; }
  char const* getPluginVersion() const noexcept override { return kPluginVersion; }
  char const* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(char const* name) noexcept override { namespace_ = name ? name : ""; }

  int32_t getNbOutputs() const noexcept override { return variant_->output_count(); }
  nv::DataType getOutputDataType(int32_t output, nv::DataType const* input_types,
                                 int32_t input_count) const noexcept override;
  nv::DimsExprs getOutputDimensions(int32_t output, nv::DimsExprs const* inputs,
                                    int32_t input_count,
                                    nv::IExprBuilder& builder) noexcept override;
  bool supportsFormatCombination(int32_t position, nv::PluginTensorDesc const* descs,
                                 int32_t input_count, int32_t output_count) noexcept override;

  // A variant keeps nothing from configuration: it sizes its work from each launch's descriptors.
  void configurePlugin(nv::DynamicPluginTensorDesc const*, int32_t input_count,
                       nv::DynamicPluginTensorDesc const*, int32_t) noexcept override {
    input_count_ = input_count;
  }

  size_t getWorkspaceSize(nv::PluginTensorDesc const* inputs, int32_t input_count,
                          nv::PluginTensorDesc const* outputs,
                          int32_t output_count) const noexcept override;
  int32_t enqueue(nv::PluginTensorDesc const* input_descs, nv::PluginTensorDesc const* output_descs,
                  void const* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override;

  size_t getSerializationSize() const noexcept override;
  void serialize(void* buffer) const noexcept override;
  Adapter* clone() const noexcept override;
  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  void destroy() noexcept override { delete this; }

 private:
  Adapter() = default;

  std::unique_ptr<Variant> variant_;
  std::string variant_name_;
  std::string namespace_;
  std::vector<Pin> pins_;    // only a builder needs them, so they are not serialized
  int32_t input_count_ = 0;  // enqueue is not told
};

}  // namespace plugbench::tensorrt
