// TensorRT's headers, and all in them that differs between its versions.
#pragma once

// IPluginV2DynamicExt is deprecated, and is the interface of the report.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include <NvInferRuntime.h>

#include <type_traits>
#include <utility>

#include "core/tensor.h"

namespace plugbench::tensorrt {

namespace nv = nvinfer1;

using Dim = std::remove_extent_t<decltype(nv::Dims::d)>;

struct Version {
  int32_t major, minor, patch;

  // From getInferLibVersion(), which gives the major version one more digit from 10 on.
  static Version of_library(int32_t number) {
    int32_t const unit = number >= 100000 ? 10000 : 1000;
    return {number / unit, number % unit / 100, number % 100};
  }
};

constexpr Version kHeaders{NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH};

constexpr std::pair<DType, nv::DataType> kTypes[] = {
    {DType::fp16, nv::DataType::kHALF},   {DType::fp32, nv::DataType::kFLOAT},
    {DType::int8, nv::DataType::kINT8},   {DType::int32, nv::DataType::kINT32},
#if NV_TENSORRT_MAJOR >= 10
    {DType::bf16, nv::DataType::kBF16},   {DType::fp8, nv::DataType::kFP8},
    {DType::int64, nv::DataType::kINT64},
#endif
};

#if NV_TENSORRT_MAJOR >= 10

using AnyCreator = nv::IPluginCreatorInterface;

inline AnyCreator* find_creator(nv::IPluginRegistry& registry, char const* name,
                                char const* version, char const* space) {
  return registry.getCreator(name, version, space);
}

#else

using AnyCreator = nv::IPluginCreator;

inline AnyCreator* find_creator(nv::IPluginRegistry& registry, char const* name,
                                char const* version, char const* space) {
  return registry.getPluginCreator(name, version, space);
}

#endif

}  // namespace plugbench::tensorrt
