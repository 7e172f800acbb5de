"""What each kernel computes, in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional as F

EPSILON, LEAST_PROBABILITY = 1e-5, 1e-10
GROUPS, CHUNK = 2, 32


def _normalized(x: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt()


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    first, second = x.chunk(2, -1)
    cos, sin = cos.unsqueeze(-2), sin.unsqueeze(-2)
    x.copy_(torch.cat([first * cos - second * sin, second * cos + first * sin], -1))


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def logsumexp(x: Tensor) -> Tensor:
    return x.logsumexp(-1)


def layer_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.layer_norm(x, w.shape, w, b, EPSILON)


def rms_norm(x: Tensor, w: Tensor) -> Tensor:
    return _normalized(x) * w


plain_rms_norm = rms_norm


def gemma_rms_norm(x: Tensor, w: Tensor) -> None:
    x.copy_(_normalized(x) * (1 + w))


def add_rms_norm(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    return rms_norm(x + residual, w), x + residual


def poly_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return w[0] * _normalized(x**3) + w[1] * _normalized(x**2) + w[2] * _normalized(x) + b


def modulated_rms_norm(x: Tensor, w: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return rms_norm(x, w) * (1 + scale[:, None]) + shift[:, None]


def group_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.group_norm(x, GROUPS, w, b, EPSILON)


def geglu(a: Tensor, b: Tensor) -> Tensor:
    return F.gelu(a, approximate="tanh") * b


def gelu_and_mul(x: Tensor) -> Tensor:
    return geglu(*x.chunk(2, -1))


def swiglu(a: Tensor, b: Tensor) -> Tensor:
    return F.silu(a) * b


def silu_and_mul(x: Tensor) -> Tensor:
    return swiglu(*x.chunk(2, -1))


def dynamic_tanh(x: Tensor, alpha: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return (alpha * x).tanh() * gamma + beta


def total_variation(p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """And its gradient."""
    return (p - q).abs().sum() / (2 * len(p)), (p - q).sign() / (2 * len(p))


def kl_divergence(log_q: Tensor, p: Tensor) -> Tensor:
    return (p * (p.clamp(min=LEAST_PROBABILITY).log() - log_q)).sum() / len(p)


def cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(x, target, reduction="none", label_smoothing=0.1)


def sparsemax(x: Tensor) -> Tensor:
    x = x - x.amax(-1, keepdim=True)
    counts = torch.arange(1, x.shape[-1] + 1, device=x.device)
    levels = (x.sort(-1, descending=True).values.cumsum(-1) - 1) / counts
    return (x - levels.amax(-1, keepdim=True)).clamp(min=0)


def attention_residual(blocks: Tensor, query: Tensor, w: Tensor) -> Tensor:
    weights = (rms_norm(blocks, w) @ query).softmax(0)
    return (weights[..., None] * blocks).sum(0)


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> None:
    """As in Transformers, each table holds its half twice, and the kernel reads the first."""
    for x in (q, k):
        _rotate(x, cos.chunk(2, -1)[0], sin.chunk(2, -1)[0])


def cached_rope(positions: Tensor, q: Tensor, k: Tensor, cache: Tensor) -> None:
    for x in (q, k):
        _rotate(x, *cache[positions].chunk(2, -1))


def embedding(table: Tensor, ids: Tensor) -> Tensor:
    return table[ids]


def append_to_cache(k: Tensor, v: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    keys.flatten(0, 1)[slots] = k
    values.flatten(0, 1)[slots] = v


def causal_mask(scores: Tensor) -> Tensor:
    return scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -1e9)


def mean_pooling(x: Tensor) -> Tensor:
    return torch.stack([chunk.mean(1) for chunk in x.split(CHUNK, 1)], 1)


def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(1) / 2


def cumsum_in_chunks(x: Tensor) -> Tensor:
    return torch.cat([chunk.flip(1).cumsum(1).flip(1) for chunk in x.split(CHUNK, 1)], 1)


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def paged_attention(
    q: Tensor, keys: Tensor, values: Tensor, table: Tensor, lengths: Tensor
) -> Tensor:
    k, v = (cache[table.long()].flatten(1, 2) for cache in (keys, values))
    is_past = torch.arange(k.shape[1], device=q.device) >= lengths[:, None]
    groups = q.unflatten(1, (k.shape[2], -1))
    scores = torch.einsum("bhgd,bshd->bhgs", groups, k) * q.shape[-1] ** -0.5
    weights = scores.masked_fill(is_past[:, None, None], -torch.inf).softmax(-1)
    v = v.masked_fill(is_past[..., None, None], 0)
    return torch.einsum("bhgs,bshd->bhgd", weights, v).flatten(1, 2)


def gather_rows(table: Tensor, ids: Tensor) -> Tensor:
    """An index out of range gives zeros."""
    is_inside = (ids >= 0) & (ids < len(table))
    return table[ids.where(is_inside, 0)].where(is_inside[:, None], 0)


def scatter_rows(table: Tensor, rows: Tensor, ids: Tensor) -> None:
    """Each row goes to two places. An index out of range is passed over."""
    is_inside = (ids >= 0) & (ids < len(table))
    table[ids[is_inside]] = rows.repeat_interleave(2, 0)[is_inside]


def repeat_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).repeat_interleave(3, 1)


def rank_by_key(keys: Tensor) -> Tensor:
    """Each entry's place in a stable sort, or -1 if its key is not one of the twenty."""
    is_known = (keys >= 0) & (keys < 20)
    return keys.where(is_known, 20).argsort(stable=True).argsort().where(is_known, -1).int()


def relu_squared(x: Tensor) -> Tensor:
    return x.relu().square()


def jensen_shannon(log_q: Tensor, log_p: Tensor) -> tuple[Tensor, Tensor]:
    """Each term of the loss, and its slope in `log_q`."""
    q, p = 0.75 * log_q.exp(), 0.25 * log_p.exp()
    slope = q * (log_q - (q + p).log())
    return (slope + p * (log_p - (q + p).log())) / len(q), slope / len(q)


def multimodal_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Time, height and width each have a section of the tables."""
    n = q.shape[-1] // 8
    tables = [
        torch.cat([t[0, ..., :n], t[1, ..., n : 3 * n], t[2, ..., 3 * n : 4 * n]], -1)
        for t in (cos, sin)
    ]
    for x in (q, k):
        _rotate(x, *tables)


def l2_norm(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + EPSILON).rsqrt()


def log_sigmoid(x: Tensor) -> Tensor:
    return F.logsigmoid(x) / 2


def elu_plus_one(x: Tensor) -> Tensor:
    return torch.where(x > 0, x + 1, x.exp())


def sigmoid_gate(a: Tensor, b: Tensor) -> Tensor:
    return a.sigmoid() * b


def gated_group_norm(x: Tensor, gate: Tensor, w: Tensor, b: Tensor) -> Tensor:
    groups = x.unflatten(1, (GROUPS, -1))
    return (F.layer_norm(groups, groups.shape[2:], eps=EPSILON).flatten(1) * w + b) * F.silu(gate)


def add_layer_norm(x: Tensor, residual: Tensor, w: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return layer_norm(x + residual, w, b), x + residual


def interleaved_rope(q: Tensor, k: Tensor, turns: Tensor) -> None:
    cos, sin = turns[:, None].unbind(-1)
    for x in (q, k):
        even, odd = x[..., ::2], x[..., 1::2]
        x.copy_(torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2))


def token_shift(x: Tensor) -> Tensor:
    return F.pad(x, (0, 0, 1, 0))[:, :-1] - x


def causal_convolution(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    windows = F.pad(x, (0, 0, w.shape[1] - 1, 0)).unfold(1, w.shape[1], 1)
    return F.silu((windows * w).sum(-1) + b)


def convolution_step(x: Tensor, cache: Tensor, w: Tensor, b: Tensor) -> Tensor:
    cache.copy_(torch.cat([cache[..., 1:], x[..., None]], -1))
    return F.silu((cache * w).sum(-1) + b)


def decaying_sum(x: Tensor, g: Tensor) -> Tensor:
    states = [torch.zeros_like(x[:, 0])]
    for t in range(x.shape[1]):
        states.append(g[:, t].exp() * states[-1] + x[:, t])
    return torch.stack(states[1:], 1)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> Tensor:
    state, found = q.new_zeros(*k[:, 0].shape, v.shape[-1]), []
    for t in range(q.shape[1]):
        key = k[:, t, ..., None]
        change = beta[:, t, :, None] * (v[:, t] - (key * state).sum(-2))
        state = state + key * change[..., None, :]
        found.append((q[:, t, ..., None] * state).sum(-2) / 2)
    return torch.stack(found, 1)


def gated_linear_attention(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    states = decaying_sum(k[..., None] * v[..., None, :], g[..., None])
    return (q[..., None] * states).sum(-2) / 2
