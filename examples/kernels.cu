// plugbench's kernels, as a plugin's enqueue would call them. It needs only the headers:
//
//   nvcc -std=c++17 -arch=native -I plugin_src examples/kernels.cu -o kernels && ./kernels
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "plugbench/copy_paged.cuh"
#include "plugbench/copy_rows.cuh"
#include "plugbench/copy_strided.cuh"
#include "plugbench/rank_by_key.cuh"

namespace {

using Values = std::vector<int32_t>;
constexpr int64_t kBytes = sizeof(int32_t);

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(status));
  std::exit(2);
}

class Buffer {
 public:
  explicit Buffer(Values const& values) : count_(values.size()) {
    check(cudaMalloc(&data, count_ * kBytes));
    check(cudaMemcpy(data, values.data(), count_ * kBytes, cudaMemcpyHostToDevice));
  }
  Buffer(Buffer const&) = delete;
  ~Buffer() { cudaFree(data); }

  bool holds(Values const& expected) const {
    Values found(count_);
    check(cudaMemcpy(found.data(), data, count_ * kBytes, cudaMemcpyDeviceToHost));
    return found == expected;
  }

  int32_t* data = nullptr;

 private:
  size_t count_;
};

// The last two columns of a [2, 3] matrix, transposed.
bool pack_a_view(cudaStream_t stream) {
  Buffer const matrix({1, 2, 3, 4, 5, 6}), packed(Values(4));
  plugbench::StridedCopy const copy{packed.data, matrix.data + 1, kBytes, 2,
                                    {2, 2},      {2, 1},          {1, 3}};
  check(plugbench::copy_strided(&copy, 1, stream));
  return packed.holds({2, 5, 3, 6});
}

// Slots 2 and 0 of each of two layers, which have three slots of one value.
bool gather_state(cudaStream_t stream) {
  Buffer const first({10, 11, 12}), second({20, 21, 22}), batch(Values(4));
  void* const layers[] = {first.data, second.data};
  int32_t const slots[] = {2, 0};
  plugbench::PagedCopy copy{};
  copy.direction = plugbench::PagedCopy::gather;
  copy.layers = layers;
  copy.layer_count = 2;
  copy.slot_count = 3;
  copy.slot_bytes = copy.slot_stride = kBytes;
  copy.slots = slots;
  copy.row_count = 2;
  copy.batch = batch.data;
  copy.batch_row_stride = kBytes;
  copy.batch_layer_stride = 2 * kBytes;
  check(plugbench::copy_paged(&copy, 1, stream));
  return batch.holds({12, 10, 22, 20});
}

// Three tokens of one value go to two of three experts each, and come back.
bool route_tokens(cudaStream_t stream) {
  Buffer const tokens({7, 8, 9}), experts({2, 0, 0, 1, 1, 2});
  Buffer const map(Values(6)), sorted(Values(6)), back(Values(6));
  check(plugbench::rank_by_key(map.data, nullptr, experts.data, 6, 3, stream));
  check(plugbench::scatter_rows({sorted.data, 6, kBytes}, {tokens.data, 3, kBytes}, kBytes,
                                map.data, 2, stream));
  check(plugbench::gather_rows({back.data, 6, kBytes}, {sorted.data, 6, kBytes}, kBytes, map.data,
                               stream));
  return sorted.holds({7, 8, 8, 9, 7, 9}) && back.holds({7, 7, 8, 8, 9, 9});
}

}  // namespace

int main() {
  bool const is_right = pack_a_view(nullptr) && gather_state(nullptr) && route_tokens(nullptr);
  std::puts(is_right ? "All three are right." : "A result is wrong.");
  return is_right ? 0 : 1;
}
