"""With no reference, the op's own results stand in for one."""

from collections.abc import Sequence
from typing import NamedTuple

from plugbench.checking import outputs, sizes
from plugbench.checking.case_arrays import CaseArrays
from plugbench.checking.cases import SweepCase
from plugbench.checking.expectations import Expectations, Expected
from plugbench.checking.op_under_test import OpUnderTest
from plugbench.checking.request import Request
from plugbench.checking.sizes import InvalidSize
from plugbench.core import arrays
from plugbench.core.finding import Fault, Finding
from plugbench.core.plan import Array, Tensor
from plugbench.numerics import precision
from plugbench.numerics.rule import ROUNDINGS

_PROBES = 2


class StandIn(NamedTuple):
    outputs: Sequence[Tensor]
    expected: Expected
    on_decoys: list[Array] | None
    """What the launch before gave, which may have been the op's very first."""


def _planned(request: Request, tested: OpUnderTest, case: SweepCase) -> Sequence[Tensor]:
    first = tested.inputs_of(case)[request.in_place.get(0, 0)]
    return tested.declared(case) or [outputs.like(0, first)]


def results_of(
    request: Request,
    tested: OpUnderTest,
    case: SweepCase,
    real: Sequence[Array],
    decoys: Sequence[Array] = (),
) -> list[list[Array]]:
    """Of a launch on the decoys, if there are any, and then of one on the real inputs."""
    inputs = tested.inputs_of(case)
    placed = outputs.placed(inputs, _planned(request, tested, case), tested.in_place(case))
    own = CaseArrays(
        inputs=inputs, outputs=placed, values=tuple(real), decoys=tuple(decoys or real)
    )
    *earlier, results = (
        [arrays.real_values(x, t.scale) for x, t in zip(one, placed, strict=True)]
        if case.forced
        else one
        for one in tested.results(case, own, ["decoy", "real"] if decoys else ["real"])
    )
    try:
        return [*earlier, sizes.cut(results, placed, len(placed)) if case.forced else results]
    except InvalidSize as error:
        raise Fault(Finding(kind="wrong-values", symptom=str(error))) from error


def for_case(
    request: Request,
    tested: OpUnderTest,
    expectations: Expectations,
    case: SweepCase,
    bare: CaseArrays,
    in_fp32: SweepCase | None,
) -> StandIn:
    """Its results `in_fp32`, or else in the case's own types. `bare` has the inputs alone."""
    given = bare.values or ()

    def run(of: SweepCase, real: Sequence[Array]) -> list[list[Array]]:
        return results_of(request, tested, of, real, bare.decoys)

    tensors, first = _planned(request, tested, case), None
    if not in_fp32 or tested.convention.returns:
        first, results = run(case, given)
        tensors = outputs.of_arrays(results) if tested.convention.returns else tensors
        if not in_fp32:
            return StandIn(tensors, expectations.expecting(results, given, None), first)
    if (key := (case.values, in_fp32.formats)) not in expectations.stand_ins:
        found = expectations.expecting(run(in_fp32, given)[1], given, lambda x: run(in_fp32, x)[1])
        own = request.precision or precision.implied_by(t.dtype for t in (*bare.inputs, *tensors))
        found.to_compare.probe_in_advance(ROUNDINGS * own.rounding, _PROBES)
        expectations.stand_ins[key] = found
    return StandIn(tensors, expectations.stand_ins[key], first)
