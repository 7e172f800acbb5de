// Drives a user's plugin one step at a time, for plugbench.checking.driven.
#include <algorithm>

#include "tensorrt/driver.h"
#include "tensorrt/errors.h"

namespace plugbench::tensorrt {

// Mirrored by plugbench.device.abi. Types and formats have TensorRT's numbers.
struct Port {
  int32_t type, format, rank;
  int64_t dims[Tensor::kMaxRank];
  int64_t least[Tensor::kMaxRank];  // the profile
  int64_t most[Tensor::kMaxRank];
};

struct Ports {
  Port* all;
  int32_t input_count, output_count;
};

// What the object that runs has been through.
enum class Life : int32_t { created, cloned, reloaded };

struct Probe {
  Descs descs;
  std::unique_ptr<Driven> in_engine;
  std::unique_ptr<Driven> in_context;  // destroyed first; null if `in_engine` itself runs

  Driven& running() { return in_context ? *in_context : *in_engine; }
};

namespace {

nv::Dims to_dims(int32_t rank, int64_t const* extents) {
  nv::Dims dims{rank, {}};
  std::copy_n(extents, rank, dims.d);
  return dims;
}

Descs describe(Ports const& ports) {
  Descs descs{{}, ports.input_count};
  for (int32_t i = 0; i < ports.input_count + ports.output_count; ++i) {
    Port const& port = ports.all[i];
    descs.all.push_back({to_dims(port.rank, port.dims), static_cast<nv::DataType>(port.type),
                         static_cast<nv::TensorFormat>(port.format), 1.0f});
    descs.profile.emplace_back(to_dims(port.rank, port.least), to_dims(port.rank, port.most));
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

// This and the others fail with a complaint.
PLUGBENCH_EXPORT Probe* pb_probe_create(AnyCreator* creator, nv::PluginField const* fields,
                                        int32_t field_count) {
  auto probe = std::make_unique<Probe>();
  bool const made = succeeds([&] { probe->in_engine = create(*creator, {field_count, fields}); });
  return made ? probe.release() : nullptr;
}

PLUGBENCH_EXPORT char const* pb_probe_interface(Probe* probe) {
  return probe->in_engine->interface_name();
}

PLUGBENCH_EXPORT int32_t pb_probe_output_count(Probe* probe) {
  int32_t count = -1;
  succeeds([&] { count = probe->in_engine->output_count(); });
  return count;
}

// Fills in the outputs' types and dimensions. A rank of -1 stands for dimensions that are not
// valid.
PLUGBENCH_EXPORT bool pb_probe_declare(Probe* probe, Ports* ports) {
  return succeeds([&] {
    Descs const descs = describe(*ports);
    std::vector<nv::DataType> const types = probe->in_engine->output_types(descs);
    std::vector<nv::Dims> const dims = probe->in_engine->output_dims(descs);
    for (int32_t i = 0; i < ports->output_count; ++i) {
      Port& port = ports->all[ports->input_count + i];
      port.type = static_cast<int32_t>(types[i]);
      port.rank = dims[i].nbDims;
      std::copy_n(dims[i].d, std::max(port.rank, 0), port.dims);
    }
  });
}

PLUGBENCH_EXPORT bool pb_probe_supports(Probe* probe, int32_t position, Ports const* ports) {
  bool answer = false;
  succeeds([&] { answer = probe->in_engine->supports(position, describe(*ports)); });
  return answer;
}

// Does what a builder and a runtime would, up to the first enqueue; or as much as `life` says.
PLUGBENCH_EXPORT bool pb_probe_start(Probe* probe, Ports const* ports, Life life,
                                     size_t* workspace_bytes) {
  return succeeds([&] {
    Descs const& descs = probe->descs = describe(*ports);
    std::unique_ptr<Driven>& plugin = probe->in_engine;
    if (life != Life::created) plugin = plugin->cloned();
    plugin->output_dims(descs);
    plugin->configure(descs.while_building());
    *workspace_bytes = plugin->workspace_bytes(descs.while_building());
    if (life == Life::reloaded) plugin = plugin->reloaded();
    if (life == Life::created) {
      plugin->start(descs);
    } else {
      probe->in_context = plugin->attached(descs);
    }
  });
}

// To other shapes within the same profile.
PLUGBENCH_EXPORT bool pb_probe_reshape(Probe* probe, Ports const* ports) {
  return succeeds([&] { probe->running().reshape(probe->descs = describe(*ports)); });
}

// The inputs' addresses, then the outputs'.
PLUGBENCH_EXPORT int32_t pb_probe_enqueue(Probe* probe, void* const* addresses, void* workspace,
                                          cudaStream_t stream) {
  return probe->running().enqueue(probe->descs, addresses, workspace, stream);
}

PLUGBENCH_EXPORT void pb_probe_close(Probe* probe) { delete probe; }
