"""Runs a failed trial again with one thing changed, to tell one fault from another."""

import contextlib
from dataclasses import replace

from plugbench.checking import attempts, launching, suspects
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


def _out_of_order(when: str, symptom: Finding) -> Finding:
    finding = Finding(kind="stream-order", message=f"{when}: {symptom.message}")
    return suspects.because(finding, "cuda-copy", "its work is not on the stream that it was given")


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
        if not self._on_gpu or symptom.kind not in ("crash", "nondeterministic"):
            return None
        may_be_late = "late-inputs" not in skipped
        if symptom.kind != "crash" or not self._is_right(plain):
            if may_be_late and self._needs_default_stream(plain):
                return _out_of_order("It is right only on the default stream. On another", symptom)
            return None
        if may_be_late and not self._is_right(replace(plain, skip=_PLAIN - {"late-inputs"})):
            return _out_of_order("It is right until its inputs arrive late. Then", symptom)
        if "graph" not in skipped and not self._is_right(replace(plain, skip=_PLAIN - {"graph"})):
            message = f"It is right until it is captured and replayed. Then: {symptom.message}"
            return Finding(kind="stale-capture", message=message)
        return None

    def _needs_default_stream(self, plain: Trial) -> bool:
        """A race within a kernel would hardly spare every launch there, and hit both late ones."""
        control = replace(plain, on_default_stream=True, skip=_PLAIN - {"repeats"})
        return self._is_right(control) and not any(
            self._sandbox.ask(launching.takes_late_inputs, plain, nbytes=plain.nbytes) is True
            for _ in range(2)
        )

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
