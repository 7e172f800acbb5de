// How much memory this process has from malloc, to the byte.
#include <malloc.h>

#include "core/runtime.h"

PLUGBENCH_EXPORT size_t pb_heap_bytes() {
#if __GLIBC_PREREQ(2, 33)
  struct mallinfo2 const info = mallinfo2();
  return info.uordblks + info.hblkhd;
#else
  struct mallinfo const info = mallinfo();
  return size_t{static_cast<unsigned>(info.uordblks)} + static_cast<unsigned>(info.hblkhd);
#endif
}
