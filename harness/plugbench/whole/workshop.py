"""The one worker in which all engines are built and run, and the files that outlive its crashes."""

import contextlib
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from plugbench.core import progress
from plugbench.core.errors import BuildError, CannotRun, UsageError
from plugbench.core.job import Settings
from plugbench.core.ops import Plugin
from plugbench.device.discovery import DeviceInfo
from plugbench.execute import sharing
from plugbench.execute.serving import Answer, Work
from plugbench.execute.sharing import Tenant
from plugbench.execute.workers import ProcessWorker
from plugbench.hosts import loading
from plugbench.storage import new_files
from plugbench.trt.creators import Creator
from plugbench.trt.whole.recipe import ForeignCache
from plugbench.whole import in_worker
from plugbench.whole.in_worker import Arrays, EngineFile, Inspected, PluginNode, Race
from plugbench.whole.layers import LayerTimes
from plugbench.whole.plugin_sets import PluginSets

_BUILD_SECONDS = 2 * 3600.0
_TIMEOUTS_AN_ENGINE = 4


class Workshop(contextlib.ExitStack):
    """A method raises Fault if the worker crashes or hangs, and the next call gets a new one."""

    def __init__(
        self,
        libraries: Sequence[Plugin],
        device: DeviceInfo,
        settings: Settings,
        cache: Path | None,
    ) -> None:
        super().__init__()
        self._device, self._settings, self._cache = device, settings, cache
        self._numbers, self.build_seconds = itertools.count(), 0.0
        timings = _read(cache) if cache else b""
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="plugbench-")))
        self.timings = self._folder / "timings"
        self.timings.write_bytes(timings)
        self._libraries = libraries

    def start(self, shared: Creator | None) -> None:
        """With a creator that both libraries have, they are two builds of one. Raises CannotRun,
        Fault and UsageError."""
        self._sets = sets = PluginSets(self._libraries, self._rivals(shared) if shared else None)
        began = time.monotonic()
        self._worker = self.enter_context(ProcessWorker(self._device, self._settings, sets.load))
        with progress.step("starting TensorRT's builder"):
            self._worker.start()
        self.build_seconds += time.monotonic() - began

    def _rivals(self, shared: Creator) -> tuple[Tenant, Tenant]:
        """Each is first loaded alone, to see what the two would fight over."""
        tenants = []
        for name, library in zip(("OLD", "NEW"), self._libraries, strict=True):
            op = replace(
                library, name=shared.name, version=shared.version, namespace=shared.namespace
            )
            load = partial(loading.load, op, "plugin")
            with ProcessWorker(self._device, self._settings, load) as worker:
                alone = worker.call(sharing.footprint)
            tenants.append(
                Tenant(name=name, op=op, host="plugin", alone=alone, packages=frozenset())
            )
        return sharing.with_own_statics(tenants[0], tenants[1], self._folder), tenants[1]

    def build(self, wanted: EngineFile) -> EngineFile:
        """All builds share one timing cache. Raises BuildError, with TensorRT's message."""
        file = replace(wanted, path=self._folder / f"{next(self._numbers)}.engine")
        began, nbytes = time.monotonic(), self.timings.stat().st_size
        try:
            said = self._worker.call(partial(in_worker.build, file, self.timings), _BUILD_SECONDS)
        except ForeignCache as error:
            raise UsageError(
                f"{self._cache} is no timing cache of this TensorRT and GPU, and is left as it is. "
                f"Give --timingCacheFile another file. TensorRT says: {error}"
            ) from None
        finally:
            self.build_seconds += time.monotonic() - began
        if said:
            raise BuildError(said)
        return replace(file, is_from_cache=self.timings.stat().st_size == nbytes)

    def save_timings(self) -> None:
        if self._cache:
            try:
                new_files.add([(self._cache.resolve(), self.timings.read_bytes())])
            except OSError as error:
                raise CannotRun(f"Cannot write {self._cache}: {error.strerror}.") from error

    def _call(self, work: Work[Answer], engines: int = 1) -> Answer:
        seconds = _TIMEOUTS_AN_ENGINE * engines * self._settings.timeout_seconds
        return self._worker.call(work, seconds)

    def results(self, file: EngineFile, each: Sequence[Arrays]) -> list[Arrays]:
        return self._call(partial(in_worker.results, file, each))

    def inspect(
        self, file: EngineFile, nodes: Mapping[str, PluginNode], inputs: Arrays
    ) -> Inspected:
        return self._call(partial(in_worker.inspect, file, nodes, inputs))

    def race(self, pairs: Sequence[tuple[EngineFile, EngineFile]], inputs: Arrays) -> Race:
        """Its results are in the order of the pairs' files, each file once."""
        files = list({file.path: file for pair in pairs for file in pair}.values())
        places = [(files.index(old), files.index(new)) for old, new in pairs]
        return self._call(partial(in_worker.race, files, places, inputs), len(files))

    def layer_times(self, files: Sequence[EngineFile], inputs: Arrays) -> list[LayerTimes]:
        return self._call(partial(in_worker.layer_times, files, inputs), 2 * len(files))

    def tracing(self, files: Mapping[str, EngineFile], inputs: Arrays) -> Callable[[object], None]:
        """The work for a new process under a profiler."""
        return partial(in_worker.trace, files, inputs, self._sets, self._device)


def _read(cache: Path) -> bytes:
    """It also finds out whether the timings could be saved there."""
    real, why = Path(os.path.realpath(cache)), "it is not a plain file that may be written"
    try:
        tempfile.TemporaryFile(dir=real.parent).close()
        if not os.path.lexists(real):
            return b""
        if real.is_file() and os.access(real, os.W_OK):
            return real.read_bytes()
    except OSError as error:
        why = str(error.strerror)
    raise UsageError(
        f"Cannot use {cache}: {why}. Give --timingCacheFile a file in a folder that exists, and "
        "that you may write in."
    )
