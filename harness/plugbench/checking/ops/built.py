"""The `engine` host for a user's plugin: trial builds in which no reformat is allowed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from plugbench.checking import elements
from plugbench.checking.ops import fields
from plugbench.checking.ops.base import (
    PluginSubject,
    Question,
    Reshapable,
    Survey,
    choices_for,
    launch_ranges,
    stream_for,
)
from plugbench.checking.ops.creators import Creator
from plugbench.checking.request import Plugin
from plugbench.checking.trial import Trial
from plugbench.device.base import Device, Gpu
from plugbench.errors import BuildError, CannotRun, UsageError, VariantError
from plugbench.trt import adapter, loading

if TYPE_CHECKING:
    from plugbench.trt.engines import Engine


class Built(PluginSubject):
    def __init__(self, plugin: Plugin, creator: Creator, device: Device) -> None:
        given = list(fields.typed(plugin.fields, creator))
        if not isinstance(device, Gpu):
            raise UsageError(
                "Only a GPU runs a TensorRT engine. On cpu, a plugin is checked through TensorRT's "
                f"headers. {adapter.HOW_TO_GET}"
            )
        try:
            loading.import_bindings()
            from plugbench.trt.foreign import ForeignBuilder

            self._builder = ForeignBuilder(
                device.native, creator.handle, given, elements.IN_TENSORRT
            )
        except CannotRun as error:
            raise UsageError(str(error)) from error
        self._device = device

    def survey(self, question: Question) -> Survey:
        if question.in_place:
            raise UsageError(
                "An engine's inputs and outputs cannot share memory. Use --host plugin."
            )
        outputs, interface = self._builder.declared(question.inputs)
        tensors = [*question.inputs, *outputs]
        return Survey(
            outputs=tuple(outputs),
            accepted=[question.only] if question.only else [],
            interface=interface,
            reshapes=interface in ("IPluginV2DynamicExt", "IPluginV3"),
            to_build=choices_for(tensors, before_10=self._builder.is_before_10),
        )

    def create(self, trial: Trial) -> Reshapable:
        try:
            serialized = self._builder.build(trial.tensors, len(trial.inputs))
            engine = self._builder.load(serialized)
        except BuildError as error:
            raise CannotRun(str(error)) from error
        return _Instance(engine, trial, self._device)


class _Instance(Reshapable):
    """The context's memory is its workspace, and so is poisoned and guarded."""

    def __init__(self, engine: "Engine", trial: Trial, device: Device) -> None:
        self._engine, self._trial, self._device = engine, trial, device
        self._context = engine.context({tensor.name: tensor for tensor in trial.inputs})
        self.workspace_bytes = engine.memory_bytes

    def reshape(self, trial: Trial) -> None:
        self._context.reshape({tensor.name: tensor for tensor in trial.inputs})

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        self._context.bind(addresses, workspace)

    def enqueue(self) -> None:
        with launch_ranges(self._device, self._trial):
            failure = self._context.enqueue(stream_for(self._device, self._trial))
        if failure:
            raise VariantError(failure)

    def close(self) -> None:
        self._device.synchronize()
        self._context.close()
