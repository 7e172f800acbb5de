"""Whether this PyTorch's attention still fails on Mllama's views, as in vLLM pull request 9626.

In torch 2.11 it crashes only with the memory-efficient kernel, and a view that spans over 2³¹
elements. We do not know whether this is the crash that the pull request cured.
"""

import contextlib
import importlib
import itertools
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from common import Figure
from plugbench.device.discovery import DeviceInfo
from plugbench.suite.attention import GROUP, HEAD_SIZE, IMAGE_TOKENS, KV_HEADS

_BACKENDS = {"its own choice": None, "the memory-efficient kernel": "EFFICIENT_ATTENTION"}
# Five images are that request's example. With 64, V's view spans more than 2³¹ elements.
_SIZES = ((128, 5), (4096, 64))


def _failure(ordinal: int, backend: str | None, queries: int, images: int) -> str | None:
    torch = importlib.import_module("torch")
    kernels = importlib.import_module("torch.nn.attention")
    torch.manual_seed(0)
    like = {"device": f"cuda:{ordinal}", "dtype": torch.bfloat16}
    keys, kv_width = images * IMAGE_TOKENS, KV_HEADS * HEAD_SIZE
    widths = [GROUP * kv_width, kv_width, kv_width]
    q = torch.randn(queries, sum(widths), **like).split(widths, -1)[0]
    _, k, v = torch.randn(keys, sum(widths), **like).split(widths, -1)
    views = [q.view(queries, KV_HEADS, GROUP, HEAD_SIZE).permute(1, 2, 0, 3)] + [
        t.view(keys, KV_HEADS, 1, HEAD_SIZE).permute(1, 2, 0, 3).expand(-1, GROUP, -1, -1)
        for t in (k, v)
    ]
    mask = torch.full((1, 1, queries, keys), -torch.inf, **like)
    mask[..., -IMAGE_TOKENS:] = 0
    attend = torch.nn.functional.scaled_dot_product_attention
    chosen = backend and kernels.sdpa_kernel(getattr(kernels.SDPBackend, backend))
    with chosen or contextlib.nullcontext():
        expected = attend(*(view.contiguous() for view in views), attn_mask=mask).cpu()
        try:
            found = attend(*views, attn_mask=mask).cpu()
        except RuntimeError as error:
            return str(error).partition("\n")[0]
    is_same = torch.allclose(found.float(), expected.float(), rtol=0.02, atol=2e-3)
    return None if is_same else "the result differs from that of contiguous tensors"


def measure(info: DeviceInfo) -> Iterator[Figure]:
    assert info.ordinal is not None
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as pools:
        trials = {}
        for (name, backend), size in itertools.product(_BACKENDS.items(), _SIZES):
            pool = pools.enter_context(ProcessPoolExecutor(1, spawn))  # a fault costs its context
            trials[(name, *size)] = pool.submit(_failure, info.ordinal, backend, *size)
    for (name, queries, images), trial in trials.items():
        failure = trial.result()
        yield Figure(
            name=f"failures on the views, with {name}, {queries} queries and {images} images",
            value=int(failure is not None),
            unit="",
            detail=failure or "the same result as after .contiguous()",
        )
