"""One trial in its sandbox: first behind fences, and then verified."""

from dataclasses import replace

from plugbench.checking import launching
from plugbench.checking.launching import Fences, Seen
from plugbench.checking.preparing import Found
from plugbench.checking.sandboxes import Sandbox
from plugbench.checking.trial import Trial
from plugbench.errors import CannotRun
from plugbench.result import Finding

_NO_BUFFER = "(none)"


def attempt(sandbox: Sandbox, trial: Trial) -> Seen:
    strays: list[Finding] = []
    is_risky, not_run = False, {}
    if "fences" not in trial.skip:
        try:
            strays, is_risky = _behind_fences(sandbox, trial)
        except CannotRun as error:
            not_run["fences"] = str(error)
        except Found as found:
            return Seen.of(found.finding)
    seen = verify(sandbox, trial.with_room() if is_risky else trial, risky=is_risky)
    written = {f.tensor for f in seen.findings if f.kind == "out-of-bounds"}
    strays = [finding for finding in strays if finding.tensor not in written]
    seen = replace(seen, not_run={**seen.not_run, **not_run}, strays=tuple(strays))
    return seen.with_findings(*seen.findings, *strays) if strays else seen


def verify(sandbox: Sandbox, trial: Trial, *, risky: bool) -> Seen:
    seen = sandbox.ask(launching.verify, trial, nbytes=trial.nbytes, risky=risky)
    return Seen.of(seen) if isinstance(seen, Finding) else seen


def _behind_fences(sandbox: Sandbox, trial: Trial) -> tuple[list[Finding], bool]:
    """What they show, and whether a launch failed. Raises Found if it does without them."""

    def launched(fences: Fences) -> bool | Finding:
        answer = sandbox.ask(launching.survives, fences, nbytes=trial.nbytes, risky=True)
        if isinstance(answer, Finding) and answer.kind == "timeout":
            raise Found(answer)
        if answer is False:
            sandbox.renew()  # the op's CUDA runtime would report this again at a later launch
        return answer

    bare = replace(trial, expected=(), tolerances=())
    if launched(Fences(bare)) is True:
        return [], False
    bare = bare.with_room()
    unfenced = launched(Fences(bare, (False,), _NO_BUFFER))
    if isinstance(unfenced, Finding):
        raise Found(unfenced)
    # A fault does not say where it was, so one buffer is fenced at a time.
    labels = {tensor.name: str(tensor) for tensor in trial.tensors} | {"workspace": "The workspace"}
    for in_front, where in ((False, "past its end"), (True, "before its start")):
        for name, label in labels.items() if unfenced else ():
            if launched(Fences(bare, (in_front,), name)) is not True:
                message = f"{label}: accessed {where}; a launch fails with unmapped pages there."
                stray = Finding(
                    kind="out-of-bounds", message=message, cause="buffer-sizing", tensor=name
                )
                return [stray], True
    return [], True
