"""Puts what a case's judge saw into its findings and notes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from plugbench.core.finding import Finding, Note
from plugbench.core.judge import FRESH, REAL, DrawKey
from plugbench.oracle.case_judge import CaseJudge
from plugbench.oracle.numerics.comparison import Comparison
from plugbench.spec import values

_KEEPS_RESULT = Finding(
    kind="wrong-values",
    symptom="It gave its first result again for other inputs, where the reference gives another.",
)
_UNSTEADY_AT_FIRST = Finding(
    kind="nondeterministic",
    symptom="Its first launch and a later one on the same inputs differ, by more than rounding.",
)
_DAMAGE = ("unwritten", "wrong-values")


def of_judge(judge: CaseJudge, found: Sequence[Finding], draw: DrawKey = REAL) -> list[Finding]:
    """`found` is what the launches showed."""
    if not found:
        if judge.is_unsteady_on_decoys():
            return [_UNSTEADY_AT_FIRST]
        return [_KEEPS_RESULT] if judge.keeps_a_result() else []
    own = (judge.comparisons.get(name) for name in (draw, FRESH))
    if not (failed := next((one for one in own if one and one.mismatches), None)):
        return list(found)
    is_canonical = judge.is_cut
    if not any(judge.real_verdicts.values()) and (is_canonical or judge.scatters_by_rounding):
        is_wrong = any(finding.kind in _DAMAGE for finding in found)
        found = [f for f in found if f.kind != "nondeterministic" or not is_wrong]
    if is_canonical:
        rest = [finding for finding in found if finding.kind not in _DAMAGE]
        return [*rest, _of_canonical(judge, failed)] if len(rest) < len(found) else rest
    return [_with_values(judge, failed, finding) for finding in found]


def with_advice(judge: CaseJudge, found: Sequence[Finding]) -> tuple[Finding, ...]:
    """The first finding gains an option that may be all that is missing."""
    failed = judge.comparisons.get(REAL)
    if not (
        found and failed and failed.mismatches and found[0].kind in (*_DAMAGE, "nondeterministic")
    ):
        return tuple(found)
    return replace(found[0], symptom=f"{found[0].symptom} {judge.advice}".strip()), *found[1:]


def _of_canonical(judge: CaseJudge, failed: Comparison) -> Finding:
    number, mismatch = next(iter(failed.mismatches.items()))
    if judge.answers.canonical:
        symptom = f"Array {number} of its canonical form is wrong. {mismatch.words}"
    else:
        symptom = (
            f"'{judge.tolerance.outputs[number].name}', cut to the size that it gave, is wrong. "
            f"{mismatch.words}"
        )
        if not mismatch.is_of_whole:
            symptom += " If any order will do, sort it with `--canonical`."
    return Finding(kind="wrong-values", symptom=symptom, is_numeric=True)


def _with_values(judge: CaseJudge, failed: Comparison, finding: Finding) -> Finding:
    tensors = {tensor.name: (n, tensor) for n, tensor in enumerate(judge.output_tensors)}
    number, tensor = tensors.get(finding.tensor or "", (-1, None))
    if finding.kind != "wrong-values" or not (mismatch := failed.mismatches.get(number)):
        return finding
    if mismatch.is_of_whole:
        finding = replace(
            finding, symptom=f"{tensor}: no element is wrong alone.", first_index=None
        )
    finding = replace(finding, symptom=f"{finding.symptom} {mismatch.words}")
    return replace(finding.because(None, None), is_numeric=True) if mismatch.is_near else finding


def notes(judge: CaseJudge) -> Iterator[Note]:
    """Of a case with no finding."""
    if (
        judge.launches_differ
        and not judge.is_cut
        and not (judge.is_own_result and not judge.comparisons)
    ):
        yield Note(
            "rounding",
            "Launches on the same inputs differ by rounding alone, as sums by atomics do.",
        )
    for draw, found in judge.comparisons.items():
        mix = judge.mix_of(draw)
        on = f"On {values.words_for(mix)}" if mix else "On ordinary values"
        if values.THRESHOLDS in mix:
            continue  # rounding decides there
        if any(kind.role == "note" for kind in mix):
            if found.mismatches or found.remarks & {"specials", "overflow"}:
                yield Note(mix[0].note, f"{on}, its answer is not the reference's.")
            continue
        if "specials" in found.remarks:
            yield Note(
                "special-values",
                "Where the reference gives an infinity or NaN, it gives something else.",
            )
        if "overflow" in found.remarks:
            yield Note(
                "overflow",
                "On large values it gives an infinity or NaN, in rows where the reference comes "
                "near the limit of the op's types, or overflows in them too.",
            )
        if "ties" in found.remarks:
            yield Note(
                "ties",
                "Among equal values it picks other indices than the reference. `--canonical` can "
                "compare the values that they point to.",
            )
