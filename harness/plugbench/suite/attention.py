"""Mllama's masked cross-attention: its plan, its float64 reference, and PyTorch's own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from plugbench.core.plan import Array, Computed, Plan, Region, Step, Tensor, Write
from plugbench.hosts.pytorch import TorchHost

KV_HEADS, GROUP, HEAD_SIZE = 8, 4, 128
IMAGE_TOKENS = 6404


def _parts(queries: int, keys: int) -> list[tuple[slice, slice]]:
    """Each image's queries, and the keys that they see: all but its last tile, which is padding."""
    images = max(keys // IMAGE_TOKENS, 1)
    each = keys // images
    return [
        (
            slice(queries * image // images, queries * (image + 1) // images),
            slice(each * image, each * image + each - each // 4),
        )
        for image in range(images)
    ]


def _mask(queries: int, keys: int) -> Array:
    mask = np.full((queries, keys), -np.inf, np.float32)
    for rows, columns in _parts(queries, keys):
        mask[rows, columns] = 0
    return mask


def reference(q: Array, k: Array, v: Array) -> Array:
    """In float64. The heads of a group have the same keys and values."""
    out = np.empty(q.shape, np.float64)
    for rows, columns in _parts(q.shape[2], k.shape[2]):
        for head in range(KV_HEADS):
            keys, values = (t[head, 0, columns].astype(np.float64) for t in (k, v))
            scores = q[head, :, rows].astype(np.float64) @ keys.T / np.sqrt(HEAD_SIZE)
            weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
            out[head, :, rows] = weights @ values / weights.sum(axis=-1, keepdims=True)
    return out


def plan(*given: Tensor) -> Plan:
    q, k, v = views = [replace(view, noise="convertible") for view in given]
    size = q.shape[2], k.shape[2]
    mask = Tensor(
        name="mask", dtype=q.dtype, shape=size, direction="in", values=lambda _: _mask(*size)
    )
    out = Tensor(name="attended", dtype=q.dtype, shape=q.shape, direction="out")

    def expected(inputs: Mapping[str, Array]) -> Array:
        return reference(*(view.elements_in(inputs[view.name]) for view in views))

    # A result is a mean of values of about 1, whose rounding errors do not cancel as they do.
    typical, rtol = min(size[1], IMAGE_TOKENS) ** -0.5 * 2, q.dtype.rtol / 2
    computed = Computed(expected, (rtol, rtol * typical))
    return Plan(
        tensors=(q, k, v, mask, out),
        steps=(Step(inputs=("q", "k", "v", "mask"), outputs=(out.name,)),),
        writes=(Write(out.name, Region(out.nbytes), computed),),
        bytes_read=out.nbytes + mask.nbytes + 2 * k.elements // GROUP * k.dtype.itemsize,
        cpu_max_tensor_bytes=8 << 20,
    )


def attend(host: TorchHost, q: Any, k: Any, v: Any) -> None:
    mask = host.tensors["mask"][None, None]
    attended = host.torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask)
    host.tensors["attended"].copy_(attended)
