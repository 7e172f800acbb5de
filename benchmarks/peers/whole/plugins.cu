// The plugins of the whole engines' benchmark. All are elementwise, in fp32 or fp16.
//
// The field spin_ns makes each launch that much longer. SPIN_NS, at compile time, is its default.
#include <cuda_fp16.h>

#include <string>

#include "../faulty/plugin_base.cuh"

#ifndef SPIN_NS
#define SPIN_NS 0
#endif

enum class Op { add, add_relu, swish, scale };

__device__ uint64_t now_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

static __global__ void spin(uint32_t ns) {
  for (uint64_t const start = now_ns(); now_ns() - start < ns;) {
  }
}

template <typename T>
struct alignas(16) Vector {
  static constexpr size_t kSize = 16 / sizeof(T);
  T each[kSize];
};

template <typename T>
__device__ T computed(Op op, float x, float y, float factor) {
  if (op == Op::swish) return x / (1 + __expf(-x));
  if (op == Op::scale) return x * factor;
  return op == Op::add ? x + y : fmaxf(x + y, 0);
}

template <typename T>
static __global__ void elementwise(Op op, T const* x, T const* y, T* out, size_t count,
                                   float factor) {
  size_t const first = (blockIdx.x * kThreads + threadIdx.x) * Vector<T>::kSize;
  if (first + Vector<T>::kSize > count) {
    for (size_t i = first; i < count; ++i) out[i] = computed<T>(op, x[i], y[i], factor);
    return;
  }
  auto a = *reinterpret_cast<Vector<T> const*>(x + first);
  auto const b = *reinterpret_cast<Vector<T> const*>(y + first);
  for (size_t i = 0; i < Vector<T>::kSize; ++i) {
    a.each[i] = computed<T>(op, a.each[i], b.each[i], factor);
  }
  *reinterpret_cast<Vector<T>*>(out + first) = a;
}

namespace {

enum Fault { kNone, kWrongInHwc8, kSharedFactor, kCrashInBuilder };

struct State {
  Op op;
  bool is_fixed = false;
  int32_t takes_hwc8 = 0;
  int32_t fault = kNone;
  float factor = 1;
  int32_t spin_ns = SPIN_NS;

  char const* name() const {
    char const* const names[] = {"MyAdd", "MyAddRelu", "MySwish", "MyScale"};
    return names[static_cast<int>(op)];
  }

  bool read(PluginFieldCollection const& given) {
    for (int i = 0; i < given.nbFields; ++i) {
      std::string const name = given.fields[i].name;
      void const* const data = given.fields[i].data;
      if (data && name == "takes_hwc8") std::memcpy(&takes_hwc8, data, sizeof takes_hwc8);
      if (data && name == "fault") std::memcpy(&fault, data, sizeof fault);
      if (data && name == "factor") std::memcpy(&factor, data, sizeof factor);
      if (data && name == "spin_ns") std::memcpy(&spin_ns, data, sizeof spin_ns);
    }
    return true;
  }
};

// The latest plugin's, with kSharedFactor: each is right alone, and two in one engine are not.
float shared_factor;

class Elementwise final : public PluginBase<State> {
 public:
  explicit Elementwise(State const& state) : PluginBase(state) { shared_factor = state.factor; }

  IPluginV2DynamicExt* clone() const noexcept override { return new Elementwise(state_); }

  bool supportsFormatCombination(int at, PluginTensorDesc const* all, int, int) noexcept override {
    PluginTensorDesc const& own = all[at];
    if (own.type != all[0].type || own.format != all[0].format) return false;
    if (own.format == TensorFormat::kHWC8) return state_.takes_hwc8 && own.type == DataType::kHALF;
    return own.format == TensorFormat::kLINEAR &&
           (own.type == DataType::kFLOAT || own.type == DataType::kHALF);
  }

  void configurePlugin(DynamicPluginTensorDesc const*, int, DynamicPluginTensorDesc const*,
                       int) noexcept override {
    if (state_.fault == kCrashInBuilder) std::abort();
  }

  size_t getWorkspaceSize(PluginTensorDesc const*, int, PluginTensorDesc const*,
                          int) const noexcept override {
    return 0;
  }

  int enqueue(PluginTensorDesc const* descs, PluginTensorDesc const*, void const* const* in,
              void* const* out, void*, cudaStream_t stream) noexcept override {
    Dims dims = descs[0].dims;
    bool const is_hwc8 = descs[0].format == TensorFormat::kHWC8;
    if (is_hwc8) dims.d[dims.nbDims - 3] = (dims.d[dims.nbDims - 3] + 7) / 8 * 8;
    size_t const count = is_hwc8 && state_.fault == kWrongInHwc8 ? volume(dims) / 2 : volume(dims);
    if (state_.spin_ns) spin<<<1, 1, 0, stream>>>(state_.spin_ns);
    if (descs[0].type == DataType::kHALF) return launch_as<__half>(in, out[0], count, stream);
    return launch_as<float>(in, out[0], count, stream);
  }

 private:
  template <typename T>
  int launch_as(void const* const* in, void* out, size_t count, cudaStream_t stream) const {
    if (!count) return 0;
    bool const has_two = state_.op == Op::add || state_.op == Op::add_relu;
    float const factor = state_.fault == kSharedFactor ? shared_factor : state_.factor;
    auto const blocks = static_cast<unsigned>(blocks_for(count / Vector<T>::kSize + 1));
    elementwise<<<blocks, kThreads, 0, stream>>>(state_.op, static_cast<T const*>(in[0]),
                                                 static_cast<T const*>(in[has_two]),
                                                 static_cast<T*>(out), count, factor);
    return cudaGetLastError();
  }
};

std::vector<IPluginCreator*> all_creators() {
  std::vector<PluginField> const fields = {{"takes_hwc8", nullptr, PluginFieldType::kINT32, 1},
                                           {"fault", nullptr, PluginFieldType::kINT32, 1},
                                           {"spin_ns", nullptr, PluginFieldType::kINT32, 1},
                                           {"factor", nullptr, PluginFieldType::kFLOAT32, 1}};
  std::vector<IPluginCreator*> each;
  for (Op op : {Op::add, Op::add_relu, Op::swish, Op::scale}) {
    each.push_back(new Creator<Elementwise, State>(State{op}, fields));
  }
  return each;
}

}  // namespace
