// The driver's C functions, for plugbench.hosts.plugin.
#include "tensorrt/driver.h"

#include <string>

#include "core/variant.h"
#include "tensorrt/convert.h"
#include "tensorrt/errors.h"

namespace plugbench::tensorrt {

std::unique_ptr<Driven> create(AnyCreator& creator, nv::PluginFieldCollection const& fields) {
  if (nv::IPluginCreator* const v2 = as_v2(creator)) return create_v2(*v2, fields);
#if PLUGBENCH_HAS_PLUGIN_V3
  if (nv::IPluginCreatorV3One* const v3 = as_v3(creator)) return create_v3(*v3, fields);
#endif
  throw PluginFailure("its creator is neither an IPluginCreator nor an IPluginCreatorV3One");
}

namespace {

Descs describe(Call const& call) {
  Descs descs{{}, call.input_count};
  for (int32_t i = 0; i < call.input_count + call.output_count; ++i) {
    auto const desc =
        to_desc(i < call.input_count ? call.inputs[i] : call.outputs[i - call.input_count]);
    if (!desc) throw PluginFailure("this TensorRT lacks the type of tensor " + std::to_string(i));
    descs.all.push_back(*desc);
  }
  return descs;
}

// -1 for dimensions that are not valid.
int64_t volume(nv::Dims const& dims) {
  int64_t count = dims.nbDims < 0 ? -1 : 1;
  for (int axis = 0; axis < dims.nbDims && count >= 0; ++axis) {
    count = dims.d[axis] < 0 ? -1 : count * dims.d[axis];
  }
  return count;
}

// The plugin names its outputs' dimensions, which must fit the buffers that they will get.
void take_output_dims(Driven& plugin, Descs& descs) {
  if (int32_t const count = plugin.output_count(); count != descs.output_count()) {
    throw PluginFailure("it declares " + std::to_string(count) + " outputs, and the case has " +
                        std::to_string(descs.output_count()));
  }
  std::vector<nv::Dims> const declared = plugin.output_dims(descs);
  for (int32_t output = 0; output < descs.output_count(); ++output) {
    nv::Dims& dims = descs.all[descs.input_count + output].dims;
    if (volume(declared[output]) != volume(dims)) {
      throw PluginFailure("it declares " + std::to_string(volume(declared[output])) +
                          " elements for output " + std::to_string(output) + ", and the case has " +
                          std::to_string(volume(dims)));
    }
    dims = declared[output];
  }
}

}  // namespace

// Mirrored by plugbench.device.abi.
struct DriverReport {
  char const* interface_name;
  size_t workspace_bytes;
  int32_t refused_position;  // -1 if every type and format is accepted
};

struct Driver {
  Descs descs;
  std::vector<void*> addresses;
  std::unique_ptr<Driven> in_engine;
  std::unique_ptr<Driven> in_context;  // destroyed first
};

}  // namespace plugbench::tensorrt

using namespace plugbench::tensorrt;

// Null after a refusal or a complaint. The object that runs has been cloned, serialized and created
// again, and those before it are gone, so state that any of these steps drops is missed.
PLUGBENCH_EXPORT Driver* pb_driver_open(AnyCreator* creator, nv::PluginField const* fields,
                                        int32_t field_count, plugbench::Call const* call,
                                        DriverReport* report) {
  *report = {"", 0, -1};
  try {
    auto driver = std::make_unique<Driver>();
    Descs& descs = driver->descs = describe(*call);
    std::unique_ptr<Driven> plugin = create(*creator, {field_count, fields});
    report->interface_name = plugin->interface_name();
    plugin = plugin->cloned();
    take_output_dims(*plugin, descs);
    for (int32_t position = 0; position < static_cast<int32_t>(descs.all.size()); ++position) {
      if (plugin->supports(position, descs)) continue;
      report->refused_position = position;
      return nullptr;
    }
    plugin->configure(descs);
    report->workspace_bytes = plugin->workspace_bytes(descs);
    driver->in_engine = plugin->reloaded();
    plugin.reset();
    driver->in_context = driver->in_engine->attached(descs);
    return driver.release();
  } catch (std::exception const& failure) {
    complain(failure.what());
    return nullptr;
  }
}

// Takes the addresses, the workspace and the stream from the call.
PLUGBENCH_EXPORT int32_t pb_driver_enqueue(Driver* driver, plugbench::Call const* call) {
  std::vector<void*>& addresses = driver->addresses;
  addresses.clear();
  for (int32_t i = 0; i < call->input_count; ++i) addresses.push_back(call->inputs[i].data);
  for (int32_t i = 0; i < call->output_count; ++i) addresses.push_back(call->outputs[i].data);
  return driver->in_context->enqueue(driver->descs, addresses.data(), call->workspace,
                                     call->stream);
}

PLUGBENCH_EXPORT void pb_driver_close(Driver* driver) { delete driver; }
