"""Runs a failed trial again with one thing changed, to tell one fault from another."""

import contextlib
from dataclasses import replace

from plugbench.checking import attempts, suspects
from plugbench.checking.launching import Seen
from plugbench.checking.outcomes import in_order
from plugbench.checking.sandboxes import Sandbox
from plugbench.checking.trial import Trial
from plugbench.errors import CannotRun
from plugbench.result import Finding, Kind

KINDS: tuple[Kind, ...] = ("state-lost", "stream-order", "stale-capture")
"""What a finding may become."""

_OF_LOST_STATE = {"crash", "error", "unwritten", "out-of-bounds", "wrong-values"}
_PLAIN = frozenset({"timing", "repeats", "late-inputs", "graph"})


class Experiments:
    def __init__(self, sandbox: Sandbox, *, on_gpu: bool) -> None:
        self._sandbox, self._on_gpu = sandbox, on_gpu
        self._not_lost_state: set[object] = set()

    def explain(self, trial: Trial, seen: Seen) -> Seen:
        symptom, plain = in_order(seen.findings)[0], replace(trial.with_room(), skip=_PLAIN)
        with contextlib.suppress(CannotRun):
            found = self._of_order(plain, trial.skip, symptom) or self._of_state(plain, symptom)
            if found:
                return replace(seen.with_findings(found), strays=())
        return seen

    def _is_right(self, trial: Trial) -> bool:
        return not attempts.verify(self._sandbox, trial, risky=True).findings

    def _of_order(self, plain: Trial, skipped: frozenset[str], symptom: Finding) -> Finding | None:
        """Indices or pointers that are written on another stream turn late inputs into a crash."""
        if not self._on_gpu or symptom.kind != "crash" or not self._is_right(plain):
            return None
        if "late-inputs" not in skipped and not self._is_right(
            replace(plain, skip=_PLAIN - {"late-inputs"})
        ):
            message = f"It is right until its inputs arrive late. Then: {symptom.message}"
            why = "its work is not on the stream that it was given"
            return suspects.because(Finding(kind="stream-order", message=message), "cuda-copy", why)
        if "graph" not in skipped and not self._is_right(replace(plain, skip=_PLAIN - {"graph"})):
            message = f"It is right until it is captured and replayed. Then: {symptom.message}"
            return Finding(kind="stale-capture", message=message)
        return None

    def _of_state(self, plain: Trial, symptom: Finding) -> Finding | None:
        if self._sandbox.target.host != "plugin" or symptom.kind not in _OF_LOST_STATE:
            return None
        key = symptom.kind, *(tensor.type_and_format for tensor in plain.tensors)
        if key in self._not_lost_state or not self._is_right(replace(plain, life="created")):
            self._not_lost_state.add(key)
            return None
        if self._is_right(plain):
            return None  # it comes and goes, or only the fences show it
        step = (
            "serialized and created again"
            if self._is_right(replace(plain, life="cloned"))
            else "cloned"
        )
        then = suspects.without_cause(symptom).message
        message = f"It is right as created, and not once it has been {step}. Then: {then}"
        return replace(symptom, kind="state-lost", message=message, cause=None)
