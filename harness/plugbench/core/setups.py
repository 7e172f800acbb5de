"""What the name of a host, with the set-up after its dot, stands for."""

from dataclasses import dataclass, replace
from typing import Literal

from plugbench.core import formats
from plugbench.core.dtypes import INT32
from plugbench.core.plan import Terms


@dataclass(frozen=True, kw_only=True)
class Setup:
    host: Literal["direct", "plugin", "engine", "callable", "torch"] = "direct"
    terms: Terms = Terms()  # noqa: RUF009

    typing: Literal["weak", "strong", "pinned", "exact"] = "weak"
    """A pinned engine lets the plugin accept only the types and formats that the network names.
    An exact one does the same for a user's plugin, by allowing no reformat."""
    fp16_flag: bool = False
    behind_abs: bool = False
    """A layer comes before the plugin, which leaves positive inputs as they are."""
    probed: bool = False
    """The plugin's own output buffers are poisoned just before it runs."""
    peer_is_current: bool = False
    """The variant is called with a second device current, and its tensors on the first."""


# A builder may convert any float, which a NaN's payload would not survive.
_WEAK = Setup(host="engine", terms=Terms(noise="convertible"))
_BEHIND_ABS = replace(_WEAK, terms=Terms(noise="positive"), behind_abs=True)

ALL = {
    "direct": Setup(),
    "direct.chw2": Setup(terms=Terms(format=formats.CHW2)),
    "direct.peer": Setup(peer_is_current=True),
    "plugin": Setup(host="plugin"),
    "torch": Setup(host="torch"),
    "callable": Setup(host="callable"),
    "engine": Setup(host="engine", typing="exact"),
    "engine.pinned": replace(_WEAK, typing="pinned"),
    "engine.weak": _WEAK,
    "engine.weak-fp16": replace(_WEAK, fp16_flag=True),
    "engine.strong": replace(_WEAK, typing="strong"),
    # Only `plugbench diagnose` uses these.
    "direct.int32-ids": Setup(terms=Terms(index_type=INT32)),
    "engine.pinned-chw2": replace(
        _WEAK, typing="pinned", terms=replace(_WEAK.terms, format=formats.CHW2)
    ),
    "engine.weak-abs": _BEHIND_ABS,
    "engine.weak-abs-probed": replace(_BEHIND_ABS, probed=True),
}


def of(host: str) -> Setup:
    """One from a later release asks for nothing."""
    return ALL.get(host, ALL["direct"])
