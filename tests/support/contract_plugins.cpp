// Plugins over host memory. Each relies on one part of TensorRT's contract, or breaks it. The field
// "kind" says which; with none, a plugin copies its first input. With nvcc, they run on a GPU.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <NvInferRuntime.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <string>

using namespace nvinfer1;

namespace contract {

std::string calls;

size_t volume(Dims const& dims) {
  size_t count = 1;
  for (int axis = 0; axis < dims.nbDims; ++axis) count *= dims.d[axis];
  return count;
}

bool is_fp8(DataType type) { return static_cast<int>(type) == 6; }

float fp8_value(uint8_t bits) {
  int const exponent = bits >> 3 & 15, fraction = bits & 7;
  float const size = std::ldexp(fraction + (exponent ? 8 : 0), std::max(exponent, 1) - 10);
  return bits >> 7 ? -size : size;
}

uint8_t nearest_fp8(float value) {
  uint8_t bits = 0;
  while (bits < 126 && fp8_value(bits) + fp8_value(bits + 1) < 2 * std::abs(value)) ++bits;
  return bits | (value < 0) << 7;
}

float load(DataType type, float scale, void const* data, size_t at) {
  if (type == DataType::kFLOAT) return static_cast<float const*>(data)[at];
  int8_t const byte = static_cast<int8_t const*>(data)[at];
  return scale * (is_fp8(type) ? fp8_value(byte) : byte);
}

void store(DataType type, float scale, void* data, size_t at, float value) {
  if (type == DataType::kFLOAT) {
    static_cast<float*>(data)[at] = value;
  } else if (is_fp8(type)) {
    static_cast<uint8_t*>(data)[at] = nearest_fp8(value / scale);
  } else {
    static_cast<int8_t*>(data)[at] = std::fmin(std::fmax(std::round(value / scale), -128), 127);
  }
}

#ifdef __CUDACC__
__global__ void relu(void const* x, PluginTensorDesc from, void* y, PluginTensorDesc to, size_t n) {
  size_t const i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (i >= n) return;
  float const value = from.type == DataType::kINT8 ? from.scale * static_cast<int8_t const*>(x)[i]
                                                   : static_cast<float const*>(x)[i];
  if (to.type == DataType::kINT8) {
    static_cast<int8_t*>(y)[i] = fminf(rintf(fmaxf(value, 0) / to.scale), 127);
  } else {
    static_cast<float*>(y)[i] = fmaxf(value, 0);
  }
}
#endif

// What V2 and V3 have in common.
struct Behaviour {
  bool is(char const* name) const { return std::strstr(kind, name); }

  void note(char const* method) const {
    if (is("records")) calls += method + std::string(" ");
  }

  DataType output_type(DataType input) const {
    if (is("aborts unless fp32") && input != DataType::kFLOAT) std::abort();
    return network_type = input;
  }

  bool supports(int at, PluginTensorDesc const& own, PluginTensorDesc const& first) const {
    if (is("any format")) return own.type == first.type && own.format == first.format;
    if (own.format != TensorFormat::kLINEAR) return false;
    if (is("remembers type")) return own.type == network_type && int(own.type) <= 1;
    if (is("mixes types")) return int(own.type) <= 1;
    if (is("int8")) return own.type == DataType::kFLOAT || own.type == DataType::kINT8;
    if (is("fp8")) return own.type == first.type && (int(own.type) == 0 || is_fp8(own.type));
    bool const is_integer = (is("counts") && at == 2) || (is("host length") && at == 1);
    return own.type == (is_integer ? DataType::kINT32 : DataType::kFLOAT);
  }

  DimsExprs shape(DimsExprs dims, IExprBuilder& builder) const {
    if (is("needs constant") && !dims.d[0]->isConstant()) return {-1, {}};
    if (is("takes constant")) dims.d[0] = builder.constant(dims.d[0]->getConstantValue());
    return dims;
  }

  // Only a context's copy has a table, and that copy is never cloned.
  ~Behaviour() {
    if (table) allocator->deallocate(table);
  }

  void borrow(IGpuAllocator* lender) {
    allocator = lender;
    if (!is("allocates")) return;
    table = static_cast<float*>(allocator->allocate(1000, 1024, 0));
    if (reinterpret_cast<uintptr_t>(table) % 1024) std::abort();
    if (!is("never fills")) std::fill_n(table, 250, 1.0f);
  }

#ifdef __CUDACC__
  int enqueue(PluginTensorDesc const* from, PluginTensorDesc const* to, void const* const* in,
              void* const* out, cudaStream_t stream) const {
    size_t const count = volume(from[0].dims);
    auto const copy = [&](void* target, void const* source, size_t elements) {
      return cudaMemcpyAsync(target, source, 4 * elements, cudaMemcpyDeviceToDevice, stream);
    };
    if (is("host length")) {
      cudaMemsetAsync(out[0], 0, 4 * count, stream);
      return copy(out[0], in[0], *static_cast<int const*>(in[1]));
    }
    if (is("borrows")) {
      void* const staged = allocator->allocate(4 * count - 512 * is("too little"), 256, 0);
      copy(staged, in[0], count), copy(out[0], staged, count);
      return !allocator->deallocate(staged);
    }
    PluginTensorDesc wanted = to[0];
    if (is("one scale")) wanted.scale = from[0].scale;
    size_t const threads = is("one block") ? count : 256, blocks = (count + 255) / 256;
    relu<<<is("one block") ? 1 : blocks, threads, 0, stream>>>(in[0], from[0], out[0], wanted,
                                                               count);
    return is("reports") ? cudaGetLastError() : 0;
  }
#else
  int enqueue(PluginTensorDesc const* from, PluginTensorDesc const* to, void const* const* in,
              void* const* out, cudaStream_t) const {
    size_t const count = volume(from[0].dims);
    auto const* const x = static_cast<float const*>(in[0]);
    auto* const y = static_cast<float*>(out[0]);
    if (is("aborts in enqueue")) std::abort();
    if (is("int8") || is("fp8")) {
      float const given = is("ignores scales") ? 1 : from[0].scale;
      float const wanted = is("ignores scales") || is("one scale") ? given : to[0].scale;
      for (size_t i = 0; i < count; ++i) {
        float value = std::fmax(load(from[0].type, given, x, i), 0);
        if (is("wraps") && to[0].type == DataType::kINT8) {
          value = wanted * static_cast<int8_t>(std::lround(value / wanted));
        }
        store(to[0].type, wanted, y, i, value);
      }
    } else if (is("counts")) {
      int kept = std::copy_if(x, x + count, y, [](float v) { return v > 0; }) - y;
      if (is("backwards")) std::reverse(y, y + kept);
      if (!is("forgets")) *static_cast<int*>(out[1]) = kept - (is("one short") && kept);
      return to[0].dims.d[0] == -1 ? 0 : 4;
    } else if (is("in place")) {
      for (size_t i = 0; i < count; ++i) y[i] *= 2;
    } else if (is("host length")) {
      size_t const length = *static_cast<int const*>(in[1]);
      for (size_t i = 0; i < count; ++i) y[i] = i < length ? x[i] : 0;
    } else if (is("allocates")) {
      for (size_t i = 0; i < count; ++i) y[i] = x[i] * table[i % 250];
    } else if (is("borrows") && count) {
      void* const staged = allocator->allocate(4 * count - 4 * is("too little"), 256, 0);
      std::memcpy(y, std::memcpy(staged ? staged : y, x, 4 * count), 4 * count);
      allocator->deallocate(staged);
      if (is("frees twice")) allocator->deallocate(staged);
    } else {
      std::memcpy(y, x, count * (from[0].type == DataType::kFLOAT ? 4 : 2) / (tactic == 7 ? 2 : 1));
    }
    return 0;
  }
#endif

  char kind[64] = {};
  mutable DataType network_type = DataType::kBOOL;
  IGpuAllocator* allocator = nullptr;
  float* table = nullptr;
  int tactic = 0;
};

template <typename Plugin>
Plugin* create(PluginFieldCollection const* given) {
  auto* const plugin = new Plugin;
  if (given->nbFields) std::memcpy(plugin->kind, given->fields[0].data, given->fields[0].length);
  if (plugin->is("no plugin")) return delete plugin, nullptr;
  if (plugin->is("asserts its fields") && given->nbFields != 2) std::abort();
  return plugin;
}

struct V2 final : IPluginV2DynamicExt, Behaviour {
  char const* getPluginType() const noexcept override { return "V2"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  int getNbOutputs() const noexcept override { return 1; }
  int initialize() noexcept override { return note("initialize"), 0; }
  void terminate() noexcept override { note("terminate"); }
  void destroy() noexcept override { note("destroy"), delete this; }
  V2* clone() const noexcept override { return note("clone"), new V2(*this); }
  size_t getSerializationSize() const noexcept override { return sizeof kind; }
  void detachFromContext() noexcept override { note("detach"); }

  void serialize(void* to) const noexcept override {
    note("serialize"), std::memcpy(to, kind, sizeof kind);
  }

  void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator* lender) noexcept override {
    note("attach"), borrow(lender);
  }

  DataType getOutputDataType(int, DataType const* in, int) const noexcept override {
    return note("type"), output_type(in[0]);
  }

  DimsExprs getOutputDimensions(int, DimsExprs const* in, int, IExprBuilder& b) noexcept override {
    return note("dimensions"), shape(in[0], b);
  }

  bool supportsFormatCombination(int at, PluginTensorDesc const* all, int, int) noexcept override {
    return note("supports"), supports(at, all[at], all[0]);
  }

  void configurePlugin(DynamicPluginTensorDesc const* in, int, DynamicPluginTensorDesc const*,
                       int) noexcept override {
    note(in[0].desc.dims.d[0] < 0 ? "configure-open" : "configure");
  }

  size_t getWorkspaceSize(PluginTensorDesc const*, int, PluginTensorDesc const*,
                          int) const noexcept override {
    return note("workspace"), 0;
  }

  int enqueue(PluginTensorDesc const* from, PluginTensorDesc const* to, void const* const* in,
              void* const* out, void*, cudaStream_t stream) noexcept override {
    return note("enqueue"), Behaviour::enqueue(from, to, in, out, stream);
  }
};

PluginFieldCollection const kNoFields{0, nullptr};

struct CreatorV2 final : IPluginCreator {
  char const* getPluginName() const noexcept override { return "V2"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(char const*) noexcept override {}
  PluginFieldCollection const* getFieldNames() noexcept override { return &kNoFields; }

  IPluginV2* createPlugin(char const*, PluginFieldCollection const* given) noexcept override {
    return create<V2>(given);
  }

  IPluginV2* deserializePlugin(char const*, void const* data, size_t size) noexcept override {
    auto* const plugin = new V2;
    std::memcpy(plugin->kind, data, size);
    return plugin->note("deserialize"), plugin;
  }
};

#if NV_TENSORRT_MAJOR >= 10

struct V3 final : IPluginV3, IPluginV3OneCore, IPluginV3OneBuildV2, IPluginV3OneRuntime, Behaviour {
  char const* getPluginName() const noexcept override { return "V3"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  V3* clone() noexcept override { return new V3(*this); }
  int getNbOutputs() const noexcept override { return is("counts") ? 2 : 1; }
  int getAliasedInput(int) noexcept override { return is("in place") ? 0 : -1; }
  int getNbTactics() noexcept override { return is("tactics") ? 2 : 0; }
  int setTactic(int chosen) noexcept override { return tactic = chosen, 0; }

  int getValidTactics(int32_t* tactics, int) noexcept override {
    return tactics[0] = 3, tactics[1] = is("bad tactics") ? 7 : is("equal") ? 3 : 4, 0;
  }

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kCORE) return static_cast<IPluginV3OneCore*>(this);
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuildV2*>(this);
    return static_cast<IPluginV3OneRuntime*>(this);
  }

  IPluginV3* attachToContext(IPluginResourceContext* context) noexcept override {
    V3* const copy = clone();
    return copy->borrow(context->getGpuAllocator()), copy;
  }

  int getOutputDataTypes(DataType* out, int count, DataType const* in,
                         int) const noexcept override {
    if (count > 1) out[1] = DataType::kINT32;
    return out[0] = output_type(in[0]), 0;
  }

  int getOutputShapes(DimsExprs const* in, int, DimsExprs const* shapes, int, DimsExprs* out, int,
                      IExprBuilder& builder) noexcept override {
    out[0] = is("reshapes") ? shapes[0] : shape(in[0], builder);
    if (is("counts")) {
      out[0].d[0] = builder.declareSizeTensor(1, *in[0].d[0], *in[0].d[0]);
      out[1].nbDims = 0;
    }
    return 0;
  }

  bool supportsFormatCombination(int at, DynamicPluginTensorDesc const* all, int,
                                 int) noexcept override {
    return supports(at, all[at].desc, all[0].desc);
  }

  int configurePlugin(DynamicPluginTensorDesc const*, int, DynamicPluginTensorDesc const*,
                      int) noexcept override {
    return 0;
  }

  int onShapeChange(PluginTensorDesc const*, int, PluginTensorDesc const*, int) noexcept override {
    return 0;
  }

  int enqueue(PluginTensorDesc const* from, PluginTensorDesc const* to, void const* const* in,
              void* const* out, void*, cudaStream_t stream) noexcept override {
    return Behaviour::enqueue(from, to, in, out, stream);
  }

  PluginFieldCollection const* getFieldsToSerialize() noexcept override {
    field = {"kind", kind, PluginFieldType::kCHAR, sizeof kind};
    return &(stored = {1, &field});
  }

  PluginField field;
  PluginFieldCollection stored;
};

struct CreatorV3 final : IPluginCreatorV3One {
  char const* getPluginName() const noexcept override { return "V3"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  PluginFieldCollection const* getFieldNames() noexcept override { return &kNoFields; }

  IPluginV3* createPlugin(char const*, PluginFieldCollection const* given,
                          TensorRTPhase) noexcept override {
    return create<V3>(given);
  }
};

#endif

}  // namespace contract

using namespace contract;

// With ONLY_V3 in the environment, nothing in the library says which TensorRT it is for.
extern "C" void* const* getCreators(int32_t& count) {
  static void* const creators[] = {
#if NV_TENSORRT_MAJOR >= 10
      new CreatorV3,
#endif
      new CreatorV2};
  count = std::getenv("ONLY_V3") ? 1 : std::size(creators);
  return creators;
}

extern "C" char const* take_calls() {
  static std::string taken;
  taken.swap(calls), calls.clear();
  return taken.c_str();
}
