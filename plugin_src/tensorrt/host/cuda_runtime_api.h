// What TensorRT's headers get under this name in the host build, which has no CUDA.
#pragma once

#include "core/host_runtime.h"

using cudaEvent_t = struct HostEvent*;
