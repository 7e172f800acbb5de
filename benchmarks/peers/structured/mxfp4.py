"""A product with MXFP4 weights: fp4, with an e8m0 scale for each 32 along a row."""

import torch
import triton
import triton.language as tl

_TILE = 32


@triton.jit  # type: ignore[untyped-decorator]
def _kernel(
    x: tl.tensor, w: tl.tensor, scales: tl.tensor, out: tl.tensor, m: int, n: int, k: int
) -> None:
    tile, across, steps = tl.program_id(0).to(tl.int64), tl.cdiv(n, 32), tl.arange(0, 32)
    rows, columns = (tile // across * 32 + steps)[:, None], (tile % across * 32 + steps)[None, :]
    total = tl.zeros((32, 32), tl.float32)
    for block in range(k // 32):
        along = block * 32 + steps
        pairs = tl.load(w + columns * (k // 2) + along[:, None] // 2, columns < n, 0)
        codes = (pairs.to(tl.int32) >> (steps[:, None] % 2 * 4)) & 15
        # As fp16, a code's three low bits give 2⁻¹⁴ of its size, the subnormal 0.5 included.
        bits = (((codes & 8) << 12) | ((codes & 7) << 9)).to(tl.uint16)
        values = (bits.to(tl.float16, bitcast=True).to(tl.float32) * 16384).to(tl.float16)
        exponents = tl.load(scales + columns * (k // 32) + block, columns < n, 0)
        scale = (exponents.to(tl.int32) << 23).to(tl.float32, bitcast=True)
        total += tl.dot(tl.load(x + rows * k + along[None, :], rows < m, 0), values) * scale
    tl.store(out + rows * n + columns, total.to(tl.float16), (rows < m) & (columns < n))


def product(x: torch.Tensor, w: torch.Tensor, scales: torch.Tensor, out: torch.Tensor) -> None:
    (m, k), n = x.shape, len(w)
    tiles = triton.cdiv(m, _TILE) * triton.cdiv(n, _TILE)
    _kernel[(tiles,)](x, w, scales.view(torch.uint8), out, m, n, k)
