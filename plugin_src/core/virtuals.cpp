// The methods that ctypes cannot write, for the objects that plugbench.trt.objects gives to a
// plugin: those that return a structure, and those that may be called after Python has ended.
#include <cstdint>
#include <typeinfo>
#include <utility>

#include "core/complaints.h"
#include "core/runtime.h"

namespace plugbench {

struct DimsExprs {
  int32_t rank;
  void const* dims[8];
};

struct Provided {
  void const* table;
  void* link;
  char const* kind;
  void (*fill_dims)(Provided const*, DimsExprs*, int32_t, void const*, int32_t, void*);
};

struct InterfaceInfo {
  char const* kind;
  int32_t major, minor;
};

}  // namespace plugbench

using plugbench::Provided;

// A virtual table needs one, since TensorRT's Python bindings ask each object for its type.
PLUGBENCH_EXPORT std::type_info const* pb_provided_type() { return &typeid(Provided); }

PLUGBENCH_EXPORT void* pb_provided_null(Provided const*) { return nullptr; }

PLUGBENCH_EXPORT void* pb_provided_link(Provided const* self) { return self->link; }

PLUGBENCH_EXPORT plugbench::InterfaceInfo pb_provided_info(Provided const* self) {
  return {self->kind, 1, 0};
}

PLUGBENCH_EXPORT plugbench::DimsExprs pb_provided_dims(Provided const* self, int32_t output,
                                                       void const* inputs, int32_t input_count,
                                                       void* builder) {
  plugbench::DimsExprs dims{};
  self->fill_dims(self, &dims, output, inputs, input_count, builder);
  return dims;
}

PLUGBENCH_EXPORT void pb_provided_log(Provided const*, int32_t severity, char const* message) {
  constexpr int32_t kError = 1, kWarning = 2;
  if (!message || severity > kWarning) return;
  std::fprintf(stderr, "%s\n", message);
  if (severity <= kError) plugbench::keep_complaint(message);
}

// The errors since this was last asked; valid until it is asked again.
PLUGBENCH_EXPORT char const* pb_take_complaints() {
  static thread_local std::string taken;
  plugbench::is_harness_listening = true;
  taken = std::exchange(plugbench::complaints, "");
  return taken.c_str();
}
