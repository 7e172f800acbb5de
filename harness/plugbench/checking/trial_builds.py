"""Finds the types and formats that an engine can give a plugin, one build at a time."""

from collections.abc import Sequence
from dataclasses import replace

from plugbench.checking import forms, launching
from plugbench.checking.forms import Form, Forms
from plugbench.checking.ops.base import Question, Survey, in_forms
from plugbench.checking.sandboxes import Sandbox
from plugbench.checking.trial import Trial
from plugbench.errors import CannotRun
from plugbench.plan import Tensor
from plugbench.result import Finding

_LEFT_OUT = "trial builds try each type and format for all tensors at once, and for one at a time"


class TrialBuilds:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._accepted: dict[object, list[Forms]] = {}
        """Builds are slow, so one shape of each rank stands for the others."""
        self._fatal: dict[Forms, bool] = {}

    def completed(self, question: Question, survey: Survey) -> Survey:
        """With those of its choices that build. Raises CannotRun if none does."""
        tensors, refusals = [*question.inputs, *survey.outputs], []

        def builds(chosen: Forms) -> bool:
            try:
                self._build(question, in_forms(tensors, chosen))
            except CannotRun as error:
                refusals.append(str(error))
                return False
            return True

        key = tuple((tensor.dtype, len(tensor.shape)) for tensor in tensors)
        if not self._accepted.get(key):
            self._accepted[key] = forms.one_at_a_time(survey.to_build, builds)
        if not self._accepted[key]:
            raise CannotRun(f"no type and format builds; for those given, {refusals[0]}")
        fatal = [" and ".join(map(str, types)) for types, is_so in self._fatal.items() if is_so]
        more = f"; the plugin crashes or hangs in a network with inputs of {', or '.join(fatal)}"
        return replace(
            survey, accepted=self._accepted[key], left_out=_LEFT_OUT + more * bool(fatal)
        )

    def _build(self, question: Question, tensors: Sequence[Tensor]) -> None:
        """A build that crashes counts as accepted, so that its own case reports the crash."""
        count = len(question.inputs)
        trial = Trial(inputs=tuple(tensors[:count]), outputs=tuple(tensors[count:]), values=None)
        # NVIDIA's plugins abort as they are added to a network whose types they dislike. That is a
        # refusal, and no fault: a builder never changes those types.
        types = tuple(Form(tensor.dtype) for tensor in trial.inputs)
        if types not in self._fatal:
            asked = replace(question, inputs=tuple(in_forms(question.inputs, types)))
            answer = self._sandbox.ask(launching.survey, asked)
            self._fatal[types] = isinstance(answer, Finding) and answer.kind != "error"
        if self._fatal[types]:
            raise CannotRun("the plugin refuses these types")
        self._sandbox.ask(launching.create, trial)
