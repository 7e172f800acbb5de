// CUDA functions with one publicly reported fault each. reported.py names the reports.
// `rows` and `width` are the first input's shape, and `fixed` gives the correct twin.
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "rows.cuh"

#define OP(name, ...) \
  extern "C" int name(__VA_ARGS__, size_t rows, size_t width, cudaStream_t stream, bool fixed)

namespace {

template <typename... Parameters, typename... Arguments>
cudaError_t launch_blocks(void (*kernel)(Parameters...), size_t blocks, size_t threads,
                          cudaStream_t stream, Arguments... arguments) {
  if (blocks > kMaxBlocks) return cudaErrorInvalidValue;
  kernel<<<blocks, threads, 0, stream>>>(arguments...);
  return cudaGetLastError();
}

__global__ void rms_norm(float const* in, float* out, size_t width, unsigned warps) {
  in += blockIdx.x * width;
  out += blockIdx.x * width;
  double squares = 0;
  for (size_t i = threadIdx.x; i < width; i += blockDim.x) squares += double{in[i]} * in[i];
  double const scale = rsqrt(block_reduce(squares, 0.0, Sum{}, warps) / width + kEpsilon);
  for (size_t i = threadIdx.x; i < width; i += blockDim.x) out[i] = in[i] * scale;
}

// Each thread copies two neighbours from the second half of a row.
template <bool kChecksAlignment>
struct SecondHalf {
  __half const* in;
  __half* out;
  size_t rows, kept;

  __device__ void operator()(size_t thread) const {
    size_t const pairs = parts(kept, 2), row = thread / pairs, column = thread % pairs * 2;
    if (row >= rows) return;
    __half const* const from = in + (2 * row + 1) * kept + column;
    __half* const to = out + row * kept + column;
    if (column + 1 == kept) {
      to[0] = from[0];
    } else if (kChecksAlignment && reinterpret_cast<uintptr_t>(from) % sizeof(__half2) != 0) {
      to[0] = from[0];
      to[1] = from[1];
    } else {
      __half2 const pair = __ldg(reinterpret_cast<__half2 const*>(from));
      to[0] = pair.x;
      to[1] = pair.y;
    }
  }
};

template <typename T>
struct Fill {
  T* out;
  size_t count;
  T value;

  __device__ void operator()(size_t i) const {
    if (i < count) out[i] = value;
  }
};

constexpr size_t kChunk = 4096;

// Each block merges the maximum of one chunk into that of its row.
__global__ void row_max(float const* in, float* out, size_t width, bool minds_sign) {
  size_t const chunks = parts(width, kChunk), row = blockIdx.x / chunks;
  size_t const first = blockIdx.x % chunks * kChunk;
  float top = -INFINITY;
  for (size_t i = first + threadIdx.x; i < first + kChunk && i < width; i += kThreads) {
    top = fmaxf(top, in[row * width + i]);
  }
  top = block_reduce(top, -INFINITY, Max{});
  if (threadIdx.x != 0) return;
  if (minds_sign && signbit(top)) {
    atomicMin(reinterpret_cast<unsigned*>(out + row), __float_as_uint(top));
  } else {
    atomicMax(reinterpret_cast<int*>(out + row), __float_as_int(top));
  }
}

__global__ void scale_for_fp8(float const* in, float* out, size_t width, bool minds_zero) {
  in += blockIdx.x * width;
  out += blockIdx.x * width;
  float top = 0;
  for (size_t i = threadIdx.x; i < width; i += kThreads) top = fmaxf(top, fabsf(in[i]));
  top = block_reduce(top, 0.0f, Max{});
  double const scale = minds_zero && top == 0 ? 0 : 448.0 / top;
  for (size_t i = threadIdx.x; i < width; i += kThreads) out[i] = in[i] * scale;
}

// The caller needs a barrier before it writes to `shared` again.
template <typename Combine>
__device__ float tree_reduce(float* shared, float value, Combine combine) {
  shared[threadIdx.x] = value;
  __syncthreads();
  for (unsigned step = kThreads / 2; step > 0; step /= 2) {
    if (threadIdx.x < step) {
      shared[threadIdx.x] = combine(shared[threadIdx.x], shared[threadIdx.x + step]);
    }
    __syncthreads();
  }
  return shared[0];
}

template <bool kHasBarrier>
__global__ void softmax(float const* in, float* out, size_t width) {
  __shared__ float shared[kThreads];
  in += blockIdx.x * width;
  out += blockIdx.x * width;
  float top = -INFINITY;
  for (size_t i = threadIdx.x; i < width; i += kThreads) top = fmaxf(top, in[i]);
  top = tree_reduce(shared, top, Max{});
  if (kHasBarrier) __syncthreads();
  double own = 0;
  for (size_t i = threadIdx.x; i < width; i += kThreads) own += expf(in[i] - top);
  float const total = tree_reduce(shared, own, Sum{});
  for (size_t i = threadIdx.x; i < width; i += kThreads) out[i] = expf(in[i] - top) / total;
}

__global__ void write_table(__half const** table, __half const* first, __half const* second) {
  table[0] = first;
  table[1] = second;
}

// Joins the rows of the two tensors that the table points to.
struct Concat {
  __half const* const* table;
  __half* out;
  size_t count, width;

  __device__ void operator()(size_t i) const {
    size_t const piece = i / width;
    if (i < count) out[i] = table[piece % 2][piece / 2 * width + i % width];
  }
};

constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};  // in ascending order
constexpr bool kCanStartEarly = kArchitectures[0] >= 900;

template <bool kWaits>
__global__ void add(float const* a, float const* b, float* out, size_t count) {
#if __CUDA_ARCH__ >= 900
  if (kWaits) cudaGridDependencySynchronize();
#endif
  size_t const i = blockIdx.x * kThreads + threadIdx.x;
  if (i < count) out[i] = a[i] + b[i];
}

}  // namespace

// An RMS norm whose block size follows the width. It rounds the number of warps down, so the sum
// of squares leaves out a partial last warp.
OP(drops_partial_warp, float const* in, float* out) {
  if (rows == 0 || width == 0) return 0;
  size_t const threads = std::min<size_t>(parts(width, 4), 1024);
  unsigned const warps = fixed ? parts(threads, kWarp) : threads / kWarp;
  return launch_blocks(rms_norm, rows, threads, stream, in, out, width, warps);
}

// A slice that loads two fp16 values at once, even from an odd offset, where that is misaligned.
OP(misaligned_pairs, __half const* in, __half* out) {
  if (width % 2 != 0) return cudaErrorInvalidValue;
  if (rows == 0 || width == 0) return 0;
  size_t const kept = width / 2, blocks = blocks_for(rows * parts(kept, 2));
  return fixed ? launch(blocks, stream, SecondHalf<true>{in, out, rows, kept})
               : launch(blocks, stream, SecondHalf<false>{in, out, rows, kept});
}

// Merges maxima with an integer atomic on a float's bits. Negative floats are in reverse order
// there, so a row with only negative values keeps the starting value.
OP(max_of_float_bits, float const* in, float* out) {
  if (rows == 0) return 0;
  cudaError_t const status = launch(blocks_for(rows), stream, Fill<float>{out, rows, -INFINITY});
  if (status != cudaSuccess || width == 0) return status;
  size_t const blocks = rows * parts(width, kChunk);
  return launch_blocks(row_max, blocks, kThreads, stream, in, out, width, fixed);
}

// Scales each row to the range of fp8. A row of zeros gets an infinite scale, and becomes NaN.
OP(scale_of_zero_row, float const* in, float* out) {
  if (rows == 0 || width == 0) return 0;
  return launch_blocks(scale_for_fp8, rows, kThreads, stream, in, out, width, fixed);
}

// A softmax whose two reductions use one shared array, with no barrier between them. A fast warp
// can put its sum where a slow warp has yet to read the maximum.
OP(reuses_shared_memory, float const* in, float* out) {
  if (rows == 0 || width == 0) return 0;
  auto* const kernel = fixed ? softmax<true> : softmax<false>;
  return launch_blocks(kernel, rows, kThreads, stream, in, out, width);
}

// A concatenation that uploads its table of pointers from a local vector. A CUDA graph keeps the
// vector's address, and reads the freed memory at each replay.
OP(uploads_from_local, __half const* a, __half const* b, __half* out) {
  size_t const count = 2 * rows * width, bytes = 2 * sizeof a;
  if (count == 0) return 0;
  __half const** table;
  cudaError_t status = cudaMallocAsync(&table, bytes, stream);
  if (status != cudaSuccess) return status;
  if (fixed) {
    status = launch_blocks(write_table, 1, 1, stream, table, a, b);
  } else {
    std::vector<__half const*> const local{a, b};
    status = cudaMemcpyAsync(table, local.data(), bytes, cudaMemcpyHostToDevice, stream);
  }
  if (status == cudaSuccess) {
    status = launch(blocks_for(count), stream, Concat{table, out, count, width});
  }
  cudaError_t const freed = cudaFreeAsync(table, stream);
  return status != cudaSuccess ? status : freed;
}

// An addition that may start before the previous kernel ends (programmatic dependent launch), and
// never waits for it. After a kernel that lets it start early, it reads unfinished inputs.
OP(starts_without_waiting, float const* a, float const* b, float* out) {
  size_t const count = rows * width;
  if (count == 0) return 0;
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks_for(count));
  config.blockDim = dim3(kThreads);
  config.stream = stream;
  config.attrs = &early;
  config.numAttrs = kCanStartEarly ? 1 : 0;
  return cudaLaunchKernelEx(&config, fixed ? add<true> : add<false>, a, b, out, count);
}
