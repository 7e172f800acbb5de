// Compiles only with headers that the adapter supports. See find_tensorrt.cmake.
#include <NvInferVersion.h>

static_assert(NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 805);

int main() {}
