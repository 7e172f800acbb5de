#include "core/variant.h"

#include <map>
#include <vector>

namespace plugbench {
namespace {

std::map<std::string, Factory>& factories() {
  static std::map<std::string, Factory> table;
  return table;
}

}  // namespace

bool Variant::accepts(int32_t position, Tensor const* tensors, int32_t input_count) const {
  if (tensors[position].format != Format::linear) return false;
  if (position < input_count) return true;
  std::vector<DType> input_types;
  for (int32_t i = 0; i < input_count; ++i) input_types.push_back(tensors[i].dtype);
  return tensors[position].dtype == output_type(position - input_count, input_types.data());
}

cudaError_t enqueue_in_range(Variant& variant, Call const& call) {
  size_t bytes = 0;
  for (int32_t i = 0; i < call.output_count; ++i) bytes += call.outputs[i].bytes();
  Range const range("enqueue", bytes);
  variant.complaint.clear();
  return variant.enqueue(call);
}

bool add_variant(std::string const& name, Factory factory) {
  factories()[name] = factory;
  return true;
}

std::unique_ptr<Variant> create_variant(std::string const& name) {
  auto const found = factories().find(name);
  return found == factories().end() ? nullptr : found->second();
}

}  // namespace plugbench
