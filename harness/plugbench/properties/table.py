"""The table of properties."""

from collections.abc import Iterable

from plugbench.core.errors import UsageError
from plugbench.core.finding import CHECKS as PROPERTIES
from plugbench.core.finding import TRIALS

__all__ = ["PROPERTIES", "SKIPPABLE", "TRIALS", "skipped"]
SKIPPABLE = (
    "fences",
    "repeats",
    "late-inputs",
    "graph",
    "reshape",
    "inputs",
    "other-values",
    "joined",
    "shared-memory",
    *TRIALS,
    "widths",
    "large",
    "shrinking",
    "timing",
)
_SKIPPED_BY_FINDING = {
    kind: name for name, check in PROPERTIES.items() for kind in check.kinds if name in SKIPPABLE
}


def skipped(names: Iterable[str]) -> frozenset[str]:
    lowered = map(str.lower, names)
    checks = [_SKIPPED_BY_FINDING.get(name, name) for name in lowered]  # type: ignore[call-overload]
    if unknown := [name for name in checks if name not in SKIPPABLE]:
        raise UsageError(f"{unknown[0]!r} cannot be skipped. Use any of: {' '.join(SKIPPABLE)}.")
    return frozenset(checks)
