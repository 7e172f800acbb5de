#include "tensorrt/adapter.h"

#include <cstring>

#include "core/complaints.h"
#include "core/watch.h"
#include "tensorrt/convert.h"

namespace plugbench::tensorrt {
namespace {

// The variant's name follows it.
struct Header {
  static constexpr uint32_t kMagic = 0x31766270;  // "pbv1"

  uint32_t magic;
  int32_t input_count;
  uint32_t name_bytes;
};

// False if a type is none that a variant knows. `addresses` may be null.
bool describe(nv::PluginTensorDesc const* descs, void const* const* addresses, int32_t count,
              Tensor* tensors) {
  for (int32_t i = 0; i < count; ++i) {
    std::optional<Tensor> const tensor = to_tensor(descs[i], addresses ? addresses[i] : nullptr);
    if (!tensor) return false;
    tensors[i] = *tensor;
  }
  return true;
}

// An output follows from the inputs up to its own position, so there must be as many.
bool are_counts_usable(int32_t input_count, int32_t output_count) {
  return input_count >= output_count && input_count + output_count <= kMaxTensors;
}

}  // namespace

Adapter* Adapter::create(std::string const& variant_name, std::vector<Pin> pins) noexcept {
  std::unique_ptr<Variant> variant = create_variant(variant_name);
  if (!variant) {
    complain("There is no variant '" + variant_name +
             "'. Name one as family/variant, such as update_inputs/corrected.");
    return nullptr;
  }
  variant->index_type = index_type();
  variant->is_plugin = true;
  auto* const adapter = new Adapter;
  adapter->variant_ = std::move(variant);
  adapter->variant_name_ = variant_name;
  adapter->pins_ = std::move(pins);
  return adapter;
}

Adapter* Adapter::clone() const noexcept {
  Adapter* const copy = create(variant_name_, pins_);
  copy->namespace_ = namespace_;
  copy->input_count_ = input_count_;
  return copy;
}

size_t Adapter::getSerializationSize() const noexcept {
  return sizeof(Header) + variant_name_.size();
}

void Adapter::serialize(void* buffer) const noexcept {
  Header const header{Header::kMagic, input_count_, static_cast<uint32_t>(variant_name_.size())};
  std::memcpy(buffer, &header, sizeof header);
  variant_name_.copy(static_cast<char*>(buffer) + sizeof header, variant_name_.size());
}

Adapter* Adapter::deserialize(void const* data, size_t size) noexcept {
  Header header{Header::kMagic, 0, 0};
  if (size >= sizeof header) std::memcpy(&header, data, sizeof header);
  size_t const expected = sizeof header + header.name_bytes;
  bool const is_ours = header.magic == Header::kMagic && header.input_count >= 0;
  if (!is_ours || size != expected) {
    complain(
        is_ours && size < expected
            ? "The serialized plugin is truncated: it has " + std::to_string(size) +
                  " bytes, and needs at least " + std::to_string(expected) +
                  ". Build the engine again."
            : "The serialized plugin is not one that plugbench wrote. Build the engine again.");
    return nullptr;
  }
  Adapter* const adapter =
      create({static_cast<char const*>(data) + sizeof header, header.name_bytes});
  if (adapter) adapter->input_count_ = header.input_count;
  return adapter;
}

nv::DataType Adapter::getOutputDataType(int32_t output, nv::DataType const* input_types,
                                        int32_t input_count) const noexcept {
  DType types[kMaxTensors] = {};
  for (int32_t i = 0; i < input_count && i < kMaxTensors; ++i) {
    types[i] = to_dtype(input_types[i]).value_or(DType::fp32);  // its format will be refused
  }
  return to_tensorrt(variant_->output_type(output, types)).value_or(nv::DataType::kFLOAT);
}

nv::DimsExprs Adapter::getOutputDimensions(int32_t output, nv::DimsExprs const* inputs,
                                           int32_t input_count,
                                           nv::IExprBuilder& builder) noexcept {
  int32_t ranks[kMaxTensors] = {};
  for (int32_t i = 0; i < input_count && i < kMaxTensors; ++i) ranks[i] = inputs[i].nbDims;
  Shape const shape = variant_->output_shape(output, ranks);
  nv::DimsExprs dims{shape.rank, {}};
  for (int32_t axis = 0; axis < shape.rank; ++axis) {
    Extent const& extent = shape.dims[axis];
    dims.d[axis] = builder.constant(static_cast<Dim>(extent.plus));
    if (extent.input < 0 || extent.axis >= ranks[extent.input]) continue;  // past a rank is 0
    nv::IDimensionExpr const* const base = inputs[extent.input].d[extent.axis];
    dims.d[axis] = extent.plus == 0
                       ? base
                       : builder.operation(nv::DimensionOperation::kSUM, *base, *dims.d[axis]);
  }
  return dims;
}

bool Adapter::supportsFormatCombination(int32_t position, nv::PluginTensorDesc const* descs,
                                        int32_t input_count, int32_t output_count) noexcept {
  Tensor tensors[kMaxTensors];
  if (!are_counts_usable(input_count, output_count)) return false;
  if (!describe(descs, nullptr, position + 1, tensors)) return false;
  if (static_cast<size_t>(position) < pins_.size()) {
    Tensor const& offered = tensors[position];
    Pin const& pin = pins_[position];
    if (offered.dtype != pin.dtype || offered.format != pin.format) return false;
  }
  return variant_->accepts(position, tensors, input_count);
}

size_t Adapter::getWorkspaceSize(nv::PluginTensorDesc const* inputs, int32_t input_count,
                                 nv::PluginTensorDesc const* outputs,
                                 int32_t output_count) const noexcept {
  Tensor tensors[kMaxTensors];
  if (!are_counts_usable(input_count, output_count) ||
      !describe(inputs, nullptr, input_count, tensors) ||
      !describe(outputs, nullptr, output_count, tensors + input_count)) {
    return 0;
  }
  return variant_->workspace_bytes(
      {tensors, tensors + input_count, input_count, output_count, nullptr, nullptr, nullptr});
}

int32_t Adapter::enqueue(nv::PluginTensorDesc const* input_descs,
                         nv::PluginTensorDesc const* output_descs, void const* const* inputs,
                         void* const* outputs, void* workspace, cudaStream_t stream) noexcept {
  Tensor tensors[kMaxTensors];
  int32_t const output_count = getNbOutputs();
  if (!are_counts_usable(input_count_, output_count) ||
      !describe(input_descs, inputs, input_count_, tensors) ||
      !describe(output_descs, outputs, output_count, tensors + input_count_)) {
    return cudaErrorInvalidValue;
  }
  return enqueue_as_plugin(*variant_, {tensors, tensors + input_count_, input_count_, output_count,
                                       workspace, stream, nullptr});
}

}  // namespace plugbench::tensorrt
