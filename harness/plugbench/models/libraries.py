"""The creators that a model's nodes can have, and the outputs that their plugins declare."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from plugbench.checking import arguments, runner
from plugbench.core.errors import CannotRun, Declined, UsageError
from plugbench.core.finding import Fault, Finding
from plugbench.core.job import Settings
from plugbench.core.ops import Plugin
from plugbench.core.plan import Tensor
from plugbench.device.base import Device
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.workers import ProcessWorker
from plugbench.graphs.graph import Node
from plugbench.hosts import loading
from plugbench.models.parser_releases import CreatorName, Parser, Route
from plugbench.storage import provenance
from plugbench.subjects import plugin_info, plugin_refusals
from plugbench.subjects.plugin_refusals import Typing
from plugbench.trt.creators import Creator
from plugbench.trt.libraries import uses_cuda

_MOST_LOSSES = 2
"""Of workers, to one plugin that is asked for its outputs."""
_NEEDS_FIXED_SHAPES = (
    "It declares its outputs for fixed shapes, and fails on the model's dynamic "
    "dimensions. Compute them with the IExprBuilder, or fix the model's shapes."
)
_Result = TypeVar("_Result")


class FoundCreator(NamedTuple):
    creator: Creator
    plugin: Plugin
    """With no fields."""


class Libraries(contextlib.ExitStack):
    """The user's, in order; and then NVIDIA's own plugins, as trtexec has them."""

    def __init__(
        self,
        libraries: Sequence[Plugin],
        device: DeviceInfo,
        parsers_for: Callable[[Creator | None], Sequence[Parser]],
    ) -> None:
        """Raises UsageError if one is no library of plugins."""
        super().__init__()
        self.offers: dict[CreatorName, FoundCreator] = {}
        self.loaded: list[Plugin] = []
        self.objections: list[Finding] = []
        self.gaps: list[str] = []
        """These two tell of the libraries that did not load."""
        self._device, self._parsers_for, self._has_nvidias = device, parsers_for, False
        self._routes: dict[object, Mapping[Parser, Route]] = {}
        self._workers: dict[object, ProcessWorker] = {}
        self._losses: list[str] = []
        self.settings = Settings()
        """Of the workers that are yet to start."""
        for library in libraries:
            try:
                self.loaded.append(self._list(library))
            except Fault as fault:
                self.objections.append(fault.finding)
            except CannotRun as error:
                self.gaps.append(f"{str(error).rstrip('.')}.")

    def _list(self, library: Plugin) -> Plugin:
        located = arguments.op_of(library)
        assert isinstance(located, Plugin)
        for creator in runner.creators_of(located):
            name = CreatorName(creator.name, creator.version, creator.namespace)
            self.offers.setdefault(name, FoundCreator(creator, replace(located, **name._asdict())))
        return located

    def routes(self, node: Node, name: CreatorName) -> Mapping[Parser, Route]:
        """By each parser that may be the user's, oldest first."""
        has_namespace = "plugin_namespace" in node.attributes
        if (key := (name, node.domain, has_namespace, node.has_function)) not in self._routes:
            creators = [own.creator for own in self.offers.values()]
            named = [one for one in creators if one.name == name.name]
            parsers = self._parsers_for(next(iter(named or creators), None))
            found = {parser: parser.route(node, name, self.offers) for parser in parsers}
            may_be_nvidias = has_namespace or set(found.values()) == {"missing"}
            if may_be_nvidias and name not in self.offers and not self._has_nvidias:
                self._has_nvidias = True
                with contextlib.suppress(CannotRun, Fault, UsageError):  # it need not be installed
                    self._list(Plugin(None, ""))
                return self.routes(node, name)
            self._routes[key] = found
        return self._routes[key]

    def outputs(self, plugin: Plugin, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """None at all, if it does not say. Its own check will tell why.

        Raises Declined if its creator makes no plugin, unless that may be for want of a GPU.
        """
        try:
            return self._call(plugin, partial(plugin_info.outputs, plugin, inputs))
        except Declined:
            name = CreatorName(plugin.name, str(plugin.version), plugin.namespace or "")
            library = self.offers[name].creator.library
            if self._device.is_gpu or not (library and uses_cuda(library)):
                raise
        except (CannotRun, Fault, UsageError):
            pass
        return ()

    def refusal(self, plugin: Plugin, inputs: Sequence[Tensor], typing: Typing) -> str | None:
        """Why no builder would take one that does declare its outputs for fixed shapes."""
        with contextlib.suppress(CannotRun, UsageError):
            try:
                if any(tensor.profile for tensor in inputs):
                    self._call(plugin, partial(plugin_info.outputs, plugin, inputs))
            except Fault as fault:
                return f"{_NEEDS_FIXED_SHAPES} {fault.finding.symptom}"
            try:
                work = partial(plugin_refusals.require_buildable, plugin, inputs, typing)
                self._call(plugin, work)
            except Fault as fault:
                return fault.finding.symptom if fault.finding.kind == "unbuildable" else None
        return None

    def _call(self, plugin: Plugin, work: Callable[[Device, Settings], _Result]) -> _Result:
        if self._losses.count(plugin.name) >= _MOST_LOSSES:
            raise CannotRun("it has cost too many workers")
        try:
            return self.worker_for(plugin).call(work)
        except Fault as fault:
            if fault.finding.kind in ("crash", "timeout"):
                self._losses.append(plugin.name)
            raise

    def worker_for(self, plugin: Plugin) -> ProcessWorker:
        """One for each library."""
        if (key := (plugin.library, plugin.init and plugin.namespace)) not in self._workers:
            steps = loading.slow_steps(plugin, "plugin", on_gpu=self._device.is_gpu)
            worker = ProcessWorker(self._device, self.settings, None, steps)
            worker.environment = provenance.environment(self._device, op=plugin)
            self._workers[key] = self.enter_context(worker)
        return self._workers[key]
