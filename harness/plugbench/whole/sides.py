"""Which models and libraries are OLD's and NEW's, and which model judges NEW."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from plugbench.checking import runner
from plugbench.core import onnx_file
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault
from plugbench.core.ops import Plugin
from plugbench.graphs import piece_files
from plugbench.models import planning
from plugbench.models.options import ModelOptions, pairs_of
from plugbench.models.original.recorded import Original
from plugbench.spec.options import SELF, piece_named_by
from plugbench.storage import provenance
from plugbench.trt import libraries
from plugbench.trt.creators import Creator
from plugbench.whole import plugin_sets, stand_ins
from plugbench.whole.options import WholeRun
from plugbench.whole.study import OtherModel

_HOW = (
    "Give two models, as in `plugbench compare original.onnx with_plugin.onnx --library "
    "libmine.so --whole`; one model and two builds of its library; or one model and `--node "
    "FIRST..LAST`."
)


class Sides:
    """Raises UsageError."""

    def __init__(self, asked: WholeRun, life: contextlib.ExitStack) -> None:
        model, given = asked.new, list(dict.fromkeys(map(libraries.locate, asked.new.libraries)))
        self.shared = None if asked.is_a_profile else _shared_creator(given, model)
        """One that both of two libraries have."""
        stated = _stated_original(model)
        old = stated if asked.is_a_profile else asked.old or (model.model if self.shared else None)
        if not (old or asked.is_a_profile or model.nodes):
            raise UsageError(_HOW)
        nodes = piece_files.flow_of(model.model).graph.nodes
        of_plugins = {
            n
            for node in nodes
            if not onnx.defs.has(node.op_type)
            for n in (node.name, node.op_type)
        }
        references = [*_references(model, old if old and not stated else None), SELF]
        installed = provenance.installed_version(*provenance.TENSORRT_PACKAGES)
        release = model.settings.get("tensorrt") or installed
        model = replace(
            model,
            libraries=given[1:] if self.shared else given,
            nodes=[name for name in model.nodes if name in of_plugins],
            settings={**model.settings, "tensorrt": release, "reference": references},
        )
        self.plan = plan = life.enter_context(planning.opened(model, onnx_file.opened(model.model)))
        texts = (text for text in asked.new.nodes if text not in of_plugins)
        self.ranges = {text: stand_ins.nodes_named(text, plan.flow) for text in texts}
        own = plan.libraries.loaded
        of_old = [replace(one, library=given[0]) for one in own] if self.shared else own
        self.libraries = [*of_old, *own] if self.shared else own
        old_name, self.new_name = _names(old, model.model, given if self.shared else ())
        self.label = f"{self.new_name} against {old_name}" if old else self.new_name
        self.old = self._other(old_name, old, of_old) if old else None
        is_third = stated and not (old and stated.samefile(old))
        self.judge = self._other(stated.name, stated, of_old) if stated and is_third else self.old
        self.fixed_sizes = {
            name: size
            for other in filter(None, (self.old, self.judge))
            for name, size in other.model.fixed_sizes(plan.probes.dimensions).items()
        }

    def _other(self, name: str, path: Path, own: Sequence[Plugin]) -> OtherModel:
        try:
            model = Original(path, self.plan.flow, self.plan.shapes)
        except CannotRun as error:
            raise UsageError(f"{error}. Give two models of the same inputs.") from error
        return OtherModel(name=name, model=model, libraries=own)


def _shared_creator(given: Sequence[str], model: ModelOptions) -> Creator | None:
    if len(given) != 2:
        return None
    named: dict[str, Any] = {
        key: model.settings.get(key) for key in ("init", "tensorrt", "namespace")
    }
    each = []
    for library in given:
        try:
            own = Plugin(library, "", **named)
            each.append(plugin_sets.brought_by(own, runner.creators_of(own)))
        except (CannotRun, Fault) as error:
            if library == given[0]:
                raise UsageError(str(error)) from error
            return each[0][0]  # the plan will say what is wrong with NEW's
    return next((one for one in each[0] if str(one) in map(str, each[1])), None)


def _stated_original(model: ModelOptions) -> Path | None:
    each = (
        piece_named_by(one) for key, one in pairs_of(model.settings.get("reference")) if not key
    )
    return next((file.path for file in each if file and not file.key), None)


def _references(model: ModelOptions, old: Path | None) -> list[object]:
    """For the nodes: those that were given, and OLD if that has no plugins."""
    found = [model.settings.get("reference")]
    if old and all(onnx.defs.has(node.op_type) for node in piece_files.flow_of(old).graph.nodes):
        found.append(old.absolute())
    return found


def _names(old: Path | None, new: Path, rivals: Sequence[str]) -> tuple[str, str]:
    """The shortest that tell them apart."""
    if not old:
        return "", new.name
    if old.name != new.name:
        return old.name, new.name
    first, second = map(Path, rivals or (old, new))
    if first.name != second.name:
        return first.name, second.name
    return f"OLD {first.name}", f"NEW {second.name}"
