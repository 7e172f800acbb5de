"""Rules on each launch of one case, and keeps what it saw for the report."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from plugbench.cases import size_tensors
from plugbench.cases.draws import ORDINARY, Values, mix_of
from plugbench.cases.size_tensors import InvalidSize
from plugbench.core import arrays, judge
from plugbench.core.errors import ReferenceFailed
from plugbench.core.judge import DECOY, FRESH, REAL, DrawKey, Fresh, Ruling
from plugbench.core.plan import Array, Tensor
from plugbench.oracle.answer_key import Answer, AnswerKey, has_finite
from plugbench.oracle.decoy_launches import DecoyLaunches
from plugbench.oracle.numerics import comparison, layouts
from plugbench.oracle.numerics.comparison import Accuracy, Comparison, Mismatch
from plugbench.oracle.numerics.rule import Rule
from plugbench.oracle.tolerance import Tolerance
from plugbench.spec import values
from plugbench.spec.options import Options

_SCATTER_A_TERM = 0.15
"""Two sums of n terms in different orders differ by over this many roundings, times root n."""
_MOST_SCATTER = 64


class CaseJudge(judge.Judge):
    def __init__(
        self,
        options: Options,
        answers: AnswerKey,
        tensors: tuple[Sequence[Tensor], Sequence[Tensor]],
        *,
        real: DrawKey = ORDINARY,
        own: Answer | None = None,
        has_plain_decoys: bool = False,
    ) -> None:
        """`real` names the case's draw. With no reference, the op's `own` results are expected."""
        self.answers, self.draws = answers, answers.draws
        self.input_tensors, self.output_tensors = tensors
        self._options, self._real, self._own = options, real, own
        self._has_plain_decoys = has_plain_decoys
        self.expected = own or answers.of(real)
        self._has_sizes = bool(size_tensors.positions(self.output_tensors))
        self.is_cut = bool(options.canonical) or self._has_sizes
        """Whether what is compared need not have the outputs' shapes."""
        compared = size_tensors.compared(self.output_tensors, len(self.expected.outputs))
        self.tolerance = Tolerance(
            options=options,
            is_identity=answers.reference.is_identity,
            draws=self.draws,
            ordinary=(own or answers.of(ORDINARY)).to_compare,
            outputs=[self.output_tensors[number] for number in compared],
        )
        self.comparisons: dict[DrawKey, Comparison] = {}
        """For each draw that was judged: the first that failed, or else the least accurate."""
        self.latest_draw: DrawKey = REAL
        """The last one that inputs were asked for."""
        self.advice = ""
        """On layouts, from the first launch that was wrong."""
        self.real_verdicts: dict[int, bool] = {}
        """One for each different result on the real inputs, by its hash."""
        self.on_decoys = DecoyLaunches([tensor.shape for tensor in self.output_tensors])
        self.by_task: tuple[str, bool] | None = None
        """The task's own tolerance, and whether that allows its result on the real inputs."""
        self._ignores_inputs = False
        self._first_draws: dict[tuple[int, ...], DrawKey] = {}

    @property
    def has_reference(self) -> bool:
        return self._own is None

    @property
    def is_own_result(self) -> bool:
        """Whether launches are held against an earlier one, which may be the wrong one."""
        return self._own is not None and not self._own.to_compare.was_probed

    def _decoys(self) -> Values:
        return (
            tuple(self.expected.to_compare.inputs)
            if self._has_plain_decoys
            else self.draws.of(DECOY)
        )

    def inputs(self, draw: DrawKey) -> Mapping[str, Array] | None:
        self.latest_draw = draw
        if isinstance(draw, Fresh) and self._has_plain_decoys:
            return None
        if self._is_judged(draw):
            if not (expected := self._fitting(draw)):
                return None
            inputs = expected.to_compare.inputs
        else:
            inputs = self.draws.of(draw)
            if _is_later(draw) and not self._is_new(draw, inputs):
                return None
        return {
            t.name: t.stored(arrays.stored_as(x, t.dtype, t.scale))
            for t, x in zip(self.input_tensors, inputs, strict=True)
            if not t.on_host
        }

    def _is_new(self, draw: DrawKey, inputs: Values) -> bool:
        """A given array yields only as many different draws as it has rows."""
        checksums = tuple(zlib.crc32(x.tobytes()) for x in inputs)
        return self._first_draws.setdefault(checksums, draw) == draw

    def _is_judged(self, draw: DrawKey) -> bool:
        return self.has_reference and not _is_later(draw)

    def _fitting(self, draw: DrawKey) -> Answer | None:
        """None if the reference fails on it, or its results would not fit the outputs."""
        with contextlib.suppress(ReferenceFailed):
            found = self.answers.of(draw)
            own, usual = ([one.shape for one in e.outputs] for e in (found, self.expected))
            is_cut = self.is_cut and (self._options.outputs or self._options.host != "callable")
            return found if own == usual or is_cut else None
        return None

    @property
    def takes_decoys(self) -> bool:
        """Whether they are known to be as valid as the real inputs."""
        return self.on_decoys.do_fit and not (self.has_reference and self._fitting(DECOY) is None)

    def rule(self, draw: DrawKey, outputs: Sequence[Array]) -> Ruling:
        all_right = [True] * len(outputs)
        outputs = [
            arrays.real_values(x, t.scale)
            for x, t in zip(outputs, self.output_tensors, strict=True)
        ]
        if draw == DECOY:
            self.on_decoys.add(outputs)
            return all_right
        if draw != REAL and not self._is_judged(draw):
            return all_right
        if self.is_own_result and "repeats" in self._options.skip:
            return all_right
        found = self._compare(draw, outputs)
        if (
            draw == FRESH
            and found.mismatches
            and self.draws.alters_given
            and not self._was_right_on_decoys()
        ):
            return all_right  # it may rightly need just the arrays that were given
        self._record(draw, found, outputs)
        if values.is_awkward(self.mix_of(draw)) and self.has_reference:
            valid = {} if self.is_cut else found.valid
            return [valid.get(number, True) for number in range(len(outputs))]
        if draw != REAL and self._rule_for(draw).role == "note":
            return all_right
        return [not found.mismatches] * len(outputs) if self.is_cut else found.accepted

    def _record(self, draw: DrawKey, found: Comparison, outputs: Sequence[Array]) -> None:
        before = self.comparisons.get(draw)
        if not before or (
            not before.mismatches and (found.mismatches or _share(found) > _share(before))
        ):
            self.comparisons[draw] = found
            if found.mismatches and draw == REAL and not self.is_cut:
                self.advice = layouts.advice(outputs, self.expected.outputs, list(found.mismatches))
        if draw == REAL:
            if own := self._options.examples[self.draws.point.example].tolerance:
                pairs = zip(outputs, self.expected.outputs, strict=False)
                self.by_task = (
                    str(own),
                    all(a.size == b.size and own.allows(a, b) for a, b in pairs),
                )
            self.real_verdicts[hash(tuple(x.tobytes() for x in outputs))] = not found.mismatches
            self._ignores_inputs |= self.on_decoys.holds(outputs)

    def mix_of(self, draw: DrawKey) -> values.Mix:
        return mix_of(self._real if draw == REAL else draw)

    def _rule_for(self, draw: DrawKey) -> Rule:
        mix = self.mix_of(draw)
        scatter = self.on_decoys.scatter / self.tolerance.precision.rounding
        rule = self.tolerance.rule(
            mix, (scatter / _SCATTER_A_TERM) ** 2 if scatter < _MOST_SCATTER else 0
        )
        seeks_bias = rule.seeks_bias and draw not in (DECOY, FRESH) and not self.is_own_result
        return replace(rule, seeks_bias=seeks_bias, is_strict=self.is_own_result)

    @property
    def scatters_by_rounding(self) -> bool:
        return 0 < self.on_decoys.scatter < _MOST_SCATTER * self.tolerance.precision.rounding

    def _compare(
        self, draw: DrawKey, outputs: Sequence[Array], expected: Answer | None = None
    ) -> Comparison:
        expected = expected or (self.expected if draw == REAL else self.answers.of(draw))
        expectation, got = expected.to_compare, outputs
        if self.is_cut:
            try:
                got = self._as_compared(outputs, expectation.inputs)
            except (InvalidSize, ReferenceFailed) as error:
                return Comparison(mismatches={0: Mismatch(str(error), is_of_whole=True)})
            if len(got) != len(expectation.results):
                told = (
                    f"It has {len(got)} arrays, and the reference's has {len(expectation.results)}."
                )
                return Comparison(mismatches={0: Mismatch(told, is_of_whole=True)})
            expectation = expectation.shaped_as(got)
        else:
            got = [
                one.reshape(exact.shape)
                for one, exact in zip(got, expectation.results, strict=True)
            ]
        names = [tensor.name for tensor in self.input_tensors]
        return comparison.compare(
            got, expectation, self.tolerance.types, self._rule_for(draw), names
        )

    def _as_compared(self, outputs: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
        found, canonical = self._sized(outputs), self.answers.canonical
        return canonical(found, inputs) if canonical else found

    def _sized(self, outputs: Sequence[Array]) -> list[Array]:
        if not self._has_sizes:
            return list(outputs)
        found = size_tensors.cut(outputs, self.output_tensors, len(self.expected.outputs))
        pairs = zip(found, self.expected.outputs, strict=False)
        return [x.reshape(1) if (x.shape, y.shape) == ((), (1,)) else x for x, y in pairs]

    def _judged_decoys(self) -> Iterator[Comparison]:
        if expected := self._fitting(DECOY) if self.has_reference else None:
            expected = self.expected if self._has_plain_decoys else expected
            yield from (self._compare(DECOY, one, expected) for one in self.on_decoys.results)

    def _was_right_on_decoys(self) -> bool:
        return any(not one.mismatches for one in self._judged_decoys())

    def keeps_a_result(self) -> bool:
        """Whether it gave the real result for decoys too, where the reference does not."""
        return self._ignores_inputs and any(one.mismatches for one in self._judged_decoys())

    def is_unsteady_on_decoys(self) -> bool:
        """The very first launch was one of these."""
        if len(self.on_decoys.results) < 2:
            return False
        verdicts = [not one.mismatches for one in self._judged_decoys()]
        if any(verdicts):
            return not all(verdicts)
        *earlier, last = self.on_decoys.results
        with contextlib.suppress(InvalidSize, ReferenceFailed):
            expected = self.answers.expecting(self._sized(last), self._decoys(), None)
            return any(self._compare(DECOY, one, expected).mismatches for one in earlier)
        return False

    @property
    def launches_differ(self) -> bool:
        return len(self.real_verdicts) > 1 or len(self.on_decoys.results) > 1

    @property
    def accuracy(self) -> Accuracy | None:
        """On the real inputs."""
        found = self.comparisons.get(REAL)
        return found.accuracy if found and not self.is_own_result else None

    @property
    def kinds_passed(self) -> tuple[str, ...]:
        passed = (draw for draw, one in self.comparisons.items() if not one.mismatches)
        kinds = (kind for draw in passed for kind in mix_of(draw))
        return tuple(dict.fromkeys(kind.name for kind in kinds if kind != values.THRESHOLDS))

    @property
    def judged_nothing(self) -> bool:
        """Whether the reference gave nothing to hold any output against."""
        found, results = self.comparisons.get(REAL), self.expected.to_compare.results
        if self.is_own_result:
            return not any(map(has_finite, results)) and bool(self.draws.point.elements)
        judged = sum(bool(one.size) for one in results) - len(found.unjudged if found else ())
        return bool(found and found.unjudged) and not (judged or self.answers.reference.is_identity)


def _is_later(draw: DrawKey) -> bool:
    return isinstance(draw, Fresh) and draw != FRESH


def _share(found: Comparison) -> float:
    return found.accuracy.share if found.accuracy else 0
