// What a registry or a library offers, and the loggers that a library expects to be given.
#include <dlfcn.h>

#include <cstdio>

#include "core/runtime.h"
#include "tensorrt/driver_abi.h"
#include "tensorrt/versions.h"

namespace plugbench::tensorrt {

namespace {

template <typename Creator>
CreatorInfo info_of(Creator& creator, char const* interface_name, bool with_fields) {
  nv::PluginFieldCollection const* const known = with_fields ? creator.getFieldNames() : nullptr;
  bool const has_fields = known && known->fields;
  return {creator.getPluginName(),
          creator.getPluginVersion(),
          creator.getPluginNamespace(),
          interface_name,
          has_fields ? known->fields : nullptr,
          has_fields ? known->nbFields : 0};
}

class Logger final : public nv::ILogger {
  void log(Severity severity, char const* message) noexcept override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
  }
};

// Never destroyed: a library may log while the process ends.
nv::ILogger* logger() {
  static auto* const only = new Logger;
  return only;
}

#if NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 806
class Finder final : public nv::ILoggerFinder {
  nv::ILogger* findLogger() override { return logger(); }
};

void* finder() {
  static nv::ILoggerFinder* const only = new Finder;
  return only;
}
#else
void* finder() { return nullptr; }
#endif

}  // namespace
}  // namespace plugbench::tensorrt

using namespace plugbench::tensorrt;

PLUGBENCH_EXPORT void* pb_tensorrt_logger() { return logger(); }

// Null before TensorRT 8.6.
PLUGBENCH_EXPORT void* pb_tensorrt_logger_finder() { return finder(); }

PLUGBENCH_EXPORT AnyCreator* const* pb_tensorrt_creators(nv::IPluginRegistry* registry,
                                                         int32_t* count) {
  return all_creators(*registry, count);
}

// Whether the creator is of the library that the registry is, and so one of TensorRT's internals.
PLUGBENCH_EXPORT bool pb_tensorrt_is_internal(void* const* creator, void* const* registry) {
  Dl_info own, theirs;  // of their virtual tables
  return dladdr(*creator, &own) && dladdr(*registry, &theirs) && own.dli_fbase == theirs.dli_fbase;
}

// False for a creator of a kind that the driver does not know.
PLUGBENCH_EXPORT bool pb_tensorrt_describe(AnyCreator* creator, bool with_fields,
                                           CreatorInfo* info) {
  if (nv::IPluginCreator* const v2 = as_v2(*creator)) {
    *info = info_of(*v2, "V2", with_fields);
    return true;
  }
#if PLUGBENCH_HAS_PLUGIN_V3
  if (nv::IPluginCreatorV3One* const v3 = as_v3(*creator)) {
    *info = info_of(*v3, "V3", with_fields);
    return true;
  }
#endif
  return false;
}
