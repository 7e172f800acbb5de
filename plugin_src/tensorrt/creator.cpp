// The adapter's creator, and the two ways into TensorRT's registry: plugbench hands the registry
// over, and other programs call IPluginRegistry::loadLibrary.
#include <dlfcn.h>

#include <cstring>
#include <iterator>

#include "core/complaints.h"
#include "tensorrt/adapter.h"
#include "tensorrt/convert.h"

namespace plugbench::tensorrt {
namespace {

class Creator final : public nv::IPluginCreator {
 public:
  char const* getPluginName() const noexcept override { return kPluginName; }
  char const* getPluginVersion() const noexcept override { return kPluginVersion; }
  char const* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(char const* name) noexcept override { namespace_ = name ? name : ""; }
  nv::PluginFieldCollection const* getFieldNames() noexcept override { return &collection_; }

  nv::IPluginV2* createPlugin(char const*,
                              nv::PluginFieldCollection const* given) noexcept override {
    std::string variant;
    std::vector<Pin> pins;
    for (int32_t i = 0; given && i < given->nbFields; ++i) {
      nv::PluginField const& field = given->fields[i];
      if (is_like(field, fields_[0])) {
        auto const* const text = static_cast<char const*>(field.data);
        variant.assign(text, strnlen(text, field.length));
      } else if (is_like(field, fields_[1])) {
        pins.resize(field.length / 2);
        std::memcpy(pins.data(), field.data, pins.size() * sizeof(Pin));
      }
    }
    return in_namespace(Adapter::create(variant, std::move(pins)));
  }

  nv::IPluginV2* deserializePlugin(char const*, void const* data, size_t size) noexcept override {
    return in_namespace(Adapter::deserialize(data, size));
  }

 private:
  static bool is_like(nv::PluginField const& field, nv::PluginField const& model) {
    return field.name && std::strcmp(field.name, model.name) == 0 && field.type == model.type &&
           field.data && field.length > 1;
  }

  Adapter* in_namespace(Adapter* adapter) const {
    if (adapter) adapter->setPluginNamespace(namespace_.c_str());
    return adapter;
  }

  nv::PluginField const fields_[2] = {{"variant", nullptr, nv::PluginFieldType::kCHAR, 0},
                                      {"pins", nullptr, nv::PluginFieldType::kINT32, 0}};
  nv::PluginFieldCollection const collection_{2, fields_};
  std::string namespace_;
};

// Never destroyed: the registry may outlive this library's statics.
Creator& creator() {
  static auto* const only = new Creator;
  return *only;
}

std::string text(Version const& version) {
  return std::to_string(version.major) + "." + std::to_string(version.minor);
}

// A plugin runs in its headers' minor version and in later ones of the same major version.
bool fits(int32_t library_version) {
  Version const library = Version::of_library(library_version);
  if (library.major == kHeaders.major && library.minor >= kHeaders.minor) return true;
  complain("plugbench's plugin library was built with the headers of TensorRT " + text(kHeaders) +
           ", and cannot run in TensorRT " + text(library) +
           (library.major == kHeaders.major ? ", which is older" : ", another major version") +
           ". Set TENSORRT_ROOT to an SDK of " + text(library) + " and install plugbench again.");
  return false;
}

}  // namespace
}  // namespace plugbench::tensorrt

using namespace plugbench::tensorrt;

PLUGBENCH_EXPORT void pb_tensorrt_headers(Version* version) { *version = kHeaders; }

PLUGBENCH_EXPORT AnyCreator* pb_tensorrt_creator() { return &creator(); }

// Whether a registry of this getInferLibVersion() may be handed to the next.
PLUGBENCH_EXPORT bool pb_tensorrt_fits(int32_t library_version) { return fits(library_version); }

PLUGBENCH_EXPORT bool pb_tensorrt_register(nv::IPluginRegistry* registry) {
  AnyCreator* const known = find_creator(*registry, kPluginName, kPluginVersion, "");
  return known ? known == &creator() : registry->registerCreator(*pb_tensorrt_creator(), "");
}

// The two functions that loadLibrary looks for.

PLUGBENCH_EXPORT void setLoggerFinder(void*) {}

PLUGBENCH_EXPORT AnyCreator* const* getCreators(int32_t& count) {
  static AnyCreator* const creators[] = {&creator()};
  count = std::size(creators);
  // The caller is TensorRT, and is the only way to learn which one.
  Dl_info caller;
  if (!dladdr(__builtin_return_address(0), &caller)) return creators;
  if (void* const library = dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD)) {
    auto const version = reinterpret_cast<int32_t (*)()>(dlsym(library, "getInferLibVersion"));
    if (version && !fits(version())) count = 0;
    dlclose(library);
  }
  return creators;
}
