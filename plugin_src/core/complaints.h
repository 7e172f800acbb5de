// TensorRT's plugin interface has no room for a message, so the latest ones are kept here.
#pragma once

#include <cstdio>
#include <string>

namespace plugbench {

inline thread_local std::string complaints;

// Set once the harness has asked for a message. Another program gets them on standard error.
inline bool is_harness_listening = false;

inline void keep_complaint(std::string const& message) {
  constexpr size_t kMostBytes = 1000;
  if (complaints.size() < kMostBytes) complaints += (complaints.empty() ? "" : " ") + message;
}

inline void complain(std::string const& message) {
  if (is_harness_listening) return keep_complaint(message);
  std::fprintf(stderr, "plugbench: %s\n", message.c_str());
}

}  // namespace plugbench
