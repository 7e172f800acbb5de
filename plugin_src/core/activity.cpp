// Collects CUPTI's records of when each kernel and copy ran. CUPTI may call from a thread of its
// own, at a moment when Python's lock is held, so these callbacks cannot be Python's.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "core/runtime.h"

namespace plugbench {
namespace {

using NextRecord = int (*)(uint8_t* buffer, size_t valid_bytes, uint8_t** record);

// The records of kernels, copies and memsets all have their start here, and then their end.
// tests/device/test_activity.py holds that against CUPTI's header.
constexpr size_t kStartOffset = 16;
constexpr size_t kBufferBytes = 1 << 20;

struct Collected {
  std::mutex lock;
  NextRecord next = nullptr;
  std::vector<uint64_t> times, taken;
};

// Never destroyed, since CUPTI may hand a buffer back as the process exits.
Collected& collected() {
  static Collected& own = *new Collected;
  return own;
}

}  // namespace

PLUGBENCH_EXPORT void pb_read_activity_with(NextRecord next) { collected().next = next; }

PLUGBENCH_EXPORT void pb_lend_activity_buffer(uint8_t** buffer, size_t* bytes,
                                              size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::calloc(kBufferBytes, 1));
  *bytes = *buffer ? kBufferBytes : 0;
  *most_records = 0;
}

PLUGBENCH_EXPORT void pb_read_activity_buffer(void*, uint32_t, uint8_t* buffer, size_t,
                                              size_t valid_bytes) {
  Collected& own = collected();
  std::lock_guard const guard(own.lock);
  for (uint8_t* record = nullptr; own.next(buffer, valid_bytes, &record) == 0;) {
    uint64_t ends[2];
    std::memcpy(ends, record + kStartOffset, sizeof ends);
    own.times.insert(own.times.end(), ends, ends + 2);
  }
  std::free(buffer);
}

// Each record's start and end in ns, since this was last called. They last until it is called
// again.
PLUGBENCH_EXPORT uint64_t const* pb_take_activity(size_t* count) {
  Collected& own = collected();
  std::lock_guard const guard(own.lock);
  own.taken = std::move(own.times);
  own.times.clear();
  *count = own.taken.size();
  return own.taken.data();
}

}  // namespace plugbench
