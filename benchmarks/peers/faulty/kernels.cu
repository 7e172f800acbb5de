// CUDA functions with one fault each. `fixed` gives the correct twin.
#include <algorithm>

#include "threads.cuh"

#define OP(name) \
  extern "C" int name(float* in, float* out, size_t count, cudaStream_t stream, bool fixed)

namespace {

struct StridedCopy {
  float const* in;
  float* out;
  size_t count, stride;

  __host__ __device__ void operator()(size_t thread) const {
    for (size_t i = thread; i < count; i += stride) out[i] = in[i];
  }
};

// Each thread copies 64 bytes.
template <typename Offset>
struct ChunkCopy {
  float const* in;
  float* out;
  size_t bytes;

  __host__ __device__ void operator()(size_t thread) const {
    auto const offset = static_cast<size_t>(static_cast<Offset>(thread * 64));
    for (size_t at = offset; at < bytes && at < offset + 64; at += 4) out[at / 4] = in[at / 4];
  }
};

// Loads the next element too, and has no use for it at the end.
struct Prefetching {
  float const volatile* in;
  float* out;
  size_t count, readable;

  __host__ __device__ void operator()(size_t i) const {
    if (i >= count) return;
    float const own = in[i], next = i + 1 < readable ? in[i + 1] : 0;
    out[i] = own == own ? own : next;
  }
};

// Counts the positive inputs.
struct Count {
  float const* in;
  float* out;
  size_t count;
  bool is_atomic;

  __host__ __device__ void operator()(size_t i) const {
    if (i >= count || !(in[i] > 0)) return;
#ifdef __CUDA_ARCH__
    if (is_atomic) {
      atomicAdd(out, 1.0f);
      return;
    }
#endif
    *out += 1;
  }
};

}  // namespace

OP(pointer_by_bytes) {
  size_t const half = count / 2, offset = fixed ? half * sizeof(float) : half;
  if (cudaError_t const status = copy(out, in, half * sizeof(float), stream)) return status;
  return copy(reinterpret_cast<char*>(out) + offset, reinterpret_cast<char*>(in) + offset,
              (count - half) * sizeof(float), stream);
}

OP(capped_grid) {
  if (count == 0) return 0;
  size_t const blocks = std::min<size_t>(blocks_for(count), 8192);
  return launch(blocks, stream, StridedCopy{in, out, count, fixed ? blocks * kThreads : count});
}

OP(offsets_of_32_bits) {
  if (count == 0) return 0;
  size_t const bytes = count * sizeof(float), blocks = blocks_for((bytes + 63) / 64);
  return fixed ? launch(blocks, stream, ChunkCopy<int64_t>{in, out, bytes})
               : launch(blocks, stream, ChunkCopy<int32_t>{in, out, bytes});
}

OP(reads_past_end) {
  if (count == 0) return 0;
  return launch(blocks_for(count), stream, Prefetching{in, out, count, count + !fixed});
}

OP(overwrites_input) {
  if (count == 0) return 0;
  float* const result = fixed ? out : in;
  if (cudaError_t const status = launch(blocks_for(count), stream, Scale{in, result, count, 2})) {
    return status;
  }
  return fixed ? cudaSuccess : copy(out, result, count * sizeof(float), stream);
}

OP(races) {
  if (cudaError_t const status = cudaMemset2DAsync(out, 4, 0, 4, 1, stream)) return status;
  return count ? launch(blocks_for(count), stream, Count{in, out, count, fixed}) : cudaSuccess;
}

#ifdef __CUDACC__

OP(waits) {
  if (cudaError_t const status = copy(out, in, count * sizeof(float), stream)) return status;
  return fixed ? cudaSuccess : cudaStreamSynchronize(stream);
}

OP(allocates) {
  if (count == 0) return 0;
  size_t const bytes = count * sizeof(float);
  if (fixed) return copy(out, in, bytes, stream);
  void* staging;
  if (cudaError_t const status = cudaMalloc(&staging, bytes)) return status;
  copy(staging, in, bytes, stream);
  copy(out, staging, bytes, stream);
  return cudaFree(staging);
}

#endif
