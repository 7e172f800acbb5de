// The public headers behind a C ABI, for test_kernels.py.
#include "plugbench/copy_paged.cuh"
#include "plugbench/copy_rows.cuh"
#include "plugbench/copy_strided.cuh"
#include "plugbench/rank_by_key.cuh"

using namespace plugbench;

extern "C" {

int strided(StridedCopy const* copies, int64_t count, cudaStream_t stream) {
  return copy_strided(copies, count, stream);
}

int paged(PagedCopy const* copies, int64_t count, cudaStream_t stream) {
  return copy_paged(copies, count, stream);
}

// With no copies, it gathers. An odd length also gets every hint that needs no earlier kernel.
int rows(Rows<void*> const* to, Rows<void const*> const* from, int64_t row_bytes,
         int32_t const* index, int64_t copies, cudaStream_t stream) {
  RowHints hints;
  hints.streams_from = hints.streams_to = hints.goes_backwards = row_bytes % 2;
  if (copies == 0) return gather_rows(*to, *from, row_bytes, index, stream, hints);
  return scatter_rows(*to, *from, row_bytes, index, copies, stream, hints);
}

int ranks(int32_t* out, int32_t const* keys, int64_t count, int64_t key_count,
          cudaStream_t stream) {
  return rank_by_key(out, nullptr, keys, count, key_count, stream);
}

uint32_t short_quotient(uint32_t number, uint32_t divisor) {
  DivisorOf<uint32_t>(divisor).split(number);
  return number;
}

uint64_t quotient(uint64_t number, uint64_t divisor) {
  Divisor(divisor).split(number);
  return number;
}
}
