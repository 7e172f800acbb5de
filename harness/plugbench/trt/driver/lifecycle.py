"""Takes one plugin through what a network, a builder and a runtime do with it."""

import copy
import ctypes as c
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from plugbench.core import dtypes, extents
from plugbench.core.errors import CannotRun, Declined, OpError, UsageError, WrongResult
from plugbench.core.job import Lifecycle
from plugbench.core.plan import Tensor
from plugbench.device.memory import Memory
from plugbench.trt import bindings, fields, interface, objects
from plugbench.trt.creators import Creator
from plugbench.trt.driver import expressions, v2, v3
from plugbench.trt.driver.descriptors import Descriptors
from plugbench.trt.driver.expressions import Declared, ExpressionBuilder
from plugbench.trt.driver.instance import LAYER_NAME, Instance
from plugbench.trt.driver.resources import Resources
from plugbench.trt.fields import Field
from plugbench.trt.release import Release

FIXED_INTERFACES = interface.V2_INTERFACES[:3]
"""These are built for one shape, and have an implicit batch axis."""

_MOST_OUTPUTS = 1024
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
        self, creator: Creator, given: Sequence[Field], native: c.CDLL, life: Lifecycle = "reloaded"
    ) -> None:
        """Raises Declined if the creator makes no plugin of these fields."""
        self.creator, self._native, self._life = creator, native, life
        self._fields = fields.packed(given)
        self._kept: list[object] = []
        """Like the fields, these hold memory that the plugin may keep pointers into."""
        self._alive: list[Instance] = []
        """In the order that they were made. The last is the one at work."""
        self._builder = ExpressionBuilder(10)
        self._declared: list[Declared] = []
        self._resources: Resources | None = None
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
            made = v2.instance_at(address, creator)
            self.release = Release.of_number(v2.version_number(address), "The plugin")
        if not made:
            raise Declined("createPlugin returned null")
        self._alive.append(made)

    def explained(self, error: Declined | OpError) -> Exception:
        told = str(error).rstrip(".")
        if self._builder.misread:
            told += (
                ". It called getConstantValue on a dimension that the profile leaves open, where "
                "that has no value"
            )
        if said := objects.complaints(self._native):
            told += f". It logged: {said}"
        elif self.creator.is_python and " returned " in told:
            told += ". TensorRT's bindings print its exception on standard error"
        return type(error)(told)

    @_of_the_plugin
    def add_to_network(
        self, inputs: Sequence[Tensor], shape_inputs: Sequence[Sequence[int]] = ()
    ) -> list[Tensor]:
        """Gives the outputs that it declares, for the types that the inputs have in the network."""
        if shape_inputs and self.interface != "IPluginV3":
            raise UsageError(f"An {self.interface} takes no shape inputs. Give each with --input.")
        self._go_on_with_a_clone()
        plugin, outputs = self._plugin, []
        if not 0 < (count := plugin.output_count()) <= _MOST_OUTPUTS:
            raise OpError(f"it declares {count} outputs")
        in_network = [replace(t, dtype=t.network_dtype or t.dtype) for t in inputs]
        for number, type_ in enumerate(plugin.output_types(in_network, count)):
            if not (dtype := dtypes.BY_TENSORRT_NUMBER.get(type_)):
                raise CannotRun(f"output {number} has type {type_}, which cannot be compared")
            outputs.append(Tensor(name=f"output{number}", dtype=dtype, shape=(), direction="out"))
        self._builder = ExpressionBuilder(self._major, in_network, shape_inputs)
        self._declared = plugin.output_dims(self._builder, count)
        outputs = self.shaped(inputs, outputs)
        _require_size_tensors(outputs)
        if self.release:
            self._go_on_with_a_clone()
        return outputs

    def _go_on_with_a_clone(self) -> None:
        """As TensorRT does at each step with a V2 plugin. It promises nothing of that for V3."""
        if self._life != "created":
            self._alive.append(self._plugin.cloned())

    @property
    def saw_open_dimension(self) -> bool:
        """Whether it asked if one is constant, and did not then take its value."""
        return bool(self._builder.tested and not self._builder.misread)

    def shaped(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs in the shapes that it has declared, for inputs within the same profile."""
        pairs = zip(outputs, self._declared, strict=True)
        return [expressions.shaped(output, declared, inputs) for output, declared in pairs]

    @_of_the_plugin
    def aliases(self, input_count: int) -> dict[int, int]:
        """From an output's position to that of the input whose memory it is."""
        found = {n: self._plugin.aliased_input(n) for n in range(len(self._declared))}
        found = {output: position for output, position in found.items() if position != -1}
        if len(set(found.values()) & set(range(input_count))) < len(found):
            raise WrongResult(f"getAliasedInput gives {found}, and each needs an input of its own")
        return found

    @_of_the_plugin
    def needs_builder(self) -> bool:
        return self._plugin.needs_builder

    @_of_the_plugin
    def accepts(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], position: int) -> bool:
        """Whether that tensor's type and format go with those of the tensors before it."""
        return self._plugin.supports(position, Descriptors(inputs, outputs, self._major))

    @_of_the_plugin
    def configure(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[int]:
        """As a builder does, for formats that it has accepted. Gives its tactics, if it has any."""
        if self.release:
            self._go_on_with_a_clone()
        self._plugin.configure(Descriptors(inputs, outputs, self._major))
        return self._plugin.tactics()

    @_of_the_plugin
    def start(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        tactic: int,
        memory: Memory,
    ) -> int:
        """Makes it ready to enqueue, and gives the size of the workspace that it asks for.

        The builder's objects are gone before the engine is loaded, so state that is lost shows.
        """
        descs = Descriptors(inputs, outputs, self._major)
        workspace_bytes = self._plugin.workspace_bytes(descs)
        self._plugin.join_engine(tactic)
        if self._life == "reloaded":
            load = self._plugin.serialized()
            self._close_all()
            self._kept.append(load)
            self._alive.append(load())
            self._plugin.join_engine(tactic)
        self._resources = Resources(memory, self.creator.library, self._major)
        self._in_engine = self._plugin
        own = self._plugin.attached(self._resources, is_copy=self._life != "created")
        if own is not self._plugin:
            self._alive.append(own)
        self._plugin.reshape(descs)
        self._resources.allocator.require_fair_use()
        return workspace_bytes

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
        assert self._resources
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


def _require_size_tensors(outputs: Sequence[Tensor]) -> None:
    used = (extents.unknowns(one) for tensor in outputs for one in tensor.extents or ())
    for size in set().union(*used):
        assert isinstance(size, extents.SizeTensor)
        own = outputs[size.output] if 0 <= size.output < len(outputs) else None
        if not own or own.shape or own.dtype not in (dtypes.INT32, dtypes.INT64):
            raise WrongResult(
                f"it declares output {size.output} a size tensor, which must be an output of "
                "rank 0 and of type int32 or int64"
            )
