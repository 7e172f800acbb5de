"""A diagnosis as people read it."""

from collections.abc import Iterator, Sequence

from plugbench.diagnose.diagnosis import FIXES, ITS_READING, ONE_LINE, Diagnosis
from plugbench.diagnose.evidence import Observation
from plugbench.diagnose.preview import Corners
from plugbench.diagnose.verdicts import why_not_run
from plugbench.report import tables
from plugbench.report.document import Block, Bullets, Code, Heading, Paragraph, Table, section

_VERDICTS = {
    True: ("GUILTY", "bold red"),
    False: ("not guilty", "bold green"),
    None: ("untested", "bold yellow"),
}


def write_up(diagnosis: Diagnosis) -> Iterator[Block]:
    question = diagnosis.question
    yield Heading(f"{question.variant}: the {question.output} output at {question.shape}", level=1)
    yield Paragraph(_conclusion(diagnosis))
    yield Paragraph(_setting(diagnosis))
    if diagnosis.symptom:
        yield from _symptom(diagnosis.symptom, question.output)
    yield from _experiments(diagnosis.observations)

    yield Heading("Verdicts")
    for name, verdict in diagnosis.suspects.items():
        word, style = _VERDICTS[verdict.guilty]
        yield Bullets(verdict.evidence or [verdict.reason or ""], f"{name}: {word}", style)

    if len(diagnosis.lookalikes) > 1:
        yield Heading("Two causes leave the output's start right and its end zeros")
        yield Bullets([f"{name}. {o.sentence()}" for name, o in diagnosis.lookalikes.items()])
        yield Paragraph("To tell which is yours, put this line in enqueue:")
        yield Code([ONE_LINE], "cpp")
        yield Paragraph(ITS_READING)
    if hiding := diagnosis.hiding:
        outcomes = {True: "hides it", False: "did not hide it", None: "could not be tried"}
        who = "A neighbouring" if hiding.in_engine else "A buffer reused by a neighbouring"
        yield Heading(f"{who} layer {outcomes[hiding.hidden]}")
        yield Bullets(hiding.evidence)
    yield from section("Also found", diagnosis.also_found)
    if fixes := [f"{name}. {FIXES[name]}" for name, v in diagnosis.suspects.items() if v.guilty]:
        yield Heading("The fix")
        yield Bullets(fixes)
        yield Paragraph("The `corrected` variant does this. Where this one failed, it gives:")
        yield Bullets([o.sentence() if o.asked else why_not_run(o) for o in diagnosis.fixed])
    surprises = [
        f"{o.experiment.case.id}: {o.outcome.reason} {why_not_run(o)}"
        for o in diagnosis.observations + diagnosis.fixed
        if not o.outcome.as_predicted
    ]
    yield from section("NOT AS PREDICTED", surprises)


def _conclusion(diagnosis: Diagnosis) -> str:
    parts = []
    for guilty, word in ((True, "Guilty"), (False, "Not guilty"), (None, "Untested")):
        if names := [name for name, v in diagnosis.suspects.items() if v.guilty is guilty]:
            parts.append(f"{word}: {', '.join(names)}.")
    return " ".join(parts)


def _setting(diagnosis: Diagnosis) -> str:
    where = f"Run on {tables.describe(diagnosis.environment)}"
    hosting = diagnosis.observations[0].outcome.hosting
    if hosting:
        return f"{where}, as an {hosting.interface} in TensorRT engines."
    return (
        f"{where}, on the `direct` host: the harness forced the types, and no builder chose them. "
        f"{diagnosis.no_engine}"
    )


def _symptom(symptom: Observation, source: str) -> Iterator[Block]:
    yield Heading("The symptom" if symptom.is_faulty else "No symptom")
    yield Paragraph(f"{symptom.sentence()} On zeroed memory, as fresh memory is, it prints as:")
    yield Code([*_printed("in", symptom.corners["in"]), *_printed("out", symptom.corners["out"])])
    if source == "ids":
        yield Paragraph(
            "The five new ids of a row should be zeros, so zeroed memory cannot test them."
        )
    if symptom.messages:
        yield Paragraph(f"On poisoned memory: {' '.join(symptom.messages)}")


def _printed(label: str, corners: Corners) -> Iterator[str]:
    yield f"{label}: {corners.dtype} {corners.shape}"
    width = max((len(value) for row in corners.values for value in row), default=0)
    digits = len(str(max(corners.rows, default=0)))
    lines = []
    for number, row in zip(corners.rows, corners.values, strict=True):
        cells = _with_gap([value.rjust(max(width, 7)) for value in row], corners.columns, "...")
        lines.append(f"  row {number:>{digits}}  [{', '.join(cells)}]")
    yield from _with_gap(lines, corners.rows, "  ...")


def _with_gap(items: Sequence[str], positions: Sequence[int], gap: str) -> list[str]:
    head = sum(position == index for index, position in enumerate(positions))
    return [*items[:head], gap, *items[head:]] if head < len(items) else list(items)


def _experiments(observations: Sequence[Observation]) -> Iterator[Block]:
    yield Heading("Experiments")
    yield Paragraph(
        "The control is linear fp16 of rank 3, with an id for each row, as the author meant. "
        "Each experiment changes one thing."
    )
    rows = [
        (
            o.experiment.change,
            o.experiment.case.host,
            o.asked.given if o.asked else "-",
            o.asked_text(),
            o.outcome_text(),
        )
        for o in observations
    ]
    yield Table(("experiment", "host", "given", "bytes asked for", "outcome"), rows)
    reasons: dict[str, list[str]] = {}
    for observation in observations:
        if observation.kinds is None:
            reasons.setdefault(why_not_run(observation), []).append(observation.experiment.change)
    if reasons:
        yield Bullets(
            [f"Not carried out ({'; '.join(which)}): {why}" for why, which in reasons.items()]
        )
