"""Recognises outputs that may be right in another layout than the reference's."""

from collections.abc import Sequence

import numpy as np

from plugbench.core.plan import Array
from plugbench.oracle.numerics.expectation import is_float

_CLOSE = 0.02
_MOST_SORTED = 1 << 20
_OPTION = "`--canonical file.py:fn` names a function that"


def advice(got: Sequence[Array], exact: Sequence[Array], wrong: Sequence[int]) -> str:
    """For the results at the positions `wrong`; empty if they look like nothing that is known."""
    pairs = [(got[n], exact[n]) for n in wrong if got[n].ndim and got[n].shape == exact[n].shape]
    counts = [one for n, one in enumerate(got) if n not in wrong and one.dtype.kind in "iub"]
    if not pairs:
        return ""
    if any(all(_is_right_up_to(count, *pair) for pair in pairs) for count in counts):
        return (
            "It is right as far as another output counts. If the rest need not be written, "
            f"{_OPTION} cuts it off."
        )
    if all(_is_reordered(*pair) for pair in pairs):
        return (
            f"It has the right values in another order. If any order will do, {_OPTION} sorts them."
        )
    if all(not is_float(ours) and ours.itemsize > 1 for ours, _ in pairs) and len(pairs) < len(got):
        return f"If these are indices of tied values, {_OPTION} looks the values up."
    return ""


def _closeness(ours: Array, theirs: Array) -> Array:
    if not is_float(theirs):
        return np.asarray(ours == theirs)
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    size = np.abs(theirs[np.isfinite(theirs)])
    return np.isclose(ours, theirs, _CLOSE, _CLOSE * size.mean() / 4 if size.size else 0, True)


def _are_close(ours: Array, theirs: Array) -> bool:
    return bool(_closeness(ours, theirs).all())


def _is_reordered(ours: Array, theirs: Array) -> bool:
    if ours.size > _MOST_SORTED:
        return False
    ours, theirs = (x if x.dtype.kind in "iub" else x.astype(np.float64) for x in (ours, theirs))
    is_wrong = ~_closeness(ours, theirs)
    return (
        bool(is_wrong.any())
        and _have_same_values(ours[is_wrong], theirs[is_wrong])
        and any(_are_close(np.sort(ours, n), np.sort(theirs, n)) for n in range(ours.ndim))
    )


def _have_same_values(ours: Array, theirs: Array) -> bool:
    """Two draws of n values, once sorted, differ by about their spread over √n. These must agree
    far better."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    if not _are_close(ours, theirs):
        return False
    ours, theirs = (one[np.isfinite(theirs)].astype(np.float64) for one in (ours, theirs))
    return not ours.size or bool(np.abs(ours - theirs).mean() <= theirs.std() / ours.size**0.5 / 4)


def _is_right_up_to(count: Array, ours: Array, theirs: Array) -> bool:
    """`count` has one number, or one for each entry of the leading axes."""
    lead = ours.shape[: count.squeeze().ndim]
    if (lead != count.squeeze().shape and count.size > 1) or len(lead) >= ours.ndim:
        return False
    # A batch of one has a count that looks like a single number.
    for axis in range(len(lead), ours.ndim if count.size == 1 else len(lead) + 1):
        length = ours.shape[axis]
        if not ((count >= 0).all() and (count <= length).all() and (count < length).any()):
            continue
        is_kept = np.arange(length).reshape(-1, *[1] * (ours.ndim - axis - 1)) < count.reshape(
            *lead, *[1] * (ours.ndim - len(lead))
        )
        cut = [np.where(is_kept, one.astype(np.float64), 0) for one in (ours, theirs)]
        if count.any() and (_are_close(*cut) or _is_reordered(*cut)):
            return True
    return False
