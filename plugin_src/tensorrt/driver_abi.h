// What the driver's C functions exchange with Python. Mirrored by plugbench.device.abi.
#pragma once

#include "core/tensor.h"

namespace plugbench::tensorrt {

// Types and formats have TensorRT's numbers.
struct TensorDesc {
  int32_t type, format, rank;
  int64_t dims[Tensor::kMaxRank];
  int64_t min[Tensor::kMaxRank];  // the profile
  int64_t max[Tensor::kMaxRank];
};

// The inputs, then the outputs.
struct TensorDescs {
  TensorDesc* all;
  int32_t input_count, output_count;
};

// The creator owns all of it.
struct CreatorInfo {
  char const* name;
  char const* version;
  char const* space;
  char const* interface_name;
  void const* fields;  // TensorRT's PluginField
  int32_t field_count;
};

// What the plugin object that runs has been through.
enum class Lifecycle : int32_t { created, cloned, reloaded };

}  // namespace plugbench::tensorrt
