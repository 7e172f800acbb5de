"""One case through every check."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from plugbench.checking import attempts, elements, launching, suspects
from plugbench.checking.experiments import Experiments
from plugbench.checking.forms import Form
from plugbench.checking.launching import Seen
from plugbench.checking.outcomes import CHECKS, Examined, State, in_order
from plugbench.checking.preparing import Found, Preparer, Variation
from plugbench.checking.request import Request
from plugbench.checking.sandboxes import Sandbox
from plugbench.checking.trial import Trial
from plugbench.dtypes import FP32
from plugbench.errors import CannotRun
from plugbench.result import Finding, Metric, Outcome

_KEEPS_RESULT = Finding(
    kind="wrong-values",
    message="It gave its first result again for other inputs, where the reference gives another.",
)


def skipped(variation: Variation, reason: str) -> Examined:
    outcome = Outcome(verdict="skipped", as_predicted=True, reason=reason)
    return Examined(variation=variation, outcome=outcome)


def stopped(variation: Variation, finding: Finding) -> Examined:
    return Examined(
        variation=variation, outcome=Seen.of(finding).outcome, checks={"runs": "failed"}
    )


class Examiner:
    def __init__(self, request: Request, sandbox: Sandbox) -> None:
        self.preparer = Preparer(request, sandbox)
        self._request, self._sandbox = request, sandbox
        self._experiments = Experiments(sandbox, on_gpu=request.on_gpu)
        self._memcpy: dict[int, Metric | None] = {}
        self._sound: dict[object, bool] = {}

    def examine(
        self,
        variation: Variation,
        skip: Mapping[str, str],
        *,
        explain: bool = True,
        name: str = "check",
    ) -> Examined:
        """`skip` has a reason for each check to leave out. Raises ReferenceFailed."""
        reasons = {**dict.fromkeys(self._request.skip, "it was skipped on request"), **skip}
        if not self._sandbox.can_isolate:
            reasons.setdefault("fences", "they need a worker; name the op as file.py:function")
        try:
            yardstick = None if self._request.reference else self._yardstick(variation, reasons)
            trial = self.preparer.trial(variation, yardstick)
            trial = replace(trial, skip=frozenset(reasons), range_name=name)
            seen = attempts.attempt(self._sandbox, trial.with_room() if "fences" in skip else trial)
            is_suspect = seen.is_alike_on_decoys and not seen.findings
            if is_suspect and self.preparer.differs_on_decoys(variation, trial):
                seen = seen.with_findings(_KEEPS_RESULT)
            if not seen.findings:
                seen = replace(seen, outcome=self._beside_memcpy(seen.outcome))
        except Found as found:
            return stopped(variation, found.finding)
        except CannotRun as error:
            return skipped(variation, str(error).rstrip("."))
        if self._request.on_gpu and {"error", "not-capturable"} & {f.kind for f in seen.findings}:
            self._sandbox.renew()  # its stream may be damaged
        if explain and seen.findings:
            seen = self._of_strides(variation, trial, self._experiments.explain(trial, seen))
        if seen.findings:
            is_own = "values" in reasons and not variation.after
            findings = _as_unsteady(seen.findings) if is_own else _without_chance(seen.findings)
            seen = seen.with_findings(*in_order(findings))
        return self._sorted_out(variation, seen, {**seen.not_run, **reasons})

    def _yardstick(self, variation: Variation, reasons: dict[str, str]) -> Variation | None:
        """The same case in linear fp32, if that is another one, and sound."""
        point = variation.point
        wide = [FP32 if elements.is_float(dtype) else dtype for dtype in point.dtypes]
        plain = Variation(point=point)
        if variation.forms:
            declared = self.preparer.survey(point, variation.forms).outputs
            wide += [FP32 if elements.is_float(t.dtype) else t.dtype for t in declared]
            plain = replace(plain, forms=tuple(map(Form, wide)))
        elif all(dtype in s.dtypes for dtype, s in zip(wide, point.sources, strict=True)):
            plain = Variation(point=replace(point, dtypes=tuple(wide)))
        if plain.kind == variation.kind:
            reasons["values"] = "there is no reference"
            return None
        key = point.example, point.shapes, plain.kind
        if key not in self._sound:
            quick = dict.fromkeys(("timing", "repeats", "late-inputs", "graph"), "")
            self._sound[key] = (
                self.examine(plain, quick, explain=False).outcome.verdict == "correct"
            )
        if not self._sound[key]:
            reasons["values"] = "there is no reference, and no sound result in linear fp32"
        return plain if self._sound[key] else None

    def _of_strides(self, variation: Variation, trial: Trial, seen: Seen) -> Seen:
        strided = [f"'{t.name}' has strides {list(t.strides)}" for t in trial.inputs if t.strides]
        if not strided:
            return seen
        dense = self.examine(replace(variation, is_dense=True), {"timing": ""}, explain=False)
        if dense.outcome.verdict != "correct":
            return seen
        why = f"{' and '.join(strided)}, and it is right on contiguous inputs"
        return seen.with_findings(*(suspects.because(f, "dimensions", why) for f in seen.findings))

    def _beside_memcpy(self, outcome: Outcome) -> Outcome:
        traffic = int(outcome.metric("traffic") or 0)
        if traffic and traffic not in self._memcpy:
            copied = self._sandbox.ask(launching.time_memcpy, traffic, nbytes=traffic)
            self._memcpy[traffic] = (
                copied.metrics.get("throughput") if isinstance(copied, Outcome) else None
            )
        if speed := self._memcpy.get(traffic):
            return replace(outcome, metrics={**outcome.metrics, "memcpy_throughput": speed})
        return outcome

    def _sorted_out(self, variation: Variation, seen: Seen, reasons: dict[str, str]) -> Examined:
        """Says of each check whether it passed, failed or was not run."""
        outcome = replace(seen.outcome, fenced="fences" not in reasons)
        names = [name for name in CHECKS if name != "round-trip" or variation.forms]
        names = ["reshape"] if variation.after else [name for name in names if name != "reshape"]
        read = {finding.tensor for finding in seen.strays}
        kinds = {f.kind for f in seen.findings if f.kind != "out-of-bounds" or f.tensor not in read}
        failed = {name for name in names if kinds & set(CHECKS[name].kinds)}
        failed |= {"fences"} if read else set()
        failed |= {"reshape"} if seen.findings and variation.after else set()
        if self._request.target.host == "engine" and (failed or not self._request.reference):
            reasons["round-trip"] = "in an engine, only a result that is known to be right shows it"
        if "guards" in failed:
            reasons.setdefault("fences", "writes past an end hide reads there")
        if not seen.is_complete or "round-trip" in failed:
            reasons = dict.fromkeys(names, "an earlier finding ended the case")
        checks: dict[str, State] = {
            name: "failed" if name in failed else "not run" if name in reasons else "passed"
            for name in names
        }
        not_run = {name: reasons[name] for name in names if checks[name] == "not run"}
        return Examined(variation=variation, outcome=outcome, checks=checks, reasons=not_run)


def _without_chance(findings: Sequence[Finding]) -> list[Finding]:
    """One random byte in 65,536 equals both poisons, and so looks unwritten."""
    unsteady = {f.tensor: f.bytes_affected or 0 for f in findings if f.kind == "nondeterministic"}
    return [
        f
        for f in findings
        if f.kind != "unwritten" or 1000 * (f.bytes_affected or 0) > unsteady.get(f.tensor, 0)
    ]


def _as_unsteady(findings: Sequence[Finding]) -> list[Finding]:
    """What differs from the op's own earlier result is not known to be wrong, but is unsteady."""
    unsteady = {finding.tensor for finding in findings if finding.kind == "nondeterministic"}
    kept = [finding for finding in _without_chance(findings) if finding.kind != "wrong-values"]
    for finding in findings:
        if finding.kind == "wrong-values" and finding.tensor not in unsteady:
            where = f"'{finding.tensor}' first at index {finding.first_index}"
            message = f"Two launches on the same inputs differ, in {where}."
            kept.append(replace(finding, kind="nondeterministic", cause=None, message=message))
    return kept
