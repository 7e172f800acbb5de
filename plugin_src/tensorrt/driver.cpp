// The driver's C functions, through which plugbench.trt.driver takes a plugin one step at a time.
// A function that fails leaves its reason with `complain`.
#include "tensorrt/driver.h"

#include <algorithm>

#include "tensorrt/driver_abi.h"
#include "tensorrt/errors.h"

namespace plugbench::tensorrt {

struct Driver {
  Descs descs;
  std::unique_ptr<AnyPlugin> in_engine;
  std::unique_ptr<AnyPlugin> in_context;  // destroyed first; null if `in_engine` itself runs

  AnyPlugin& running() { return in_context ? *in_context : *in_engine; }
};

namespace {

std::unique_ptr<AnyPlugin> create(AnyCreator& creator, nv::PluginFieldCollection const& fields) {
  if (nv::IPluginCreator* const v2 = as_v2(creator)) return create_v2(*v2, fields);
#if PLUGBENCH_HAS_PLUGIN_V3
  if (nv::IPluginCreatorV3One* const v3 = as_v3(creator)) return create_v3(*v3, fields);
#endif
  throw PluginFailure("its creator is neither an IPluginCreator nor an IPluginCreatorV3One");
}

nv::Dims to_dims(int32_t rank, int64_t const* extents) {
  nv::Dims dims{rank, {}};
  std::copy_n(extents, rank, dims.d);
  return dims;
}

Descs describe(TensorDescs const& tensors) {
  Descs descs{{}, tensors.input_count};
  for (int32_t i = 0; i < tensors.input_count + tensors.output_count; ++i) {
    TensorDesc const& one = tensors.all[i];
    descs.all.push_back({to_dims(one.rank, one.dims), static_cast<nv::DataType>(one.type),
                         static_cast<nv::TensorFormat>(one.format), 1.0f});
    descs.profile.emplace_back(to_dims(one.rank, one.min), to_dims(one.rank, one.max));
  }
  return descs;
}

template <typename Work>
bool succeeds(Work const& work) {
  try {
    work();
    return true;
  } catch (std::exception const& failure) {
    complain(failure.what());
    return false;
  }
}

}  // namespace
}  // namespace plugbench::tensorrt

using namespace plugbench::tensorrt;

PLUGBENCH_EXPORT Driver* pb_driver_create(AnyCreator* creator, nv::PluginField const* fields,
                                          int32_t field_count) {
  auto driver = std::make_unique<Driver>();
  bool const made = succeeds([&] { driver->in_engine = create(*creator, {field_count, fields}); });
  return made ? driver.release() : nullptr;
}

PLUGBENCH_EXPORT char const* pb_driver_interface(Driver* driver) {
  return driver->in_engine->interface_name();
}

PLUGBENCH_EXPORT int32_t pb_driver_output_count(Driver* driver) {
  int32_t count = -1;
  succeeds([&] { count = driver->in_engine->output_count(); });
  return count;
}

// Fills in the outputs' types.
PLUGBENCH_EXPORT bool pb_driver_output_types(Driver* driver, TensorDescs* tensors) {
  return succeeds([&] {
    std::vector<nv::DataType> const types = driver->in_engine->output_types(describe(*tensors));
    for (int32_t i = 0; i < tensors->output_count; ++i) {
      tensors->all[tensors->input_count + i].type = static_cast<int32_t>(types[i]);
    }
  });
}

// Fills in the outputs' dimensions. Those that are not valid get a rank of -1.
PLUGBENCH_EXPORT bool pb_driver_output_dims(Driver* driver, TensorDescs* tensors) {
  return succeeds([&] {
    std::vector<nv::Dims> const dims = driver->in_engine->output_dims(describe(*tensors));
    for (int32_t i = 0; i < tensors->output_count; ++i) {
      TensorDesc& output = tensors->all[tensors->input_count + i];
      output.rank = dims[i].nbDims;
      std::copy_n(dims[i].d, std::max(output.rank, 0), output.dims);
    }
  });
}

PLUGBENCH_EXPORT bool pb_driver_supports(Driver* driver, int32_t position,
                                         TensorDescs const* tensors) {
  bool answer = false;
  succeeds([&] { answer = driver->in_engine->supports(position, describe(*tensors)); });
  return answer;
}

// Does what a builder and a runtime would, up to the first enqueue; or as much as `lifecycle` says.
// Each object is destroyed once it has been copied, so state that a step drops is missed.
PLUGBENCH_EXPORT bool pb_driver_start(Driver* driver, TensorDescs const* tensors,
                                      Lifecycle lifecycle, size_t* workspace_bytes) {
  return succeeds([&] {
    Descs const& descs = driver->descs = describe(*tensors);
    std::unique_ptr<AnyPlugin>& plugin = driver->in_engine;
    if (lifecycle != Lifecycle::created) plugin = plugin->cloned();
    plugin->output_dims(descs);
    plugin->configure(descs.while_building());
    *workspace_bytes = plugin->workspace_bytes(descs.while_building());
    if (lifecycle == Lifecycle::reloaded) plugin = plugin->reloaded();
    if (lifecycle == Lifecycle::created) {
      plugin->start(descs);
    } else {
      driver->in_context = plugin->attached(descs);
    }
  });
}

// To other shapes within the same profile.
PLUGBENCH_EXPORT bool pb_driver_reshape(Driver* driver, TensorDescs const* tensors) {
  return succeeds([&] { driver->running().reshape(driver->descs = describe(*tensors)); });
}

// The inputs' addresses, then the outputs'.
PLUGBENCH_EXPORT int32_t pb_driver_enqueue(Driver* driver, void* const* addresses, void* workspace,
                                           cudaStream_t stream) {
  return driver->running().enqueue(driver->descs, addresses, workspace, stream);
}

PLUGBENCH_EXPORT void pb_driver_close(Driver* driver) { delete driver; }
