// TensorRT's plugin interface has no room for a message, so the latest one is kept here.
#pragma once

#include <cstdio>
#include <string>

namespace plugbench::tensorrt {

inline thread_local std::string last_error;

// Set once the harness has asked for a message. Another program gets them on standard error.
inline bool is_harness_listening = false;

inline void complain(std::string const& message) {
  last_error += (last_error.empty() ? "" : " ") + message;
  if (is_harness_listening) return;
  std::fprintf(stderr, "plugbench: %s\n", message.c_str());
  last_error.clear();
}

}  // namespace plugbench::tensorrt
