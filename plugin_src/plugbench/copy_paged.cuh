// Gathers and scatters slots of paged state, for all layers in one launch.
#pragma once

#include <algorithm>

#include "plugbench/words.cuh"

namespace plugbench {

// Between row r of layer l of `batch`, and slot slots[r] of layers[l]. Strides count bytes. The two
// arrays are in host memory and are read before the call returns, so a graph keeps their values.
struct PagedCopy {
  enum Direction { gather, scatter };

  Direction direction;
  size_t slot_bytes;
  void* const* layers;
  int64_t layer_count;
  int64_t slot_count;  // in each layer
  int64_t slot_stride;
  int32_t const* slots;
  int64_t row_count;
  void* batch;
  int64_t batch_layer_stride;
  int64_t batch_row_stride;
};

namespace detail {

// What fits in a kernel's 4 KiB of arguments, so that no table need be copied to the device.
constexpr int kPagedPerLaunch = 4, kPieceLayers = 64, kPieceRows = 64;

struct PagedPiece {
  char* batch;
  int64_t batch_layer_stride, batch_row_stride, slot_stride;
  uint64_t slot_bytes;
  uint32_t layer_count, row_count;
  DivisorOf<uint32_t> by_rows, by_slot_blocks;
  bool is_gather;
  int32_t slots[kPieceRows];
  char* layers[kPieceLayers];

  PagedPiece() = default;

  PagedPiece(PagedCopy const& copy, int64_t layer, int64_t row)
      : batch(static_cast<char*>(copy.batch) + layer * copy.batch_layer_stride +
              row * copy.batch_row_stride),
        batch_layer_stride(copy.batch_layer_stride),
        batch_row_stride(copy.batch_row_stride),
        slot_stride(copy.slot_stride),
        slot_bytes(copy.slot_bytes),
        layer_count(std::min<int64_t>(copy.layer_count - layer, kPieceLayers)),
        row_count(std::min<int64_t>(copy.row_count - row, kPieceRows)),
        by_rows(row_count),
        is_gather(copy.direction == PagedCopy::gather),
        slots{},
        layers{} {
    std::copy_n(copy.slots + row, row_count, slots);
    for (uint32_t i = 0; i < layer_count; ++i)
      layers[i] = static_cast<char*>(copy.layers[layer + i]);
  }

  uint64_t alignment_bits() const {
    uint64_t bits = bits_of(batch) | batch_layer_stride | batch_row_stride | slot_stride;
    for (char const* layer : layers) bits |= bits_of(layer);
    return bits | slot_bytes;
  }
};

// A block stays within one slot.
template <typename Word, unsigned Threads, unsigned PerThread>
struct PagedBody {
  static constexpr unsigned kThreads = Threads, kPerThread = PerThread;
  static constexpr size_t kBlockBytes = sizeof(Word) * kThreads * kPerThread;

  uint32_t first_blocks[kPagedPerLaunch];
  PagedPiece pieces[kPagedPerLaunch];

  __host__ __device__ void operator()(unsigned block, unsigned thread) const {
    int which = 0;
    for (int i = 1; i < kPagedPerLaunch; ++i) which += block >= first_blocks[i];
    PagedPiece const& piece = pieces[which];
    uint32_t layer = block - first_blocks[which];
    uint32_t const part = piece.by_slot_blocks.split(layer), row = piece.by_rows.split(layer);
    char* const paged = piece.layers[layer] + piece.slots[row] * piece.slot_stride;
    char* const packed =
        piece.batch + layer * piece.batch_layer_stride + row * piece.batch_row_stride;
    char const* const from = piece.is_gather ? paged : packed;
    char* const to = piece.is_gather ? packed : paged;

    uint64_t const first = part * kBlockBytes + thread * sizeof(Word);
    Word held[kPerThread] = {};
    for (unsigned i = 0; i < kPerThread; ++i) {
      uint64_t const at = first + i * kThreads * sizeof(Word);
      if (at < piece.slot_bytes) held[i] = load_word<Word>(from + at);
    }
    for (unsigned i = 0; i < kPerThread; ++i) {
      uint64_t const at = first + i * kThreads * sizeof(Word);
      if (at < piece.slot_bytes) store_word(to + at, held[i]);
    }
  }
};

template <typename Body>
cudaError_t launch_paged_as(PagedPiece const* pieces, int count, cudaStream_t stream) {
  Body body{};
  std::fill_n(body.first_blocks, kPagedPerLaunch, UINT32_MAX);
  size_t blocks = 0;
  for (int i = 0; i < count; ++i) {
    PagedPiece& piece = body.pieces[i] = pieces[i];
    size_t const slot_blocks = ceil_div(piece.slot_bytes, Body::kBlockBytes);
    if (slot_blocks > INT32_MAX) return cudaErrorInvalidValue;
    piece.by_slot_blocks = DivisorOf<uint32_t>(std::max<uint32_t>(slot_blocks, 1));
    body.first_blocks[i] = static_cast<uint32_t>(blocks);
    blocks += slot_blocks * piece.layer_count * piece.row_count;
  }
  return launch(body, blocks, stream);
}

// Many words a thread start a copy sooner, and few keep the memory busier in a long one.
inline cudaError_t launch_paged(PagedPiece const* pieces, int count, cudaStream_t stream) {
  uint64_t bits = 0, bytes = 0;
  for (int i = 0; i < count; ++i) {
    bits |= pieces[i].alignment_bits();
    bytes += pieces[i].slot_bytes * pieces[i].layer_count * pieces[i].row_count;
  }
  return with_widest_word(bits, [&](auto word) {
    using Word = decltype(word);
    return bytes <= 32 << 20 ? launch_paged_as<PagedBody<Word, 32, 8>>(pieces, count, stream)
                             : launch_paged_as<PagedBody<Word, 128, 2>>(pieces, count, stream);
  });
}

}  // namespace detail

// One launch for every four copies of up to 64 layers and 64 rows. No slot may be written twice, or
// both read and written. A slot out of range is cudaErrorInvalidValue, and then nothing is copied.
inline cudaError_t copy_paged(PagedCopy const* copies, size_t count, cudaStream_t stream) {
  for (PagedCopy const* copy = copies; copy < copies + count; ++copy) {
    auto const is_outside = [&](int32_t slot) { return slot < 0 || slot >= copy->slot_count; };
    if (copy->layer_count < 0 || copy->row_count < 0 ||
        std::any_of(copy->slots, copy->slots + copy->row_count, is_outside)) {
      return cudaErrorInvalidValue;
    }
  }
  detail::PagedPiece waiting[detail::kPagedPerLaunch];
  int held = 0;
  for (PagedCopy const* copy = copies; copy < copies + count; ++copy) {
    for (int64_t layer = 0; layer < copy->layer_count; layer += detail::kPieceLayers) {
      for (int64_t row = 0; row < copy->row_count; row += detail::kPieceRows) {
        waiting[held++] = detail::PagedPiece(*copy, layer, row);
        if (held < detail::kPagedPerLaunch) continue;
        if (cudaError_t const status = detail::launch_paged(waiting, held, stream)) return status;
        held = 0;
      }
    }
  }
  return detail::launch_paged(waiting, held, stream);
}

}  // namespace plugbench
