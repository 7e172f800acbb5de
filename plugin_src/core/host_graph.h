// The host build's graphs: while one is being captured, work is recorded in it and not done.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace plugbench::host {

struct Graph {
  unsigned long long id;
  std::vector<std::function<void()>> work;
  std::vector<std::shared_ptr<void>> owned;
};

inline Graph* capturing = nullptr;

}  // namespace plugbench::host
