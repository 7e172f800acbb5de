// NVTX ranges. With no profiler attached they cost a pointer test.
#pragma once

#include <cstdint>

#ifdef PLUGBENCH_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace plugbench {

// Named in plugbench.device.ranges. `host_work` holds the cpu device's copies and kernels, which a
// trace would otherwise not show.
enum class Domain { plugbench, host_work };

// A payload under 0 is none, and so is the colour 0.
struct Label {
  char const* text;
  int64_t payload;
  uint32_t argb = 0;
};

#ifdef PLUGBENCH_NVTX

constexpr bool kHasRanges = true;

inline nvtxDomainHandle_t handle_of(Domain domain) {
  if (domain == Domain::plugbench) {
    static nvtxDomainHandle_t const own = nvtxDomainCreateA("plugbench");
    return own;
  }
  static nvtxDomainHandle_t const host_work = nvtxDomainCreateA("plugbench cpu");
  return host_work;
}

inline nvtxEventAttributes_t attributes_of(Label const& label) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = label.text;
  attributes.payloadType = label.payload < 0 ? NVTX_PAYLOAD_UNKNOWN : NVTX_PAYLOAD_TYPE_INT64;
  attributes.payload.llValue = label.payload;
  attributes.colorType = label.argb ? NVTX_COLOR_ARGB : NVTX_COLOR_UNKNOWN;
  attributes.color = label.argb;
  return attributes;
}

inline void push_range(Domain domain, Label const& label) {
  nvtxEventAttributes_t const attributes = attributes_of(label);
  nvtxDomainRangePushEx(handle_of(domain), &attributes);
}

inline void pop_range(Domain domain) { nvtxDomainRangePop(handle_of(domain)); }

inline void mark(Label const& label) {
  nvtxEventAttributes_t const attributes = attributes_of(label);
  nvtxDomainMarkEx(handle_of(Domain::plugbench), &attributes);
}

#else

constexpr bool kHasRanges = false;

inline void push_range(Domain, Label const&) {}
inline void pop_range(Domain) {}
inline void mark(Label const&) {}

#endif

class Range {
 public:
  Range(char const* name, uint64_t bytes, Domain domain = Domain::plugbench) : domain_(domain) {
    push_range(domain, {name, static_cast<int64_t>(bytes)});
  }
  Range(Range const&) = delete;
  Range& operator=(Range const&) = delete;
  ~Range() { pop_range(domain_); }

 private:
  Domain domain_;
};

}  // namespace plugbench
