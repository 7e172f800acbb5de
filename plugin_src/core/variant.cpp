#include "core/variant.h"

#include <map>

namespace plugbench {
namespace {

std::map<std::string, Factory>& factories() {
  static std::map<std::string, Factory> table;
  return table;
}

}  // namespace

bool add_variant(std::string const& name, Factory factory) {
  factories()[name] = factory;
  return true;
}

std::unique_ptr<Variant> create_variant(std::string const& name) {
  auto const found = factories().find(name);
  return found == factories().end() ? nullptr : found->second();
}

}  // namespace plugbench
