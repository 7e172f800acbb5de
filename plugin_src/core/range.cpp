// The ranges of Python code. Those of the nvtx package are lost to an nsys from before 2025.
#include "core/range.h"

#include "core/runtime.h"

namespace plugbench {

PLUGBENCH_EXPORT bool pb_has_ranges() { return kHasRanges; }

PLUGBENCH_EXPORT void pb_push_range(Domain domain, char const* text, int64_t payload,
                                    uint32_t argb) {
  push_range(domain, {text, payload, argb});
}

PLUGBENCH_EXPORT void pb_pop_range(Domain domain) { pop_range(domain); }

PLUGBENCH_EXPORT void pb_mark(char const* text, int64_t payload, uint32_t argb) {
  mark({text, payload, argb});
}

}  // namespace plugbench
