// A plugin whose creator writes the fields that it gets to the file that FIELD_ECHO names.
#include <cstdio>
#include <cstdlib>

#define getCreators unused_creators
#define getPluginCreators unused_creators
#include "../../examples/own_plugin/pass_through.cpp"

class EchoCreator final : public IPluginCreator {
 public:
  IPluginV2* createPlugin(char const*, PluginFieldCollection const* given) noexcept override {
    int const sizes[] = {2, 4, 8, 1, 2, 4, 1};  // by PluginFieldType
    FILE* file = std::fopen(std::getenv("FIELD_ECHO"), "w");
    for (int n = 0; n < given->nbFields; ++n) {
      PluginField const& field = given->fields[n];
      int const type = static_cast<int>(field.type);
      std::fprintf(file, "%s %d %d ", field.name, type, field.length);
      for (int at = 0; at < field.length * (type < 7 ? sizes[type] : 8); ++at) {
        std::fprintf(file, "%02x", static_cast<unsigned char const*>(field.data)[at]);
      }
      std::fputc('\n', file);
    }
    std::fclose(file);
    return new PassThrough(true);
  }
  IPluginV2* deserializePlugin(char const*, void const*, size_t) noexcept override {
    return new PassThrough(true);
  }
  PluginFieldCollection const* getFieldNames() noexcept override { return &declared_; }
  char const* getPluginName() const noexcept override { return "PassThrough"; }
  char const* getPluginVersion() const noexcept override { return "2"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}

 private:
  PluginField const fields_[13] = {{"m"}, {"l"}, {"k"}, {"j"}, {"i"}, {"h"}, {"g"},
                                   {"f"}, {"e"}, {"d"}, {"c"}, {"b"}, {"a"}};
  PluginFieldCollection declared_{13, fields_};
};

REGISTER_TENSORRT_PLUGIN(EchoCreator);
