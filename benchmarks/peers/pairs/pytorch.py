"""Ordinary PyTorch computations. The rule for numbers was tuned on these."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional as F

from pairs.pair import Op, Pair

Tensor = Any

ROWS = {"B": (4096, 16), "H": (4096, 512)}
_HEADS = {"N": (8, 2), "T": (2048, 96), "D": (128, 64)}
_PRODUCT = {"M": (2048, 48), "K": (4096, 1024), "N": (2048, 32)}


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def _sees_one_more(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    mask = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril(1)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def _scores_too_high(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1.02 * q.shape[-1] ** -0.5)


def _without_last(x: Tensor, axis: int = -1) -> Tensor:
    kept = x.clone()
    kept.select(axis, -1).zero_()
    return kept


def _in_fp8(out: Any, scale: float = 1.0, *, drops: bool = False) -> Op:
    def product(a: Tensor, b: Tensor) -> Tensor:
        one = torch.ones((), device=a.device)
        a = _without_last(a.view(torch.uint8)).view(a.dtype) if drops else a
        return torch._scaled_mm(a, b.T, one * scale, one, out_dtype=out)

    return product


def rms_norm(epsilon: float) -> Op:
    return lambda x, w: F.rms_norm(x, w.shape, w, epsilon)


def layer_norm(epsilon: float) -> Op:
    return lambda x, w, b: F.layer_norm(x, w.shape, w, b, epsilon)


def _mlp(scale: float) -> Op:
    return lambda x, gate, up, down: (F.silu(x @ gate.T) * (x @ up.T) * scale) @ down.T


def _convolution(x: Tensor, w: Tensor) -> Tensor:
    return F.conv2d(x, w, padding=1)


def _pairs() -> Iterator[Pair]:
    for t in ("fp16", "bf16"):
        qkv = " ".join(f"{name}:{t}:1xNxTxD" for name in "qkv")
        yield Pair(f"attention, {t}", qkv, _HEADS, attention, "mask off by one", _sees_one_more)
        yield Pair(f"attention, {t}", qkv, _HEADS, attention, "scale 2% off", _scores_too_high)
    for t in ("fp32", "fp16", "bf16"):
        yield Pair(
            f"product, {t}",
            f"a:{t}:MxK b:{t}:KxN",
            _PRODUCT,
            torch.matmul,
            "last term dropped",
            lambda a, b: _without_last(a) @ b,
        )
    for name, out, fault, wrong in (
        ("fp32", torch.float32, "last term dropped", _in_fp8(torch.float32, drops=True)),
        ("bf16", torch.bfloat16, "scale 2% off", _in_fp8(torch.bfloat16, 1.02)),
    ):
        yield Pair(
            f"product, fp8 to {name}",
            "a:fp8:MxK b:fp8:NxK",
            _PRODUCT,
            _in_fp8(out),
            fault,
            wrong,
            lambda a, b: a @ b.T,
            needs_gpu=True,
        )
    for t in ("fp32", "fp16", "bf16"):
        x, w = f"x:{t}:BxH", f"w:{t}:H"
        yield Pair(f"RMS norm, {t}", f"{x} {w}", ROWS, rms_norm(1e-6), "no epsilon", rms_norm(0))
        yield Pair(
            f"layer norm, {t}",
            f"{x} {w} b:{t}:H",
            ROWS,
            layer_norm(1e-5),
            "no epsilon",
            layer_norm(0),
        )
        yield Pair(
            f"softmax, {t}",
            x,
            ROWS,
            lambda x: x.softmax(-1),
            "scale 2% off",
            lambda x: (1.02 * x).softmax(-1),
        )
        yield Pair(
            f"cumsum, {t}",
            x,
            ROWS,
            lambda x: x.cumsum(-1),
            "last term dropped",
            lambda x: _without_last(x).cumsum(-1),
        )
        yield Pair(
            f"index_add, {t}",
            f"x:{t}:RxH at:int64:M y:{t}:MxH",
            {"R": (1024, 12), "M": (16384, 96), "H": (1024, 64)},
            lambda x, at, y: x.index_add(0, at, y),
            "last term dropped",
            lambda x, at, y: x.index_add(0, at[:-1], y[:-1]),
        )
    for t in ("fp16", "bf16"):
        weights = " ".join(
            f"{w}:{t}:{shape}:-0.03..0.03"
            for w, shape in (("gate", "IxH"), ("up", "IxH"), ("down", "HxI"))
        )
        sizes = {"B": (512, 16), "H": (2048, 256), "I": (5632, 384)}
        yield Pair(
            f"gated MLP, {t}", f"x:{t}:BxH {weights}", sizes, _mlp(1), "scale 2% off", _mlp(1.02)
        )
    yield Pair(
        "convolution, tf32",
        "x:fp32:BxCxSxS w:fp32:CxCx3x3",
        {"B": (16, 2), "C": (128, 8), "S": (56, 12)},
        _convolution,
        "last term dropped",
        lambda x, w: _convolution(x, _without_last(w.flatten(1)).view_as(w)),
        options={"precision": "tf32"},
    )


PAIRS = tuple(_pairs())
