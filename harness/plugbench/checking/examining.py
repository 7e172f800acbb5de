"""One case through every check, with the experiments that tell one fault from another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from plugbench.checking import elements, launching, suspects
from plugbench.checking.forms import Form
from plugbench.checking.launching import Fences, Seen
from plugbench.checking.outcomes import CHECKS, Examined, State, in_order
from plugbench.checking.preparing import Found, Preparer, Variation, with_room
from plugbench.checking.request import Request
from plugbench.checking.sandboxes import Sandbox
from plugbench.checking.trial import Trial
from plugbench.dtypes import FP32
from plugbench.errors import CannotRun
from plugbench.result import Finding, Metric, Outcome

_NO_BUFFER = "(none)"
_OF_LOST_STATE = {"crash", "error", "unwritten", "out-of-bounds", "wrong-values"}


def skipped(variation: Variation, reason: str) -> Examined:
    outcome = Outcome(verdict="skipped", as_predicted=True, reason=reason)
    return Examined(variation=variation, outcome=outcome)


def stopped(variation: Variation, finding: Finding) -> Examined:
    return Examined(
        variation=variation, outcome=_faulty(finding).outcome, checks={"runs": "failed"}
    )


def _faulty(*findings: Finding, like: Seen | None = None) -> Seen:
    like = like or Seen(Outcome(verdict="faulty", as_predicted=False))
    outcome = replace(like.outcome, verdict="faulty", as_predicted=False, findings=findings)
    return replace(like, outcome=replace(outcome, timings={}, metrics={}))


class Examiner:
    def __init__(self, request: Request, sandbox: Sandbox) -> None:
        self.preparer = Preparer(request, sandbox)
        self._request, self._sandbox = request, sandbox
        self._memcpy: dict[float, Metric | None] = {}
        self._sound: dict[object, bool] = {}
        self._not_lost_state: set[object] = set()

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
            if "fences" in skip:
                trial = with_room(trial)
            seen, strays = self._run(trial, reasons)
            if explain and seen.outcome.findings:
                seen = (
                    self._lost_state(trial, seen) or self._strides(variation, trial, seen) or seen
                )
        except Found as found:
            return stopped(variation, found.finding)
        except CannotRun as error:
            return skipped(variation, str(error).rstrip("."))
        outcome, findings = seen.outcome, seen.outcome.findings
        if "values" in reasons and not variation.after:
            findings = _as_unsteady(findings)
        if self._request.on_gpu and {"error", "not-capturable"} & {f.kind for f in findings}:
            self._sandbox.renew()  # its stream may be damaged
        outcome = replace(outcome, findings=in_order(findings), fenced="fences" not in reasons)
        outcome = replace(outcome, reason=None) if findings else self._beside_memcpy(outcome)
        return self._sorted_out(variation, outcome, {**seen.not_run, **reasons}, strays)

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
        key = point.example, point.shapes, plain.kind
        if plain.kind != variation.kind and key not in self._sound:
            quick = dict.fromkeys(("timing", "repeats", "late-inputs", "graph"), "")
            self._sound[key] = (
                self.examine(plain, quick, explain=False).outcome.verdict == "correct"
            )
        if plain.kind != variation.kind and self._sound[key]:
            return plain
        reasons["values"] = "there is no reference" + ", and no sound fp32 result" * (
            plain.kind != variation.kind
        )
        return None

    def _run(self, trial: Trial, reasons: dict[str, str]) -> tuple[Seen, list[Finding]]:
        """Also gives those of its findings that only the fences showed."""
        strays: list[Finding] = []
        is_risky = False
        if "fences" not in reasons:
            try:
                strays, is_risky = self._behind_fences(trial)
            except CannotRun as error:
                reasons["fences"] = str(error)
            except Found as found:
                return _faulty(found.finding), []
        seen = self._verify(with_room(trial) if is_risky else trial, risky=is_risky)
        written = {f.tensor for f in seen.outcome.findings if f.kind == "out-of-bounds"}
        strays = [finding for finding in strays if finding.tensor not in written]
        return (_faulty(*seen.outcome.findings, *strays, like=seen) if strays else seen), strays

    def _verify(self, trial: Trial, *, risky: bool) -> Seen:
        nbytes = sum(tensor.nbytes for tensor in trial.tensors)
        seen = self._sandbox.ask(launching.verify, trial, nbytes=nbytes, risky=risky)
        return _faulty(seen) if isinstance(seen, Finding) else seen

    def _behind_fences(self, trial: Trial) -> tuple[list[Finding], bool]:
        """What they show, and whether a launch failed. Raises Found if it does without them."""
        nbytes = sum(tensor.nbytes for tensor in trial.tensors)
        bare = replace(trial, expected=(), tolerances=())

        def launched(fences: Fences) -> bool | Finding:
            answer = self._sandbox.ask(launching.survives, fences, nbytes=nbytes, risky=True)
            if isinstance(answer, Finding) and answer.kind == "timeout":
                raise Found(answer)
            return answer

        if launched(Fences(bare)) is True:
            return [], False
        bare = with_room(bare)
        unfenced = launched(Fences(bare, (False,), _NO_BUFFER))
        if isinstance(unfenced, Finding):
            raise Found(unfenced)
        # A fault does not say where it was, so one buffer is fenced at a time.
        labels = {tensor.name: str(tensor) for tensor in trial.tensors} | {
            "workspace": "The workspace"
        }
        for in_front, where in ((False, "past its end"), (True, "before its start")):
            for name, label in labels.items() if unfenced else ():
                if launched(Fences(bare, (in_front,), name)) is not True:
                    message = (
                        f"{label}: accessed {where}; a launch fails with unmapped pages there."
                    )
                    return [
                        Finding(
                            kind="out-of-bounds",
                            message=message,
                            cause="buffer-sizing",
                            tensor=name,
                        )
                    ], True
        return [], True

    def _lost_state(self, trial: Trial, seen: Seen) -> Seen | None:
        """If the plugin is right only until it has been cloned or serialized."""
        symptom = in_order(seen.outcome.findings)[0]
        if self._request.target.host != "plugin" or symptom.kind not in _OF_LOST_STATE:
            return None
        quick = replace(
            with_room(trial), skip=frozenset({"timing", "repeats", "late-inputs", "graph"})
        )

        def is_right(one: Trial) -> bool:
            return not self._verify(one, risky=True).outcome.findings

        key = symptom.kind, *(tensor.type_and_format for tensor in trial.tensors)
        if key in self._not_lost_state or not is_right(replace(quick, life="created")):
            self._not_lost_state.add(key)
            return None
        if is_right(quick):
            return None  # it comes and goes
        step = (
            "serialized and created again" if is_right(replace(quick, life="cloned")) else "cloned"
        )
        symptom_text = suspects.without_cause(symptom).message
        message = f"It is right as created, and not once it has been {step}. Then: {symptom_text}"
        return _faulty(replace(symptom, kind="state-lost", message=message, cause=None), like=seen)

    def _strides(self, variation: Variation, trial: Trial, seen: Seen) -> Seen | None:
        strided = [f"'{t.name}' has strides {list(t.strides)}" for t in trial.inputs if t.strides]
        if not strided or not self._request.reference:
            return None
        dense = self.examine(replace(variation, is_dense=True), {"timing": ""}, explain=False)
        if dense.outcome.verdict != "correct":
            return None
        why = f"{' and '.join(strided)}, and it is right on contiguous inputs"
        return _faulty(
            *(suspects.because(f, "dimensions", why) for f in seen.outcome.findings), like=seen
        )

    def _beside_memcpy(self, outcome: Outcome) -> Outcome:
        if not (traffic := outcome.metric("traffic")):
            return outcome
        if traffic not in self._memcpy:
            copied = self._sandbox.ask(launching.time_memcpy, int(traffic), nbytes=int(traffic))
            self._memcpy[traffic] = (
                copied.metrics.get("throughput") if isinstance(copied, Outcome) else None
            )
        speed = self._memcpy[traffic]
        return (
            replace(outcome, metrics={**outcome.metrics, "memcpy_throughput": speed})
            if speed
            else outcome
        )

    def _sorted_out(
        self,
        variation: Variation,
        outcome: Outcome,
        reasons: Mapping[str, str],
        strays: Sequence[Finding],
    ) -> Examined:
        names = [name for name in CHECKS if name != "round-trip" or variation.forms]
        names = ["reshape"] if variation.after else [name for name in names if name != "reshape"]
        read = {finding.tensor for finding in strays}
        kinds = {
            f.kind for f in outcome.findings if not (f.kind == "out-of-bounds" and f.tensor in read)
        }
        failed = {name for name in names if kinds & set(CHECKS[name].kinds)}
        failed |= {"fences"} if strays else set()
        failed |= {"reshape"} if outcome.findings and variation.after else set()
        if stopper := failed & {"runs", "round-trip"}:
            reasons = dict.fromkeys(names, f"the check '{min(stopper)}' failed")
        elif "guards" in failed:
            reasons = {"fences": "writes past an end hide reads there", **reasons}
        if failed & {"written", "guards", "values"} and self._request.target.host == "engine":
            reasons = {**reasons, "round-trip": "in an engine, it cannot be told from other faults"}
        checks: dict[str, State] = {
            name: "failed" if name in failed else "not run" if name in reasons else "passed"
            for name in names
        }
        not_run = {name: reasons[name] for name in names if checks[name] == "not run"}
        return Examined(variation=variation, outcome=outcome, checks=checks, reasons=not_run)


def _as_unsteady(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """What differs from the op's own earlier result is not known to be wrong, but is unsteady."""
    unsteady = {finding.tensor for finding in findings if finding.kind == "nondeterministic"}
    message = "'{}': two launches on the same inputs differ, first at index {}."
    return tuple(
        replace(
            f, kind="nondeterministic", cause=None, message=message.format(f.tensor, f.first_index)
        )
        if f.kind == "wrong-values"
        else f
        for f in findings
        if not (f.kind == "wrong-values" and f.tensor in unsteady)
    )
