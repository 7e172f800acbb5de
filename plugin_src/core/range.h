// NVTX ranges from inside native code. With no profiler attached they cost a pointer test.
#pragma once

#include <cstdint>

#ifdef PLUGBENCH_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace plugbench {

// Named in plugbench.core.ranges. `host_work` holds the cpu device's copies and kernels, which a
// trace would otherwise not show.
enum class Domain { plugbench, host_work };

#ifdef PLUGBENCH_NVTX

class Range {
 public:
  static constexpr bool kIsRecorded = true;

  Range(char const* name, uint64_t bytes, Domain domain = Domain::plugbench)
      : domain_(handle_of(domain)) {
    nvtxEventAttributes_t attributes{};
    attributes.version = NVTX_VERSION;
    attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = name;
    attributes.payloadType = NVTX_PAYLOAD_TYPE_INT64;
    attributes.payload.llValue = static_cast<int64_t>(bytes);
    nvtxDomainRangePushEx(domain_, &attributes);
  }
  Range(Range const&) = delete;
  Range& operator=(Range const&) = delete;
  ~Range() { nvtxDomainRangePop(domain_); }

 private:
  static nvtxDomainHandle_t handle_of(Domain domain) {
    if (domain == Domain::plugbench) {
      static nvtxDomainHandle_t const own = nvtxDomainCreateA("plugbench");
      return own;
    }
    static nvtxDomainHandle_t const host_work = nvtxDomainCreateA("plugbench cpu");
    return host_work;
  }

  nvtxDomainHandle_t domain_;
};

#else

struct Range {
  static constexpr bool kIsRecorded = false;

  Range(char const*, uint64_t, Domain = Domain::plugbench) {}
};

#endif

}  // namespace plugbench
