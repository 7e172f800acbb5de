"""IPluginV3, written in C++ or in Python; and the kind that `tensorrt.plugin` makes."""

import ctypes as c
import functools
from collections.abc import Callable, Sequence
from functools import partial

from plugbench.core.errors import OpError, Unbuildable
from plugbench.core.plan import Tensor
from plugbench.trt import bindings, fields, interface
from plugbench.trt.driver.descriptors import Descriptors, integers
from plugbench.trt.driver.expressions import Declared, ExpressionBuilder
from plugbench.trt.driver.instance import (
    LAYER_NAME,
    Addresses,
    Instance,
    require_object,
    require_repeatable,
    require_success,
)
from plugbench.trt.driver.resources import Resources
from plugbench.trt.interface import DimsExprs
from plugbench.trt.objects import CppObject

_MOST_TACTICS = 1024


def create(creator: CppObject, given: object, phase: int) -> "V3 | None":
    if creator.interface == "IPluginCreatorV3One":
        address = creator.createPlugin(LAYER_NAME, given, phase)
        return V3(address) if address else None
    names = creator.getPluginName(), creator.getPluginNamespace()
    address = creator.createPlugin(*names, given, phase, interface.PREFER_JIT)
    return _Quick(address) if address else None


class V3(Instance):
    interface = "IPluginV3"
    major = 10
    """11 has the same slots and layouts."""
    _BUILD, _RUNTIME = "IPluginV3OneBuildV2", "IPluginV3OneRuntime"

    def __init__(self, address: int) -> None:
        self._plugin = CppObject(address, "IPluginV3", self.major)
        # TensorRT asks this of every plugin, and the Python bindings' reference counts rely on it.
        self._core = self._capability(interface.CORE_CAPABILITY, "IPluginV3OneCore")

    def _capability(self, kind: int, name: str) -> CppObject:
        found = self._plugin.getCapabilityInterface(kind)
        return CppObject(require_object(found, "getCapabilityInterface"), name, self.major)

    @functools.cached_property
    def _build(self) -> CppObject:
        return self._capability(interface.BUILD_CAPABILITY, self._BUILD)

    @functools.cached_property
    def _runtime(self) -> CppObject:
        return self._capability(interface.RUNTIME_CAPABILITY, self._RUNTIME)

    @property
    def launching(self) -> CppObject:
        return self._runtime

    def stored_name(self) -> Sequence[bytes | None]:
        core = self._core
        return core.getPluginName(), core.getPluginVersion(), core.getPluginNamespace()

    def output_count(self) -> int:
        return int(self._build.getNbOutputs())

    def output_types(self, inputs: Sequence[Tensor], count: int) -> list[int]:
        found, given = integers([0] * count), integers(t.dtype.tensorrt for t in inputs)
        arguments = found, count, given, *self._ranks(inputs), len(given)
        require_repeatable(
            partial(self._build.getOutputDataTypes, *arguments), "getOutputDataTypes"
        )
        return list(found)

    def _ranks(self, inputs: Sequence[Tensor]) -> Sequence[object]:
        return ()

    def output_dims(self, builder: ExpressionBuilder, count: int) -> list[Declared]:
        found, shapes = (DimsExprs * count)(), builder.of_values(builder.shape_inputs)
        given = builder.of_inputs(), len(builder.inputs), shapes or None, len(shapes)
        ask = partial(self._build.getOutputShapes, *given, found, count, builder.address)
        require_repeatable(ask, "getOutputShapes")
        return list(map(builder.read, found))

    def aliased_input(self, output: int) -> int:
        can_say = self._build.getInterfaceInfo().major >= 2
        return int(self._build.getAliasedInput(output)) if can_say else -1

    def supports(self, position: int, descs: Descriptors) -> bool:
        ask = self._build.supportsFormatCombination
        return bool(ask(position, descs.with_bounds("building"), *descs.counts))

    def for_builder(self, resources: Resources) -> Instance:
        return self.attached(resources, is_copy=True)

    def configure(self, descs: Descriptors) -> None:
        given = descs.sides(descs.with_bounds("building"))
        require_repeatable(partial(self._build.configurePlugin, *given), "configurePlugin")

    def tactics(self) -> list[int]:
        if not 0 <= (count := self._build.getNbTactics()) <= _MOST_TACTICS:
            raise OpError(f"getNbTactics returned {count}")
        found = integers([0] * count)
        if count:
            require_success(self._build.getValidTactics(found, count), "getValidTactics")
        if len(set(found) - {0}) < count:
            raise Unbuildable(
                f"getValidTactics gives {list(found)}. Tactics must all differ, and none may be 0."
            )
        return list(found)

    def workspace_bytes(self, descs: Descriptors) -> int:
        """No source says what `desc.dims` holds here. NVIDIA's own plugins take it for a shape."""
        return int(self._build.getWorkspaceSize(*descs.sides(descs.with_bounds("max"))))

    def cloned(self) -> "V3":
        return type(self)(require_object(self._plugin.clone(), "clone"))

    def set_tactic(self, tactic: int) -> None:
        require_success(self._runtime.setTactic(tactic), "setTactic")

    def serialized(self, creator: CppObject) -> Callable[[], Instance]:
        with bindings.keeping_fields():
            address = require_object(self._runtime.getFieldsToSerialize(), "getFieldsToSerialize")
            stored = fields.packed(fields.copied_from(address))

        def load() -> Instance:
            if not (again := create(creator, c.byref(stored), interface.RUNTIME_PHASE)):
                raise OpError("createPlugin returned null for the fields that it had serialized")
            return again

        return load

    def attached(self, resources: Resources, *, is_copy: bool) -> Instance:
        if not is_copy:
            return self
        address = self._runtime.attachToContext(resources.address)
        return V3(require_object(address, "attachToContext"))

    def reshape(self, descs: Descriptors) -> None:
        given = descs.sides(descs.plain("running"))
        require_repeatable(partial(self._runtime.onShapeChange, *given), "onShapeChange")

    def launcher(
        self, descs: Descriptors, addresses: Addresses, workspace: int, stream: int
    ) -> Callable[[], int]:
        described, at = descs.sides(descs.plain("running"))[::2], descs.sides(addresses)[::2]
        return partial(self._runtime.enqueue, *described, *at, workspace, stream)

    def close(self) -> None:
        self._plugin.delete()


class _Quick(V3):
    """It lists its formats, is told strides, and has no workspace and no resources."""

    interface = "IPluginV3Quick"
    _BUILD, _RUNTIME = "IPluginV3QuickBuild", "IPluginV3QuickRuntime"
    _listed: list[list[tuple[int, int]]] | None = None

    @property
    def needs_builder(self) -> bool:  # type: ignore[override]
        return bool(self._build.getInterfaceInfo().kind == interface.AHEAD_OF_TIME_KIND)

    def _ranks(self, inputs: Sequence[Tensor]) -> Sequence[object]:
        return [integers(len(tensor.shape) for tensor in inputs)]

    def aliased_input(self, output: int) -> int:
        return int(self._build.getAliasedInput(output))

    def supports(self, position: int, descs: Descriptors) -> bool:
        if self._listed is None:
            self._listed = self._combinations(descs)
        asked = [(tensor.dtype.tensorrt, tensor.format) for tensor in descs.all[: position + 1]]
        return any(one[: position + 1] == asked for one in self._listed)

    def _combinations(self, descs: Descriptors) -> list[list[tuple[int, int]]]:
        given, width = (descs.with_bounds("building"), *descs.counts), len(descs.all)
        if (count := self._build.getNbSupportedFormatCombinations(*given)) < 0:
            raise OpError(f"getNbSupportedFormatCombinations returned {count}")
        found = (interface.layouts(self.major).PluginTensorDesc * (count * width))()
        status = self._build.getSupportedFormatCombinations(*given, found, count)
        require_success(status, "getSupportedFormatCombinations")
        each = [(desc.type, desc.format) for desc in found]
        return [each[start : start + width] for start in range(0, len(each), width)]

    def workspace_bytes(self, descs: Descriptors) -> int:
        return 0

    def attached(self, resources: Resources, *, is_copy: bool) -> Instance:
        return self.cloned() if is_copy else self

    def reshape(self, descs: Descriptors) -> None:
        """It learns its shapes in each launch."""

    def launcher(
        self, descs: Descriptors, addresses: Addresses, workspace: int, stream: int
    ) -> Callable[[], int]:
        arrays = descs.plain("running"), addresses, descs.strides()
        sides = (side for array in arrays for side in descs.sides(array)[::2])
        return partial(self._runtime.enqueue, *sides, *descs.counts, stream)
