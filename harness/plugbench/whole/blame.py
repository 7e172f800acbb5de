"""Finds out why an engine does not build, or gives other outputs than it should."""

import bisect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from plugbench.core import progress
from plugbench.core.errors import BuildError, CannotRun, listing
from plugbench.core.finding import Fault, Finding
from plugbench.graphs.flow import Flow
from plugbench.graphs.graph import Node
from plugbench.models.planning import ModelPlan
from plugbench.whole import stand_ins
from plugbench.whole.in_worker import Arrays, EngineFile
from plugbench.whole.outputs import EngineTolerance, ExpectedTensors
from plugbench.whole.recipes import Setting
from plugbench.whole.workshop import Workshop


def of_failure(
    error: BuildError | Fault,
    plan: ModelPlan,
    setting: Setting,
    attempt: Callable[[Setting], object],
) -> list[Finding]:
    """`attempt` failed so on the setting. Raises CannotRun unless the plugins are to blame."""
    told = f"{str(error).rstrip('.')}."
    if refused := plan.report().findings:
        distinct = list({one.symptom: one for one in refused}.values())
        return [replace(distinct[0], symptom=f"{distinct[0].symptom} {told}"), *distinct[1:]]
    name = plan.asked.model.name
    if not (nodes := plan.rulings.nodes):
        raise CannotRun(f"{name} has no plugin, and TensorRT fails on it. {told}")
    if lacked := [one for one in map(plan.rulings.plugin, nodes) if isinstance(one, CannotRun)]:
        raise CannotRun(f"TensorRT fails on {name}, and {lacked[0]}. {told}")
    try:
        empty = [stand_ins.in_place_of([node], plan, setting) for node in nodes]
        with progress.step("trying it without its plugins"):
            attempt(setting._replace(recipe=replace(setting.recipe, stand_ins=empty)))
    except CannotRun as why:
        raise CannotRun(
            f"TensorRT fails on {name}. {told} Its plugins may be innocent: no stand-in could be "
            f"tried, since {why}."
        ) from why
    except (BuildError, Fault) as again:
        raise CannotRun(
            f"TensorRT fails on {name}, and also with empty stand-ins in place of its plugins. "
            f"{told}"
        ) from again
    found = error.finding if isinstance(error, Fault) else Finding(kind="unbuildable", symptom=told)
    if found.kind == "crash" and _works(attempt, setting):
        raise CannotRun(
            f"TensorRT crashed on {name} once, and not again, so the cause is not known. {told}"
        )
    told = f"With empty stand-ins in place of {listing(plan.rulings.op_types)}, it builds and runs."
    return [replace(found, symptom=f"{found.symptom} {told}")]


def _works(attempt: Callable[[Setting], object], setting: Setting) -> bool:
    try:
        attempt(setting)
    except (BuildError, Fault):
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class WrongOutputs:
    """Two engines that disagree."""

    workshop: Workshop
    files: tuple[EngineFile, EngineFile]
    flows: tuple[Flow, Flow]
    """The expected one's, and then the other's."""
    outputs: Mapping[str, str]
    inputs: list[Arrays]
    """The true ones, and then the shaken ones."""
    tolerance: EngineTolerance

    def located(self) -> tuple[list[str], Node | None]:
        """Sentences on the first tensor that differs, and its node if that was found."""
        try:
            theirs = self._with_marked(0, _activations(self.flows[0]), self.inputs[:2])
            expected = ExpectedTensors(theirs, self.tolerance)
            got, hiding = self._most_that_show_it(expected)
        except (BuildError, CannotRun, Fault) as error:
            return [f"Its inner tensors could not be read: {str(error).rstrip('.')}."], None
        told, node = [], None
        first = expected.first_differing(got, self.flows[1])
        if first and not (hiding and first[1] in self.outputs):
            node, name = first
            told.append(
                f"The first tensor that differs is {name!r}, from the {node.op_type} node "
                f"{node.name}."
            )
        if hiding:
            told.append(
                f"Marking the tensors up to {hiding!r} as outputs hides the fault, and marking "
                "only those before it does not. That changes fusions, formats and memory there."
            )
        return told, node

    def _most_that_show_it(self, expected: ExpectedTensors) -> tuple[Arrays, str | None]:
        """NEW's tensors, from its first on; and the next one, if marking that hides the fault."""
        names, shown = _activations(self.flows[1]), list[Arrays]([{}])

        def is_hidden(count: int) -> bool:
            (got,) = self._with_marked(1, names[:count], self.inputs[:1])
            if all(one.error <= one.allowed for one in expected.errors(got, self.outputs)):
                return True
            shown[0] = got  # the search only goes up from here
            return False

        if not (names and is_hidden(len(names))):
            return shown[0], None
        place = bisect.bisect_left(range(1, len(names)), True, key=is_hidden)
        return shown[0], names[place]

    def _with_marked(self, side: int, names: list[str], inputs: list[Arrays]) -> list[Arrays]:
        file = self.files[side]
        with progress.step(f"marking {len(names)} tensors as outputs"):
            recipe = replace(file.recipe, marked=frozenset(names))
            return self.workshop.results(self.workshop.build(replace(file, recipe=recipe)), inputs)


def _activations(flow: Flow) -> list[str]:
    made = (name for node in flow.needed_for(flow.graph.outputs) for name in node.outputs)
    return [name for name in made if not flow.are_free([name])]
