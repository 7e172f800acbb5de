"""Takes one plugin through what a network, a builder and a runtime do with it.

docs/builder.md has that order as a table, with its sources.

Those are cookbook/05-Plugin/*/log-*.log. Neither they nor the headers say what `desc.dims` holds in
V3's getWorkspaceSize. NVIDIA's own plugins read it as a shape, so it is the profile's largest.
"""

import copy
import ctypes as c
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from plugbench.core import dtypes
from plugbench.core.errors import (
    CannotRun,
    Declined,
    OpError,
    Unbuildable,
    Unloadable,
    UsageError,
)
from plugbench.core.job import Lifecycle
from plugbench.core.plan import Tensor
from plugbench.device.memory import Memory
from plugbench.trt import bindings, fields, interface, objects
from plugbench.trt.creators import Creator
from plugbench.trt.driver import expressions, v2, v3
from plugbench.trt.driver.descriptors import Descriptors
from plugbench.trt.driver.expressions import Declared, ExpressionBuilder
from plugbench.trt.driver.instance import LAYER_NAME, LOGGED, Instance
from plugbench.trt.driver.resources import Resources
from plugbench.trt.fields import Field
from plugbench.trt.release import Release

FIXED_INTERFACES = interface.V2_INTERFACES[:3]
"""These are built for one shape, and have an implicit batch axis."""

_MOST_OUTPUTS = 1024
_OUTLIVE_THE_BUILDER = 2
"""The network's copy, and the one that is stored."""
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _of_the_plugin(
    method: Callable[Concatenate["Driver", _Arguments], _Result],
) -> Callable[Concatenate["Driver", _Arguments], _Result]:
    """For one that calls the plugin. A failure gains what the plugin had to say."""

    @functools.wraps(method)
    def explained(self: "Driver", /, *args: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        try:
            return bindings.inside_a_call(lambda: method(self, *args, **named))
        except (Declined, OpError) as error:
            raise self.explained(error) from None

    return explained


class Driver:
    """Each method raises OpError if one of the plugin's fails. Call them in their order here."""

    def __init__(
        self,
        creator: Creator,
        given: Sequence[Field],
        native: c.CDLL,
        life: Lifecycle = "reloaded",
        others: Callable[[], Sequence[Creator]] = tuple,
    ) -> None:
        """Raises Declined if the creator makes no plugin of these fields. `others` are those that
        a runtime would have beside it."""
        self.creator, self._others, self._native, self._life = creator, others, native, life
        self._fields = fields.packed(given)
        self._kept: list[object] = []
        """Like the fields, these hold memory that the plugin may keep pointers into."""
        self._alive: list[Instance] = []
        """In the order that they were made. The last is the one at work."""
        self._builder = ExpressionBuilder(10)
        self._declared: list[Declared] = []
        self.aliases: dict[int, int] = {}
        """From an output's position to that of the input whose memory it is."""
        self.release: Release | None = None
        """Of its headers, if it says."""
        objects.complaints(native)
        self._create()
        self.interface, self._major = self._plugin.interface, self._plugin.major

    @property
    def _plugin(self) -> Instance:
        return self._alive[-1]

    @_of_the_plugin
    def _create(self) -> None:
        creator = self.creator.object
        made: Instance | None = None
        if creator.interface != "IPluginCreator":
            made = v3.create(creator, c.byref(self._fields), interface.BUILD_PHASE)
        elif address := creator.createPlugin(LAYER_NAME, c.byref(self._fields)):
            made = v2.instance_at(address)
            self.release = Release.of_number(v2.version_number(address), "The plugin")
        if not made:
            raise Declined("createPlugin returned null")
        self._alive.append(made)
        self._creator_in_engine("The plugin")

    def _creator_in_engine(self, whose: str) -> Creator:
        """It need not be the one that made it: NVIDIA's EfficientNMS_ONNX_TRT has another."""
        stored = [text for text in self._plugin.stored_name() if text is not None]
        if len(stored) < 3:
            raise Unbuildable(f"{whose} gives null for its name, version or namespace. Give text.")
        name, version, namespace = map(os.fsdecode, stored)

        def is_named(one: Creator) -> bool:
            is_alike = one.interface == self.creator.interface
            return is_alike and (one.name, one.version, one.namespace) == (name, version, namespace)

        if is_named(self.creator):
            return self.creator
        if other := next(filter(is_named, self._others()), None):
            return other
        cure = "Have both give the same name, version and namespace"
        if self.release and (name, version) == (self.creator.name, self.creator.version):
            cure = "Call setPluginNamespace in createPlugin, deserializePlugin and clone"
        raise Unloadable(
            f"{whose} calls itself {name} (version {version}, namespace {namespace!r}), and its "
            f"creator is {self.creator}. An engine keeps the plugin's own names, so it would "
            f"build, and then find no creator as it is loaded. {cure}."
        )

    def explained(self, error: Declined | OpError) -> Exception:
        told, said = str(error).rstrip("."), objects.complaints(self._native)
        if self._builder.misread:
            told += (
                ". It called getConstantValue on a dimension that the profile leaves open, where "
                "that has no value"
            )
        if said and LOGGED not in told:
            told += f". {LOGGED}{said}"
        elif self.creator.is_python and " returned " in told and LOGGED not in told:
            told += ". TensorRT's bindings print its exception on standard error"
        return type(error)(told)

    @_of_the_plugin
    def add_to_network(
        self, inputs: Sequence[Tensor], shape_inputs: Sequence[Sequence[int]] = ()
    ) -> list[Tensor]:
        """Gives the outputs that it declares, for the types that the inputs have in the network."""
        if shape_inputs and self.interface != "IPluginV3":
            raise UsageError(f"An {self.interface} takes no shape inputs. Give each with --input.")
        in_network = [replace(t, dtype=t.network_dtype or t.dtype) for t in inputs]
        self._typed_outputs(in_network)
        self._go_on_with(self._plugin.cloned)
        while len(self._alive) > 1:  # the parser keeps only the network's copy
            self._alive.pop(0).close()
        outputs = self._typed_outputs(in_network)
        self._declare_dims(in_network, shape_inputs, outputs)
        self._go_on_with(self._plugin.cloned)
        self._declare_dims(in_network, shape_inputs, outputs)
        self.aliases = self._aliases(len(inputs))
        self._go_on_with(self._plugin.cloned)
        return self.shaped(inputs, outputs)

    def _go_on_with(self, copy_of: Callable[[], Instance]) -> None:
        if self._life != "created":
            self._alive.append(copy_of())

    def _typed_outputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not 0 < (count := self._plugin.output_count()) <= _MOST_OUTPUTS:
            raise Unbuildable(f"getNbOutputs returns {count}, and must count its outputs.")
        outputs = []
        for number, type_ in enumerate(self._plugin.output_types(inputs, count)):
            if not (dtype := dtypes.BY_TENSORRT_NUMBER.get(type_)):
                raise CannotRun(f"output {number} has type {type_}, which cannot be compared")
            outputs.append(Tensor(name=f"output{number}", dtype=dtype, shape=(), direction="out"))
        return outputs

    def _declare_dims(
        self,
        inputs: Sequence[Tensor],
        shape_inputs: Sequence[Sequence[int]],
        outputs: Sequence[Tensor],
    ) -> None:
        self._kept.append(self._builder)
        self._builder = ExpressionBuilder(self._major, inputs, shape_inputs)
        self._declared = self._plugin.output_dims(self._builder, len(outputs))
        expressions.require_size_tensors(self._builder, self._declared, outputs)

    def _aliases(self, input_count: int) -> dict[int, int]:
        found = {n: self._plugin.aliased_input(n) for n in range(len(self._declared))}
        found = {output: position for output, position in found.items() if position != -1}
        if len(set(found.values()) & set(range(input_count))) < len(found):
            raise Unbuildable(f"getAliasedInput gives {found}, and each needs an input of its own.")
        return found

    @property
    def saw_open_dimension(self) -> bool:
        """Whether it asked if one is constant, and did not then take its value."""
        return bool(self._builder.tested and not self._builder.misread)

    def shaped(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs in the shapes that it has declared, for inputs within the same profile."""
        pairs = zip(outputs, self._declared, strict=True)
        return [expressions.shaped(output, declared, inputs) for output, declared in pairs]

    @_of_the_plugin
    def needs_builder(self) -> bool:
        return self._plugin.needs_builder

    @_of_the_plugin
    def accepts(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        position: int,
        *,
        shows_later: bool = False,
    ) -> bool:
        """Whether that tensor's type and format go with those of the tensors before it.

        A builder never `shows_later` ones.
        """
        chosen = None if shows_later else position + 1
        return self._plugin.supports(position, Descriptors(inputs, outputs, self._major, chosen))

    @_of_the_plugin
    def configure(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], memory: Memory
    ) -> list[int]:
        """As a builder does, for formats that it has accepted. Gives its tactics, if it has any."""
        self._resources = Resources(memory, self.creator.library, self._major)
        self._configure_a_copy(Descriptors(inputs, outputs, self._major))
        return self._plugin.tactics()

    def _configure_a_copy(self, descs: Descriptors) -> None:
        self._go_on_with(functools.partial(self._plugin.for_builder, self._resources))
        self._plugin.configure(descs)

    @_of_the_plugin
    def start(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], tactic: int) -> int:
        """Makes it ready to enqueue, and gives the size of the workspace that it asks for."""
        descs, life = Descriptors(inputs, outputs, self._major), self._life
        is_in_engine = life in ("cloned", "reloaded")
        if is_in_engine and not self.release:  # the copy of a V3 plugin that was tuned is dropped
            self._alive.pop().close()
            self._configure_a_copy(descs)
        self._plugin.set_tactic(tactic)
        workspace_bytes = self._plugin.workspace_bytes(descs)
        while is_in_engine and len(self._alive) > _OUTLIVE_THE_BUILDER:
            self._alive.pop(-2).close()
        self._plugin.initialize()
        if life == "reloaded":
            self._reload(tactic)
        self._in_engine = self._plugin
        own = self._plugin.attached(self._resources, is_copy=is_in_engine)
        if own is not self._plugin:
            self._alive.append(own)
        self._plugin.reshape(descs)
        self._resources.allocator.require_fair_use()
        return workspace_bytes

    def _reload(self, tactic: int) -> None:
        """The builder's objects go before the engine is loaded, so state that is lost shows."""
        load = self._plugin.serialized(self._creator_in_engine("The builder's clone").object)
        self._close_all()
        self._kept.append(load)
        self._alive.append(load())
        self._plugin.set_tactic(tactic)
        self._plugin.initialize()

    @_of_the_plugin
    def second_context(self, memory: Memory) -> "Driver":
        """Drives another copy of the engine's object. It must be given its shapes."""
        second = copy.copy(self)
        second._resources = Resources(memory, self.creator.library, self._major)
        second._alive = [self._in_engine.attached(second._resources, is_copy=True)]
        return second

    @_of_the_plugin
    def reshape(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._plugin.reshape(Descriptors(inputs, outputs, self._major))

    def launcher(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        addresses: Sequence[int],
        workspace: int,
        stream: int,
    ) -> Callable[[], None]:
        descs, allocator = Descriptors(inputs, outputs, self._major), self._resources.allocator
        pointers = (c.c_void_p * len(addresses))(*addresses)
        enqueue = self._plugin.launcher(descs, pointers, workspace, stream)

        def launch() -> None:
            with allocator:
                if status := enqueue():
                    raise self.explained(OpError(f"enqueue returned {status}"))

        return launch

    def _close_all(self) -> None:
        while self._alive:
            self._alive.pop().close()

    def close(self) -> None:
        bindings.inside_a_call(self._close_all)
