"""The creators that a model's nodes can have, and the outputs that their plugins declare."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from plugbench.checking import arguments, runner
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.core.ops import Plugin
from plugbench.core.plan import Tensor
from plugbench.device.discovery import DeviceInfo
from plugbench.execute.workers import ProcessWorker
from plugbench.hosts import loading
from plugbench.models.parser_rules import CreatorName
from plugbench.subjects import plugin_info
from plugbench.trt.creators import Creator

_MOST_LOSSES = 2
"""Of workers, to one plugin that is asked for its outputs."""


class FoundCreator(NamedTuple):
    creator: Creator
    plugin: Plugin
    """With no fields."""


class Libraries(contextlib.ExitStack):
    """The user's, in order; and then NVIDIA's own plugins, as trtexec has them."""

    def __init__(self, libraries: Sequence[Plugin], device: DeviceInfo) -> None:
        """Raises UsageError if one cannot be loaded."""
        super().__init__()
        self.offers: dict[CreatorName, FoundCreator] = {}
        self._device, self._has_nvidias = device, False
        self._workers: dict[object, ProcessWorker] = {}
        self._losses: list[str] = []
        for library in libraries:
            self._list(library)

    def _list(self, library: Plugin) -> None:
        located = arguments.op_of(library)
        assert isinstance(located, Plugin)
        for creator in runner.creators_of(located):
            name = CreatorName(creator.name, creator.version, creator.namespace)
            self.offers.setdefault(name, FoundCreator(creator, replace(located, **name._asdict())))

    def find(self, name: CreatorName) -> FoundCreator:
        if name not in self.offers and not self._has_nvidias:
            self._has_nvidias = True
            with contextlib.suppress(CannotRun, UsageError):  # TensorRT need not be installed
                self._list(Plugin(None, ""))
        if name in self.offers:
            return self.offers[name]
        cure = "Give the library that has it, as in `--library libmine.so`"
        if alike := [str(own.creator) for key, own in self.offers.items() if key.name == name.name]:
            cure = (
                f"There is {' and '.join(alike)}. Set the node's plugin_version and "
                "plugin_namespace, or give --plugin-version and --namespace"
            )
        raise CannotRun(
            f"there is no creator {name.name!r}, version {name.version!r}, namespace "
            f"{name.namespace!r}. {cure}"
        )

    def outputs(self, plugin: Plugin, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """None at all, if it does not say. Its own check will tell why."""
        if self._losses.count(plugin.name) >= _MOST_LOSSES:
            return ()
        if (key := (plugin.library, plugin.init and plugin.namespace)) not in self._workers:
            steps = loading.slow_steps(plugin, "plugin", on_gpu=self._device.is_gpu)
            worker = ProcessWorker(self._device, Settings(), None, steps)
            self._workers[key] = self.enter_context(worker)
        try:
            return self._workers[key].call(partial(plugin_info.outputs, plugin, inputs))
        except Fault as fault:
            if fault.finding.kind != "error":
                self._losses.append(plugin.name)
        except (CannotRun, UsageError):
            pass
        return ()
