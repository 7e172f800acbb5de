// Launches one of plugbench's tuned kernels. A macro names it, so that only that one is compiled.
#include "plugbench/copy_rows.cuh"
#include "plugbench/copy_strided.cuh"
#include "plugbench/rank_by_key.cuh"

// `sizes` has the bytes of an element, and then each tensor's shape.
extern "C" int run(void* const* tensors, int64_t const* sizes, cudaStream_t stream) {
#if defined(GATHER_ROWS)
  int64_t const row = sizes[0] * sizes[2];
  return plugbench::gather_rows({tensors[2], sizes[3], row}, {tensors[0], sizes[1], row}, row,
                                static_cast<int32_t*>(tensors[1]), stream);
#elif defined(SCATTER_ROWS)
  int64_t const row = sizes[0] * sizes[2];
  return plugbench::scatter_rows({tensors[0], sizes[1], row}, {tensors[1], sizes[3], row}, row,
                                 static_cast<int32_t*>(tensors[2]), 2, stream);
#elif defined(RANK_BY_KEY)
  return plugbench::rank_by_key(static_cast<int32_t*>(tensors[1]), nullptr,
                                static_cast<int32_t*>(tensors[0]), sizes[1], 20, stream);
#else
  int64_t const b = sizes[1], t = sizes[2], n = sizes[3], d = sizes[4], r = 3;
  plugbench::StridedCopy const copy{tensors[1],
                                    tensors[0],
                                    static_cast<size_t>(sizes[0]),
                                    5,
                                    {b, n, r, t, d},
                                    {n * r * t * d, r * t * d, t * d, d, 1},
                                    {t * n * d, d, 0, n * d, 1}};
  return plugbench::copy_strided(&copy, 1, stream);
#endif
}
