"""Faults around the right ops. Each imports its op when called, so that none needs another's."""

import torch
from torch import Tensor


def varlen(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor,
    max_q: int,
    max_k: int,
) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    lengths = cu_seq_k.diff() * (cu_seq_q.diff() > 0).cumprod(0)
    cu_seq_k = torch.cat([cu_seq_k[:1], lengths.cumsum(0, dtype=torch.int32)])
    return varlen_attn(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k)


def grouped(mat_a: Tensor, mat_b: Tensor, offs: Tensor) -> Tensor:
    counts = offs.diff(prepend=offs.new_zeros(1)).clamp(min=1)
    offs = counts.cumsum(0, dtype=torch.int32).clamp(max=len(mat_a))
    return torch.nn.functional.grouped_mm(mat_a, mat_b, offs=offs)


def moe(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    among_used = experts.unique(return_inverse=True)[1].int()
    return LigerFusedMoEFunction.apply(x, gate_up, down, among_used, weights)


def mxfp4(x: Tensor, w: Tensor, scales: Tensor, out: Tensor) -> None:
    from structured.mxfp4 import product

    product(x, (w << 4) | (w >> 4), scales, out)
