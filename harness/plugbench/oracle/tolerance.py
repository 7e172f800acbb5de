"""From a request and a case's types to the rule for each of its draws."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plugbench.cases import scales
from plugbench.cases.draws import Draws
from plugbench.core import arrays, dtypes
from plugbench.core.dtypes import DType
from plugbench.core.ops import Function
from plugbench.core.plan import Tensor
from plugbench.oracle.numerics.expectation import Expectation, is_float, sample
from plugbench.oracle.numerics.rule import ROUNDINGS, Rule, Steps
from plugbench.spec import precision, values
from plugbench.spec.options import Options
from plugbench.spec.precision import Precision
from plugbench.spec.values import Mix

_FEW_INPUTS = 32
_USUAL_INPUT = 0.25
_OF_POSITIONS = 2**-8
"""What fp32 loses of an angle or a bias that is as large as the far positions are."""


def role_of(kind: values.ValueKind, own: Precision) -> str:
    """fp32 holds a large mean and its spread with room to spare, so that needs no more."""
    is_fine = own in precision.FINE
    return "ordinary" if kind == values.LARGE_MEAN and is_fine else kind.role


@dataclass(frozen=True, kw_only=True, eq=False)
class Tolerance:
    options: Options
    is_identity: bool
    draws: Draws
    ordinary: Expectation
    outputs: Sequence[Tensor]
    """Those that are compared."""

    @functools.cached_property
    def output_types(self) -> list[DType]:
        """A scaled one is compared as the floats that it stands for."""
        return [dtypes.FP32 if tensor.scale else tensor.dtype for tensor in self.outputs]

    @functools.cached_property
    def _steps(self) -> list[Steps | None]:
        each = list(map(_steps_of, self.outputs))
        if not self.options.canonical:
            return each
        losses = [own[:2] for own in each if own]
        coarsest = Steps(*map(max, zip(*losses, strict=True))) if losses else None
        return [coarsest] * len(self.ordinary.results)

    @functools.cached_property
    def types(self) -> list[DType]:
        """Of the arrays that are compared."""
        if not self.options.canonical:
            return list(self.output_types)
        floats = {dtype for dtype in self.output_types if dtype.is_float}
        wide = floats.pop() if floats in ({dtypes.FP8}, {dtypes.E5M2}) else dtypes.FP64
        return [wide if is_float(one) else dtypes.INT64 for one in self.ordinary.results]

    @functools.cached_property
    def implied(self) -> Precision:
        """By the types. An input's does not count if the results are just its own values."""
        results = [sample(one) for one in self.ordinary.results]
        narrowest = min(dtype.itemsize if dtype.is_float else 0 for dtype in self.output_types)

        def is_converted(dtype: DType) -> bool:
            is_held = (
                np.array_equal(arrays.convert(r, dtype).astype(float), r, True) for r in results
            )
            return (
                dtype.itemsize < narrowest
                and all(is_held)
                and np.unique(np.concatenate(results)).size > 2
            )

        floats = [dtype for dtype in self.draws.types if dtype.is_float]
        # A kernel for 8-bit tensors may well compute in fp16.
        least = [dtypes.FP16] if self.draws.scaled or any(self._steps) else []
        return precision.implied_by(
            [*self.output_types, *least, *(() if any(map(is_converted, floats)) else floats)]
        )

    @functools.cached_property
    def precision(self) -> Precision:
        """A reference is no more exact than its results, or than the op's copy of its weights."""
        own, reference = self.options.precision or self.implied, self.options.reference
        of_results = [
            precision.implied_by([arrays.dtype_of(r)]) for r in self.ordinary.results if is_float(r)
        ]
        if isinstance(reference, Function) and reference.weights_type:
            of_results.append(precision.parse(reference.weights_type))
        return own if self.is_identity else max([own, *of_results], key=precision.ALL.index)

    def rule(self, mix: Mix = (), coarse_terms: float = 0) -> Rule:
        """With no mix, for ordinary values."""
        own, stated = self.precision, self._stated()
        is_coarse = own in (precision.FP16, precision.BF16)
        if self.options.precision == self.implied:  # then it can only be about the sums
            coarse_terms = math.inf
        rule = Rule(
            precision=own,
            ordinary=self.ordinary,
            floors=self._floors(mix),
            steps=self._steps,
            coarse_terms=coarse_terms if is_coarse else 0,
        )
        if not mix:
            return replace(rule, stated=stated)
        # What was stated for ordinary values is carried over as a precision.
        pairs = zip(stated, self.ordinary.usual_sizes, strict=True)
        shares = [one[0] + one[1] / (usual or math.inf) for one, usual in pairs if one]
        shares += [_OF_POSITIONS] if values.POSITIONS in mix else []
        if (rounding := max(shares, default=0) / ROUNDINGS) > own.rounding:
            rule = replace(rule, precision=replace(own, rounding=rounding))
        roles = {role_of(kind, own) for kind in mix}
        return replace(
            rule,
            role="note" if "note" in roles else "extreme" if "extreme" in roles else "ordinary",
            seeks_bias=mix == (values.OUTLIERS,) and not shares,
            has_small_values=not values.SMALL.isdisjoint(mix),
            is_on_small_values=len(mix) == 1 and mix[0] in values.SMALL,
            has_wide_integers=values.INTEGERS in mix,
        )

    def _floors(self, mix: Mix) -> list[float]:
        """A kernel may compute tanh from exp, and so have the same absolute error near zero as it
        has near one. That is no fault, unless small values were asked for."""
        if not (self.draws.free_floats or self.draws.scaled or values.ALL_TINY in mix):
            return []
        point = self.draws.point
        least = _USUAL_INPUT if point.edge and point.elements < _FEW_INPUTS else 0
        return [max(usual, least) for usual in self.ordinary.usual_sizes]

    def _stated(self) -> list[tuple[float, float] | None]:
        return [self._stated_for(number, dtype) for number, dtype in enumerate(self.types)]

    def _stated_for(self, number: int, output: DType) -> tuple[float, float] | None:
        """The coarsest float that the numbers pass through chooses among the stated ones."""
        options, inputs = self.options, self.draws.types
        is_move = self.is_identity and output == inputs[min(number, len(inputs) - 1)]
        is_move &= not (self.draws.scaled or self._steps[number])
        own = self.output_types if options.canonical else [output]
        floats = [dtype for dtype in (*own, *inputs) if dtype.is_float]
        if not output.is_float or not any(t in options.rtol or t in options.atol for t in floats):
            return (0, 0) if is_move else None
        relative = max(options.rtol.get(dtype, 0.0 if is_move else dtype.rtol) for dtype in floats)
        if given := [options.atol[dtype] for dtype in floats if dtype in options.atol]:
            return relative, max(given)
        # A sum that cancels is off by a share of the usual result, not of its own.
        usual = self.ordinary.usual_sizes[number]
        return relative, relative and max(relative * usual, precision.least_step(output))


def _steps_of(tensor: Tensor) -> Steps | None:
    """A whole step is allowed in int8, since some kernels cut the fraction off."""
    if not tensor.scale:
        return None
    largest = scales.LARGEST[tensor.dtype] * tensor.scale
    if tensor.dtype == dtypes.INT8:
        return Steps(absolute=tensor.scale * 1.001, relative=0, largest=largest)
    return Steps(absolute=tensor.scale * 2**-9, relative=2**-4, largest=largest)
