"""What each op computes, in plain PyTorch."""

import torch
from torch import Tensor


def _segments(ends: Tensor, rows: int) -> Tensor:
    """The segment of each row."""
    return torch.searchsorted(ends.long(), torch.arange(rows, device=ends.device), right=True)


def varlen(query: Tensor, key: Tensor, value: Tensor, cu_seq_q: Tensor, cu_seq_k: Tensor) -> Tensor:
    """A query whose sequence has no keys gives zeros."""
    is_apart = _segments(cu_seq_q[1:], len(query))[:, None] != _segments(cu_seq_k[1:], len(key))
    scores = torch.einsum("thd,shd->hts", query, key) * query.shape[-1] ** -0.5
    weights = scores.masked_fill(is_apart, -torch.inf).softmax(-1).masked_fill(is_apart, 0)
    return torch.einsum("hts,shd->thd", weights, value)


def paged_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    seqused_k: Tensor,
    block_table: Tensor,
    *_: None,
) -> Tensor:
    """Each sequence has one query."""
    keys, values = (cache[block_table.long()].flatten(1, 2) for cache in (k, v))
    is_past = torch.arange(keys.shape[1], device=q.device) >= seqused_k[:, None]
    groups = q.unflatten(1, (k.shape[2], q.shape[1] // k.shape[2]))
    scores = torch.einsum("bhgd,bshd->bhgs", groups, keys) * q.shape[-1] ** -0.5
    weights = scores.masked_fill(is_past[:, None, None], -torch.inf).softmax(-1)
    values = values.masked_fill(is_past[..., None, None], 0)
    return torch.einsum("bhgs,bshd->bhgd", weights, values).flatten(1, 2)


def append(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> None:
    is_token = slot_mapping >= 0
    slots, size = slot_mapping[is_token], key_cache.shape[1]
    key_cache[slots // size, slots % size] = key[is_token]
    value_cache[slots // size, slots % size] = value[is_token]


def moe(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
    """Every expert computes every token, and the chosen ones are summed."""
    gate, up = torch.einsum("th,eih->tei", x, gate_up).chunk(2, -1)
    each = torch.einsum("tei,ehi->teh", torch.nn.functional.silu(gate) * up, down)
    return (each.take_along_dim(experts.long()[..., None], 1) * weights[..., None]).sum(1)


def grouped(mat_a: Tensor, mat_b: Tensor, offs: Tensor) -> Tensor:
    each = torch.einsum("tk,ekn->ten", mat_a, mat_b)
    return each[torch.arange(len(mat_a), device=offs.device), _segments(offs, len(mat_a))]


def int4(
    x: Tensor, w_q_packed: Tensor, w_s: Tensor, w_zp: None, weight_bias: int, group_size: int
) -> Tensor:
    """Each int32 holds eight rows of a column, the first in its lowest bits."""
    shifts = torch.arange(0, 32, 4, device=x.device)[:, None]
    codes = ((w_q_packed[:, None] >> shifts) & 15).flatten(0, 1)
    return x @ ((codes - weight_bias).to(x.dtype) * w_s.repeat_interleave(group_size, 0))


def mxfp4(x: Tensor, w: Tensor, scales: Tensor) -> Tensor:
    return x @ (w.to(x.dtype) * scales.to(x.dtype).repeat_interleave(32, 1)).T
