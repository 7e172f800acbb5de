"""From what the experiments showed to a verdict on each suspect.

Nothing here looks at the variant's name, or at what was predicted for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from plugbench.core.finding import Suspect, SuspectVerdict
from plugbench.core.units import format_share
from plugbench.diagnose.evidence import Observation


@dataclass(frozen=True, kw_only=True)
class DiagnosedSuspect(SuspectVerdict):
    """It has a `reason` only if it is untested."""

    evidence: tuple[str, ...] = ()
    shown_by: tuple[Observation, ...] = ()


def of(observations: Sequence[Observation], *, on_gpu: bool) -> dict[Suspect, DiagnosedSuspect]:
    """The first observation is the control."""
    control = observations[0]
    return {
        "formats": _by_change("formats", observations),
        "dimensions": _by_change("dimensions", observations),
        "buffer-sizing": _by_size(control),
        "cuda-copy": _by_arrival(control, on_gpu=on_gpu),
    }


def why_not_run(observation: Observation) -> str:
    outcome = observation.outcome
    return " ".join(f.message for f in outcome.findings) or outcome.reason or ""


def _by_change(suspect: Suspect, observations: Sequence[Observation]) -> DiagnosedSuspect:
    by_experiment: dict[object, Observation] = {o.experiment: o for o in observations}
    own = [o for o in observations if o.experiment.suspect == suspect]
    differs = [o.differs_from(by_experiment[o.experiment.control]) for o in own]
    changed = tuple(o for o, does in zip(own, differs, strict=True) if does)
    same = [o.experiment.change for o, does in zip(own, differs, strict=True) if does is False]
    if changed:
        controls = dict.fromkeys(o.experiment.control for o in changed)
        evidence = (*(by_experiment[control] for control in controls), *changed)
        return DiagnosedSuspect(
            guilty=True, evidence=tuple(o.sentence() for o in evidence), shown_by=changed
        )
    if same:
        what = "The outcome" if observations[0].arrived else "What it asks for"
        return DiagnosedSuspect(
            guilty=False, evidence=(f"{what} is as in the control for: {'; '.join(same)}.",)
        )
    blocked = own[0] if own else observations[0]
    return DiagnosedSuspect(guilty=None, reason=f"No experiment on it ran. {why_not_run(blocked)}")


def _by_size(control: Observation) -> DiagnosedSuspect:
    if control.asked and control.size:
        guilty = control.size != "right"
        evidence = f"In the control, it asks for {control.asked_text()}."
        if (control.asked.bytes_asked or 0) < 0:
            evidence += " A count below zero has overflowed."
        evidence += "".join(f" CUDA returns {failure}." for failure in control.asked.failures)
    elif control.arrived and control.kinds is not None:
        guilty = bool(control.kinds & {"unwritten", "out-of-bounds"})
        expected = control.arrived.bytes_expected
        written = format_share(expected - control.arrived.bytes_unwritten, expected)
        beyond = ", and more beyond them" if "out-of-bounds" in control.kinds else ""
        evidence = f"It makes no copy call. In the control, it writes {written}{beyond}."
    else:
        return DiagnosedSuspect(
            guilty=None, reason=f"The control did not run. {why_not_run(control)}"
        )
    return DiagnosedSuspect(
        guilty=guilty, evidence=(evidence,), shown_by=(control,) if guilty else ()
    )


def _by_arrival(control: Observation, *, on_gpu: bool) -> DiagnosedSuspect:
    strays = control.asked and control.asked.on_other_stream
    elsewhere = ["Its calls name a stream other than the one it is given."] if strays else []
    if not control.asked or not control.arrived or control.kinds is None:
        reason = " ".join(["The control was not carried out.", why_not_run(control), *elsewhere])
        return DiagnosedSuspect(guilty=None, reason=reason)
    is_sized_right = not _by_size(control).guilty
    if "stream-order" in control.kinds or (control.kinds and is_sized_right):
        evidence = [control.sentence(), *control.messages, *elsewhere]
        evidence += [f"CUDA returns {failure}." for failure in control.asked.failures]
        return DiagnosedSuspect(guilty=True, evidence=tuple(evidence), shown_by=(control,))
    if not on_gpu:
        return DiagnosedSuspect(
            guilty=None, reason="A copy on the wrong stream can be seen only on a GPU."
        )
    cleared = (
        "Every byte arrives, also when the inputs come late, and in a CUDA graph."
        if is_sized_right
        else "The damage goes with the size asked for; late inputs do not change it."
    )
    return DiagnosedSuspect(guilty=False, evidence=(cleared,))
