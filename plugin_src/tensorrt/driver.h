// Calls any plugin's own methods with no builder, in the order that a builder and a runtime do.
#pragma once

#include <memory>
#include <stdexcept>
#include <vector>

#include "core/runtime.h"
#include "tensorrt/versions.h"

namespace plugbench::tensorrt {

// The tensors of a launch: the inputs, then the outputs.
struct Descs {
  std::vector<nv::PluginTensorDesc> all;
  int32_t input_count;
  // Each tensor's min and max dimensions.
  std::vector<std::pair<nv::Dims, nv::Dims>> profile = {};

  int32_t output_count() const { return static_cast<int32_t>(all.size()) - input_count; }
  nv::PluginTensorDesc const* inputs() const { return all.data(); }
  nv::PluginTensorDesc const* outputs() const { return all.data() + input_count; }

  std::vector<nv::DynamicPluginTensorDesc> ranges() const {
    std::vector<nv::DynamicPluginTensorDesc> ranges;
    for (size_t i = 0; i < all.size(); ++i) {
      ranges.push_back(with_range(all[i], profile[i].first, profile[i].second));
    }
    return ranges;
  }

  // A builder gives -1 for a dimension that the profile leaves open.
  Descs while_building() const {
    Descs open = *this;
    for (size_t i = 0; i < profile.size(); ++i) {
      for (int axis = 0; axis < all[i].dims.nbDims; ++axis) {
        if (profile[i].first.d[axis] != profile[i].second.d[axis]) open.all[i].dims.d[axis] = -1;
      }
    }
    return open;
  }

  Descs largest() const {
    Descs most = *this;
    for (size_t i = 0; i < profile.size(); ++i) most.all[i].dims = profile[i].second;
    return most;
  }
};

// A plugin's method that failed, or gave what it must not.
struct PluginFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require_success(int32_t status, char const* method) {
  if (status != 0) throw PluginFailure(method + (" returned " + std::to_string(status)));
}

template <typename T>
T* require_object(T* object, char const* method) {
  if (!object) throw PluginFailure(method + std::string(" returned null"));
  return object;
}

// One plugin object, behind what all of TensorRT's plugin interfaces have in common.
class AnyPlugin {
 public:
  virtual ~AnyPlugin() = default;

  virtual char const* interface_name() const = 0;
  virtual int32_t output_count() = 0;
  virtual std::vector<nv::Dims> output_dims(Descs const& descs) = 0;
  virtual std::vector<nv::DataType> output_types(Descs const& descs) = 0;
  virtual bool supports(int32_t position, Descs const& descs) = 0;
  virtual void configure(Descs const& descs) = 0;
  virtual size_t workspace_bytes(Descs const& descs) = 0;
  virtual std::unique_ptr<AnyPlugin> cloned() = 0;

  // Serialized, and created again by its creator.
  virtual std::unique_ptr<AnyPlugin> reloaded() = 0;

  // The copy that an execution context would get, ready to enqueue. It must not outlive this.
  virtual std::unique_ptr<AnyPlugin> attached(Descs const& descs) = 0;

  // Makes this very object ready to enqueue, in place of a copy.
  virtual void start(Descs const& descs) = 0;

  // Tells one that is ready of new shapes.
  virtual void reshape(Descs const& descs) = 0;

  virtual int32_t enqueue(Descs const& descs, void* const* addresses, void* workspace,
                          cudaStream_t stream) = 0;
};

std::unique_ptr<AnyPlugin> create_v2(nv::IPluginCreator& creator,
                                     nv::PluginFieldCollection const& fields);

#if PLUGBENCH_HAS_PLUGIN_V3
std::unique_ptr<AnyPlugin> create_v3(nv::IPluginCreatorV3One& creator,
                                     nv::PluginFieldCollection const& fields);
#endif

}  // namespace plugbench::tensorrt
