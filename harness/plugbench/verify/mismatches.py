"""Says of wrong values what they were, and whether a tolerance would have let them pass."""

from dataclasses import replace

import numpy as np

from plugbench.core.finding import Finding
from plugbench.verify.buffers import Buffers

_NEAR = 0.1
"""An error beyond this share of the largest expected value is no matter of tolerance."""


def with_values(finding: Finding, buffers: Buffers) -> Finding:
    """The buffers hold what a launch has just left."""
    name = finding.tensor or ""
    if finding.kind != "wrong-values" or (wanted := buffers.expected(name)) is None:
        return finding
    got, index = buffers.read(name), tuple(finding.first_index or ())
    more = f" There it gave {got[index]!s}, and {wanted[index]!s} is expected."
    if buffers.plan.tensor(name).dtype.is_float:
        with np.errstate(all="ignore"):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            error = np.where(is_same, 0, np.abs(got - wanted)).max()
        if 0 < error < _NEAR * np.abs(wanted[np.isfinite(wanted)]).max(initial=0):
            more += f" It would pass with atol={error * 1.06:.2g}."  # two digits, rounded up
    return replace(finding, symptom=finding.symptom + more)
