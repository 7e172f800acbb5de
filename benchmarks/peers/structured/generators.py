"""The integers that belong together. plugbench draws the floats."""

import numpy as np
from numpy.typing import NDArray

PAGE = 16

_Made = dict[str, NDArray[np.int64]]


def pages(rng: np.random.Generator, B: int, L: int) -> _Made:
    """B sequences of up to L pages. A third of them end with a page, and a third start one."""
    in_last = np.choose(rng.integers(3, size=B), [PAGE, 1, rng.integers(1, PAGE, B)])
    lengths = PAGE * rng.integers(L // 2, L, B) + in_last
    lengths[:1] = PAGE * L
    table = rng.permutation(B * L).reshape(B, L)
    return {"cu_seqlens_q": np.arange(B + 1), "seqused_k": lengths, "block_table": table}


def slots(rng: np.random.Generator, T: int, P: int) -> _Made | None:
    """T tokens continue a sequence over shuffled pages. The last eighth is padding."""
    if T > PAGE * P:
        return None
    places = rng.integers(PAGE * P - T + 1) + np.arange(T)
    found = PAGE * rng.permutation(P)[places // PAGE] + places % PAGE
    found[T - T // 8 :] = -1
    return {"slot_mapping": found}


def ends(rng: np.random.Generator, T: int, E: int) -> _Made:
    """Where the rows of each expert end. A quarter of the experts have none."""
    used = rng.permutation(E)[(E + 2) // 4 :]
    return {"offs": np.bincount(rng.choice(used, T), minlength=E).cumsum()}
