"""Ops whose inputs belong together, each with a faulty sibling, and generators for them."""

import itertools

import numpy as np

PAGES, SLOTS, COLUMNS = 32, 4, 4
APPEND = (
    f"cache:fp16:{PAGES}x{SLOTS}x8 new:fp16:Tx8 offsets:int32:B+1 past:int32:B "
    f"table:int32:Bx{COLUMNS}"
)


def append(cache, new, offsets, past, table, crosses_pages=True):
    cache = cache.copy()
    for row, (start, stop) in enumerate(itertools.pairwise(offsets)):
        at = past[row] + np.arange(stop - start)
        page = table[row, (at if crosses_pages else past[row]) // SLOTS]
        cache[page, at % SLOTS] = new[start:stop]
    return cache


def append_within_a_page(cache, new, offsets, past, table):
    return append(cache, new, offsets, past, table, crosses_pages=False)


def append_inputs(rng, B, T):
    if not 0 < B <= PAGES // COLUMNS or T > 12:
        return None
    return {
        "offsets": [0, *np.sort(rng.integers(0, T + 1, B - 1)), T],
        "past": rng.integers(0, SLOTS, B),
        "table": rng.permutation(PAGES)[: B * COLUMNS].reshape(B, COLUMNS),
    }


def segment_sums(x, offsets):
    assert offsets[0] == 0
    assert offsets[-1] == len(x)
    sums = np.zeros((len(offsets) - 1, x.shape[1]), np.float64)
    np.add.at(sums, np.repeat(np.arange(len(sums)), np.diff(offsets)), x)
    return sums.astype(x.dtype)


def loose_segment_sums(x, offsets):
    """As people write a reference: a slice past the end is no error."""
    pairs = itertools.pairwise(offsets)
    return np.array([x[a:b].sum(0) for a, b in pairs], x.dtype).reshape(-1, x.shape[1])


def attend(q, cache, lengths):
    rows = []
    for query, keys, length in zip(q, cache, lengths, strict=True):
        weights = np.exp(np.tanh(keys[:length] @ query))
        rows.append(weights @ keys[:length] / (weights.sum() or 1))
    return np.array(rows, q.dtype).reshape(q.shape)


def attend_by_mask(q, cache, lengths):
    """It reads every slot, and gives those past the length no weight."""
    weights = np.exp(np.tanh(np.einsum("bsd,bd->bs", cache, q)))
    weights = np.where(np.arange(cache.shape[1]) < lengths[:, None], weights, 0)
    total = weights.sum(1, keepdims=True)
    return (np.einsum("bs,bsd->bd", weights, cache) / np.where(total, total, 1)).astype(q.dtype)
