"""With no reference, the op's own results stand in for one."""

from collections.abc import Sequence
from typing import NamedTuple

from plugbench.cases import size_tensors
from plugbench.cases.case import SweepCase
from plugbench.cases.case_arrays import CaseArrays
from plugbench.cases.size_tensors import InvalidSize
from plugbench.core import arrays
from plugbench.core.finding import Fault, Finding
from plugbench.core.plan import Array, Tensor
from plugbench.oracle.answer_key import Answer, AnswerKey
from plugbench.oracle.numerics.rule import ROUNDINGS
from plugbench.spec import precision
from plugbench.spec.options import Options
from plugbench.subjects import outputs
from plugbench.subjects.subject import Subject

_PROBES = 2


class StandIn(NamedTuple):
    outputs: Sequence[Tensor]
    expected: Answer
    on_decoys: list[Array] | None
    """What the launch before gave, which may have been the op's very first."""


def _planned(subject: Subject, case: SweepCase) -> Sequence[Tensor]:
    inputs, in_place = subject.inputs_of(case), subject.in_place(case)
    count = max(len(subject.output_parameters), 1)
    count = max(count, *(output + 1 for output in in_place), 0) if subject.takes_arrays else count
    each = (outputs.like(number, inputs[in_place.get(number, 0)]) for number in range(count))
    return subject.declared(case) or list(each)


def results_of(
    subject: Subject,
    case: SweepCase,
    real: Sequence[Array],
    decoys: Sequence[Array] = (),
) -> list[list[Array]]:
    """Of a launch on the decoys, if there are any, and then of one on the real inputs."""
    inputs = subject.inputs_of(case)
    placed = outputs.placed(inputs, _planned(subject, case), subject.in_place(case))
    own = CaseArrays(
        inputs=inputs, outputs=placed, values=tuple(real), decoys=tuple(decoys or real)
    )
    each = subject.results(case, own, ["decoy", "real"] if decoys else ["real"])
    if subject.returns:
        return each
    *earlier, results = (
        [arrays.real_values(x, t.scale) for x, t in zip(one, placed, strict=True)] for one in each
    )
    try:
        return [*earlier, size_tensors.cut(results, placed, len(placed))]
    except InvalidSize as error:
        raise Fault(Finding(kind="wrong-values", symptom=str(error))) from error


def for_case(
    options: Options,
    subject: Subject,
    answers: AnswerKey,
    case: SweepCase,
    bare: CaseArrays,
    in_fp32: SweepCase | None,
) -> StandIn:
    """Its results `in_fp32`, or else in the case's own types. `bare` has the inputs alone."""
    given = bare.values or ()

    def run(of: SweepCase, real: Sequence[Array]) -> list[list[Array]]:
        return results_of(subject, of, real, bare.decoys)

    tensors, first = _planned(subject, case), None
    if not in_fp32 or subject.returns:
        first, results = run(case, given)
        tensors = outputs.of_arrays(results) if subject.returns else tensors
        if not in_fp32:
            return StandIn(tensors, answers.expecting(results, given, None), first)
    if (key := (case.values, in_fp32.formats)) not in answers.stand_ins:
        found = answers.expecting(run(in_fp32, given)[1], given, lambda x: run(in_fp32, x)[1])
        own = options.precision or precision.implied_by(t.dtype for t in (*bare.inputs, *tensors))
        found.to_compare.probe_in_advance(ROUNDINGS * own.rounding, _PROBES)
        answers.stand_ins[key] = found
    return StandIn(tensors, answers.stand_ins[key], first)
