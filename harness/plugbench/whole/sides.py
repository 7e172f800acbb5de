"""Which models and libraries are OLD's and NEW's, and which model judges NEW."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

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
        model, typed = asked.new, list(map(libraries.locate, asked.new.libraries))
        given = list(dict.fromkeys(typed))
        self.shared = None if asked.is_a_profile else _shared_creator(given, model)
        """One that both of two libraries have."""
        stated = _stated_original(model)
        is_given_twice = len(typed) == 2 and len(given) == 1
        old = stated if asked.is_a_profile else _old(asked, bool(self.shared) or is_given_twice)
        references = [*_references(model, None if stated else old), SELF]
        installed = provenance.installed_version(*provenance.TENSORRT_PACKAGES)
        release = model.settings.get("tensorrt") or installed
        model = replace(
            model,
            libraries=given[1:] if self.shared else given,
            takes_ranges=True,
            settings={**model.settings, "tensorrt": release, "reference": references},
        )
        self.plan = plan = life.enter_context(planning.opened(model, onnx_file.opened(model.model)))
        self.ranges = {text: stand_ins.nodes_named(text, plan.flow) for text in plan.ranges}
        own = plan.libraries.loaded
        of_old = [replace(one, library=given[0]) for one in own] if self.shared else own
        self.libraries = [*of_old, *own] if self.shared else own
        old_name, self.new_name = _names(old, model.model, given if self.shared else ())
        self.label = f"{self.new_name} against {old_name}" if old else self.new_name
        self.old = self.judge = self._other(old_name, old, of_old) if old else None
        if stated and not (old and stated.samefile(old)):
            self.judge = self._other(stated.name, stated, of_old)
        self.unused = None
        """A sentence, if the libraries play no part."""
        if own and not plan.rulings.nodes and not (self.old and self.old.has_plugins):
            self.unused = f"{model.model.name} has no plugin node, so the library is not used."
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


def _old(asked: WholeRun, has_two_builds: bool) -> Path | None:
    if asked.old or has_two_builds:
        return asked.old or asked.new.model
    if not asked.new.nodes:
        raise UsageError(_HOW)
    if asked.threshold is not None or asked.engines.no_stand_ins:
        flag = "--no-stand-ins" if asked.engines.no_stand_ins else "--threshold"
        raise UsageError(f"With one model, --node only times a stand-in. Drop {flag}.")
    return None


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
            return next(iter(each[0]), None)  # the plan will say what is wrong with NEW's
    return next((one for one in each[0] if str(one) in map(str, each[1])), None)


def _stated_original(model: ModelOptions) -> Path | None:
    each = (
        piece_named_by(one) for key, one in pairs_of(model.settings.get("reference")) if not key
    )
    return next((file.path for file in each if file and not file.key), None)


def _references(model: ModelOptions, old: Path | None) -> list[object]:
    """For the nodes: those that were given, and OLD if that has no plugins."""
    found = [model.settings.get("reference")]
    if old and piece_files.flow_of(old).is_standard:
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
