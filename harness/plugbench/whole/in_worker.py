"""Inside a worker: builds engines, runs them, and times them in turns."""

import contextlib
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from plugbench.core.errors import BuildError, CannotRun, CaptureError
from plugbench.core.job import Settings
from plugbench.core.ops import Plugin
from plugbench.core.plan import Array, Tensor
from plugbench.device.base import Device, Gpu
from plugbench.device.discovery import DeviceInfo
from plugbench.device.memory import Memory
from plugbench.device.ranges import nvtx_range
from plugbench.measure import turns
from plugbench.measure.turns import Pairs, Turn
from plugbench.trt import loading
from plugbench.trt.objects import CppObject
from plugbench.trt.whole import watching
from plugbench.trt.whole.recipe import ModelRecipe
from plugbench.whole import layers, plugin_sets
from plugbench.whole.layers import EngineLayer, LayerTimes
from plugbench.whole.plugin_sets import PluginSets

if TYPE_CHECKING:
    from plugbench.trt.whole.running import Places, RunningEngine

Arrays = Mapping[str, Array]

_PROFILED_LAUNCHES = 25
_TRACED_LAUNCHES = 3


class PluginNode(NamedTuple):
    plugin: Plugin
    counts: tuple[int, int]
    """Of its inputs and outputs."""


@dataclass(frozen=True, kw_only=True)
class EngineFile:
    """An engine that is built, or is to be."""

    path: Path = Path()
    recipe: ModelRecipe
    libraries: Sequence[Plugin]
    input_names: Mapping[str, str]
    """From those of the inputs that it is given to its own."""
    is_from_cache: bool = False
    """Whether its build added nothing to the timing cache."""


class Inspected(NamedTuple):
    layers: Sequence[EngineLayer]
    memory_bytes: int
    given: Mapping[str, Sequence[Tensor]]
    """By node, what each plugin's enqueue got, as far as that was seen."""


class Race(NamedTuple):
    figures: Sequence[Mapping[str, Pairs]]
    """For each pair, by kind of time."""
    results: Sequence[Arrays]
    """Of each engine, after all that."""
    was_busy: bool


def build(file: EngineFile, timings: Path, device: Device, _: Settings) -> str | None:
    """Writes both files; or gives TensorRT's message."""
    engines = loading.engines(device)
    from plugbench.trt.whole import building

    plugin_sets.activate(file.libraries, file.recipe)
    handles = plugin_sets.needed_handles(file.libraries)
    try:
        made = building.build(
            file.recipe, timings.read_bytes(), handles, engines.builder.tensorrt, engines.log
        )
    except BuildError as error:
        return str(error)
    for path, content in zip((file.path, timings), made, strict=True):
        path.write_bytes(content)
    return None


class _Loaded:
    def __init__(self, file: EngineFile, places: "Places", device: Device) -> None:
        from plugbench.trt.whole.running import RunningEngine

        plugin_sets.activate(file.libraries, file.recipe)
        engines, self._file, self._places = loading.engines(device), file, places
        self.engine: RunningEngine = RunningEngine(
            file.path.read_bytes(), engines.runtime, engines.log
        )

    def results(self, inputs: Arrays) -> Arrays:
        own = {name: inputs[given] for given, name in self._file.input_names.items()}
        self.engine.bind(own, self._places)
        self.engine.enqueue()
        return self.engine.results()


@contextlib.contextmanager
def _loaded(files: Sequence[EngineFile], device: Device) -> Iterator[list[_Loaded]]:
    from plugbench.trt.whole.running import Places

    with contextlib.closing(Memory(device)) as memory:
        places = Places(memory)
        each = [_Loaded(file, places, device) for file in files]
        places.of("context", max(one.engine.memory_bytes for one in each))
        yield each
        device.synchronize()


def results(file: EngineFile, each: Sequence[Arrays], device: Device, _: Settings) -> list[Arrays]:
    with _loaded([file], device) as (own,):
        return list(map(own.results, each))


def inspect(
    file: EngineFile, nodes: Mapping[str, PluginNode], inputs: Arrays, device: Device, _: Settings
) -> Inspected:
    """`nodes` has all the plugin nodes of the model, or none."""
    recipe = file.recipe
    replaced = {name for one in recipe.stand_ins for name in one.replaces}
    kept = {name: own for name, own in nodes.items() if name not in replaced}
    counts = {name: own.counts for name, own in kept.items()}
    counts |= {one.name: (len(one.inputs), len(one.outputs)) for one in recipe.stand_ins}
    with _loaded([file], device) as (own,):
        own.results(inputs)
        names = list(dict.fromkeys([*recipe.node_names, *counts]))
        found = layers.read(own.engine.layers(), names, counts)
        classes = _launching_objects(kept)
        classes |= {one.name: plugin_sets.stand_in_creator().launching for one in recipe.stand_ins}
        order = [n for one in found if one.role == "plugin" for n in one.nodes if n in classes]
        with watching.launches(classes.values(), map(counts.__getitem__, order)) as seen:
            own.engine.enqueue()
        pairs = zip(order, seen, strict=True) if len(order) == len(seen) else ()
        given = {name: tensors for name, tensors in pairs if tensors}
        layered = [_with_formats(one, given, counts) for one in found]
        return Inspected(layered, own.engine.memory_bytes, given)


def _launching_objects(nodes: Mapping[str, PluginNode]) -> dict[str, CppObject]:
    """By node, where there is one. The nodes of one creator share theirs."""

    def creator_of(node: PluginNode) -> object:
        return node.plugin.name, node.plugin.version, node.plugin.namespace

    plugins = {creator_of(node): node.plugin for node in nodes.values()}
    made = {creator: plugin_sets.launching_object(own) for creator, own in plugins.items()}
    return {name: own for name, node in nodes.items() if (own := made[creator_of(node)])}


def _with_formats(
    layer: EngineLayer, given: Mapping[str, Sequence[Tensor]], counts: Mapping[str, tuple[int, int]]
) -> EngineLayer:
    node = min(layer.nodes, default="")
    if node not in given or counts[node] != (len(layer.inputs), len(layer.outputs)):
        return layer
    pairs = zip((*layer.inputs, *layer.outputs), given[node], strict=True)
    each = [one._replace(format=seen.type_and_format.replace(" ", ".")) for one, seen in pairs]
    return replace(layer, inputs=each[: len(layer.inputs)], outputs=each[len(layer.inputs) :])


def _can_be_gated(engine: "RunningEngine", gpu: Gpu) -> bool:
    """One timeout may be the host's hiccup."""
    return any(gpu.time(engine.enqueue, gated=True) is not None for _ in range(2))


def race(
    files: Sequence[EngineFile],
    pairs: Sequence[tuple[int, int]],
    inputs: Arrays,
    gpu: Device,
    _: Settings,
) -> Race:
    """`pairs` are positions among the files."""
    assert isinstance(gpu, Gpu)
    with _loaded(files, gpu) as each:
        for own in each:
            own.results(inputs)
        engines, was_busy = [own.engine for own in each], bool(gpu.is_busy(afresh=True))
        seconds = max(gpu.time(one.enqueue, gated=False) or 0 for one in engines)
        is_gated = all(_can_be_gated(one, gpu) for one in engines)
        both = [(Turn(engines[a].enqueue), Turn(engines[b].enqueue)) for a, b in pairs]
        figures = [{"cold": turns.cold(own, gpu, seconds, gated=is_gated)} for own in both]
        with contextlib.suppress(CannotRun, CaptureError):
            graphs = [turns.in_graphs(own, gpu, seconds) for own in both] if is_gated else []
            for own_figures, in_graphs in zip(figures, graphs, strict=False):
                own_figures["graph"] = in_graphs
        was_busy |= bool(gpu.is_busy(afresh=True))
        return Race(figures, [own.results(inputs) for own in each], was_busy)


def layer_times(
    files: Sequence[EngineFile], inputs: Arrays, gpu: Device, _: Settings
) -> list[LayerTimes]:
    """Each engine takes turns with a copy of itself that has no profiler."""
    assert isinstance(gpu, Gpu)
    with _loaded([*files, *files], gpu) as each:
        for own in each:
            own.results(inputs)
        engines = [own.engine for own in each]
        profiled = engines[len(files) :]
        for engine in profiled:
            engine.start_profiling()
        is_gated = all(_can_be_gated(one, gpu) for one in engines)
        totals: list[list[float]] = [[] for _ in engines]
        samples: list[list[list[tuple[str, float]]]] = [[] for _ in files]
        for _launch in range(_PROFILED_LAUNCHES):
            for engine, total in zip(engines, totals, strict=True):
                gpu.flush_cache()
                total += filter(None, [gpu.time(engine.enqueue, gated=is_gated)])
            for engine, launches in zip(profiled, samples, strict=True):
                launches.append(engine.layer_seconds())
        medians = list(map(statistics.median, totals))
        return [
            LayerTimes(_medians(own), medians[len(files) + number], medians[number])
            for number, own in enumerate(samples)
        ]


def _medians(launches: Sequence[Sequence[tuple[str, float]]]) -> list[tuple[str, float]]:
    each = zip(*launches, strict=False)
    return [(own[0][0], statistics.median(seconds for _, seconds in own)) for own in each]


def trace(
    files: Mapping[str, EngineFile], inputs: Arrays, sets: PluginSets, info: DeviceInfo, _: object
) -> None:
    """In a new process, while a profiler records. TensorRT adds a range for each layer."""
    gpu = info.open()
    assert isinstance(gpu, Gpu)
    sets.load(gpu, Settings())
    with _loaded([*files.values()], gpu) as each:
        for name, own in zip(files, each, strict=True):
            with nvtx_range(f"warm up {name}"):
                own.results(inputs)
            for _ in range(_TRACED_LAUNCHES):
                gpu.flush_cache()
                with nvtx_range(name):
                    own.engine.enqueue()
                    gpu.synchronize()
    gpu.flush_trace()
