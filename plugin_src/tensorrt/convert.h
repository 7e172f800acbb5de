// Between TensorRT's descriptors and the variants'.
#pragma once

#include <optional>

#include "tensorrt/versions.h"

namespace plugbench::tensorrt {

inline std::optional<DType> to_dtype(nv::DataType type) {
  for (auto const& [ours, theirs] : kTypes) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

inline std::optional<nv::DataType> to_tensorrt(DType dtype) {
  for (auto const& [ours, theirs] : kTypes) {
    if (ours == dtype) return theirs;
  }
  return std::nullopt;
}

inline DType index_type() { return to_tensorrt(DType::int64) ? DType::int64 : DType::int32; }

// Empty if the type is none that a variant knows.
inline std::optional<Tensor> to_tensor(nv::PluginTensorDesc const& desc, void const* data) {
  std::optional<DType> const dtype = to_dtype(desc.type);
  if (!dtype) return std::nullopt;
  Tensor tensor{const_cast<void*>(data), *dtype, static_cast<Format>(desc.format), 0, {}, {}};
  if (desc.dims.nbDims < 0 || desc.dims.nbDims > Tensor::kMaxRank) return tensor;
  tensor.rank = desc.dims.nbDims;
  uint64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.dims[axis] = desc.dims.d[axis];
    tensor.strides[axis] = static_cast<int64_t>(stride);
    stride *= static_cast<uint64_t>(tensor.dims[axis]);
  }
  return tensor;
}

}  // namespace plugbench::tensorrt
