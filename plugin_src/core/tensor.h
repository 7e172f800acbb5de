// What a variant is told about a tensor. Mirrored by plugbench.device.abi.
#pragma once

#include <cstddef>
#include <cstdint>

namespace plugbench {

enum class DType : int32_t { fp16, bf16, fp32, fp8, int8, int32, int64 };

// TensorRT's numbering; every value but `linear` is a vectorised or channel-last layout.
enum class Format : int32_t { linear = 0, hwc8 = 2 };

constexpr size_t element_bytes(DType dtype) {
  switch (dtype) {
    case DType::fp8:
    case DType::int8:
      return 1;
    case DType::fp16:
    case DType::bf16:
      return 2;
    case DType::fp32:
    case DType::int32:
      return 4;
    case DType::int64:
      return 8;
  }
  return 0;
}

struct Tensor {
  static constexpr int kMaxRank = 8;

  void* data;
  DType dtype;
  Format format;
  int32_t rank;
  int64_t dims[kMaxRank];     // zero past the rank
  int64_t strides[kMaxRank];  // in elements
  int64_t offset = 0;         // of a view's first element from `data`, in elements

  size_t elements() const {
    size_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= dims[axis];
    return count;
  }

  size_t bytes() const { return elements() * element_bytes(dtype); }

  bool is_dense() const {
    if (offset != 0) return false;
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; stride *= dims[axis--]) {
      if (dims[axis] > 1 && strides[axis] != stride) return elements() == 0;
    }
    return true;
  }
};

}  // namespace plugbench
