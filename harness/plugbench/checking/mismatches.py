"""Says of wrong values what they were, and whether a tolerance would have let them pass."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plugbench.checking import elements
from plugbench.checking.trial import Trial
from plugbench.plan import Array
from plugbench.result import Finding

_NEAR = 0.1
"""An error beyond this share of the largest expected value is no matter of tolerance."""


def with_values(finding: Finding, trial: Trial, results: Sequence[Array]) -> Finding:
    names = [tensor.name for tensor in trial.outputs]
    if finding.kind != "wrong-values" or finding.tensor not in names:
        return finding
    position, index = names.index(finding.tensor), tuple(finding.first_index or ())
    got, wanted = results[position], trial.expected[position]
    more = f" There it gave {got[index]!s}, and {wanted[index]!s} is expected."
    if elements.is_float(trial.outputs[position].dtype):
        with np.errstate(all="ignore"):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            error = np.where(is_same, 0, np.abs(got - wanted)).max()
        if 0 < error < _NEAR * np.abs(wanted[np.isfinite(wanted)]).max(initial=0):
            more += f" It would pass with atol={error * 1.06:.2g}."  # two digits, rounded up
    return replace(finding, message=finding.message + more)
