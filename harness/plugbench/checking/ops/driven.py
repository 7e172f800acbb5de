"""The `plugin` host for a user's plugin: the driver calls its methods, with no builder."""

import contextlib
import ctypes
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from plugbench import formats
from plugbench.checking import elements, forms
from plugbench.checking.forms import Forms
from plugbench.checking.ops import fields
from plugbench.checking.ops.base import (
    PluginSubject,
    Question,
    Reshapable,
    Survey,
    choices_for,
    in_forms,
    launch_ranges,
    stream_for,
)
from plugbench.checking.ops.creators import Creator
from plugbench.checking.request import Plugin
from plugbench.checking.trial import Life, Trial
from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.dtypes import INT8
from plugbench.errors import CannotRun, UsageError, VariantError
from plugbench.plan import Tensor
from plugbench.trt import adapter

_DYNAMIC = ("IPluginV2DynamicExt", "IPluginV3")
_ONE_FORM = ("IPluginV2", "IPluginV2Ext")
"""These have one type and format for all their float tensors."""


def _ports(tensors: Sequence[Tensor], input_count: int) -> abi.Ports:
    ports = (
        abi.Port(
            elements.IN_TENSORRT.index(t.dtype),
            t.format,
            len(t.shape),
            t.shape,
            t.profile.least if t.profile else t.shape,
            t.profile.most if t.profile else t.shape,
        )
        for t in tensors
    )
    return abi.Ports((abi.Port * len(tensors))(*ports), input_count, len(tensors) - input_count)


def _within_bindings(call: Callable[[], bool]) -> bool:
    """pybind11 converts what a Python plugin returns only during a call of its own, as a build is.

    So this is made from inside one: a constructor, as it draws on an empty generator.
    """
    if not (collection := getattr(sys.modules.get("tensorrt"), "PluginFieldCollection", None)):
        return call()
    answers = []

    def no_fields() -> Iterator[None]:
        answers.append(call())
        yield from ()

    collection(no_fields())
    return answers[0]


class _Probe:
    """One plugin object."""

    def __init__(self, creator: int, given: Sequence[fields.Field], native: ctypes.CDLL) -> None:
        self._native, self._arrays = native, given  # a plugin may keep pointers into these
        self._fields = (abi.PluginField * len(given))(
            *(abi.PluginField(f.name.encode(), f.data.ctypes.data, f.type, f.length) for f in given)
        )
        adapter.take_error(native)
        self.handle = native.pb_probe_create(creator, self._fields, len(given))
        self.require(self.handle)
        self.interface: str = native.pb_probe_interface(self.handle).decode()

    def require(self, succeeded: object) -> None:
        if not succeeded:
            raise VariantError(adapter.take_error(self._native) or "it cannot be set up")

    def accepts(self, tensors: Sequence[Tensor], position: int, input_count: int) -> bool:
        own = tensors[position]
        floats = [t for t in tensors if elements.is_float(t.dtype) or t.dtype == INT8]
        if self.interface in _ONE_FORM and floats:
            if own not in floats:
                return own.format == formats.LINEAR
            if own.type_and_format != floats[0].type_and_format:
                return False
        ports = _ports(tensors, input_count)
        return bool(self._native.pb_probe_supports(self.handle, position, ports))

    def close(self) -> None:
        self._native.pb_probe_close(self.handle)


class Driven(PluginSubject):
    def __init__(self, plugin: Plugin, creator: Creator, device: Device) -> None:
        self._creator, self._device = creator, device
        self._fields = list(fields.typed(plugin.fields, creator))
        self._version = adapter.require_headers(device.native)
        self._before_10 = int(self._version.partition(".")[0]) < 10

    def _open(self) -> _Probe:
        try:
            return _Probe(self._creator.handle, self._fields, self._device.native)
        except VariantError as error:
            left = [
                name for name in self._creator.fields if name not in {f.name for f in self._fields}
            ]
            hint = f"; it may need a field that was not given: {', '.join(left)}" * bool(left)
            raise VariantError(f"{error}{hint}") from error

    def survey(self, question: Question) -> Survey:
        count = len(question.inputs)
        for tensor in question.inputs:
            if tensor.dtype not in elements.IN_TENSORRT[: 6 if self._before_10 else None]:
                raise UsageError(f"TensorRT {self._version} has no type for {tensor}. Convert it.")
        with contextlib.closing(self._open()) as probe:
            tensors = [*question.inputs, *self._declared(probe, question.inputs)]

            def accepts_last(chosen: Forms) -> bool:
                position = len(chosen) - 1
                shared = question.in_place.get(position - count, position)
                given = in_forms(tensors, chosen)
                return chosen[shared] == chosen[-1] and probe.accepts(given, position, count)

            is_dynamic = probe.interface in _DYNAMIC
            options = choices_for(tensors, before_10=self._before_10, batch_axes=not is_dynamic)
            accepted, are_all = [question.only or ()], True
            if not question.only:
                accepted, are_all = forms.accepted(options, accepts_last)
        return Survey(
            outputs=tuple(tensors[count:]),
            accepted=accepted,
            interface=probe.interface,
            reshapes=is_dynamic,
            left_out=None
            if are_all
            else f"it accepts over {forms.MOST_COMBINATIONS} combinations, so each type and format "
            "was tried for all tensors at once, and for one at a time",
        )

    def _declared(self, probe: _Probe, inputs: Sequence[Tensor]) -> list[Tensor]:
        native = self._device.native
        count = native.pb_probe_output_count(probe.handle)
        if not 0 < count <= 1024:
            raise VariantError(adapter.take_error(native) or f"it declares {count} outputs")
        ports = _ports([*inputs, *[inputs[0]] * count], len(inputs))
        probe.require(_within_bindings(partial(native.pb_probe_declare, probe.handle, ports)))
        outputs = []
        for number in range(count):
            port = ports.all[len(inputs) + number]
            shape = tuple(port.dims[: max(port.rank, 0)])
            if port.rank < 0 or min(shape, default=0) < 0:
                raise VariantError(f"it declares no valid dimensions for output {number}")
            if not 0 <= port.type < len(elements.IN_TENSORRT):
                raise CannotRun(f"output {number} has type {port.type}, which cannot be compared")
            dtype = elements.IN_TENSORRT[port.type]
            outputs.append(
                replace(
                    inputs[0], name=f"output{number}", dtype=dtype, shape=shape, direction="out"
                )
            )
        return outputs

    def create(self, trial: Trial) -> Reshapable:
        with contextlib.ExitStack() as on_failure:
            probe = on_failure.enter_context(contextlib.closing(self._open()))
            for position, tensor in enumerate(trial.tensors):
                if not probe.accepts(trial.tensors, position, len(trial.inputs)):
                    raise CannotRun(f"the plugin does not accept {tensor}")
            instance = _Instance(probe, trial, self._device)
            on_failure.pop_all()
        return instance


class _Instance(Reshapable):
    def __init__(self, probe: _Probe, trial: Trial, device: Device) -> None:
        self._probe, self._trial, self._device = probe, trial, device
        ports, size = _ports(trial.tensors, len(trial.inputs)), ctypes.c_size_t()
        life = typing.get_args(Life).index(trial.life)
        probe.require(
            _within_bindings(partial(device.native.pb_probe_start, probe.handle, ports, life, size))
        )
        self.workspace_bytes = size.value

    def reshape(self, trial: Trial) -> None:
        self._trial, ports = trial, _ports(trial.tensors, len(trial.inputs))
        self._probe.require(self._device.native.pb_probe_reshape(self._probe.handle, ports))

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        ordered = [addresses[tensor.name] for tensor in self._trial.tensors]
        stream = stream_for(self._device, self._trial)
        self._arguments = (ctypes.c_void_p * len(ordered))(*ordered), workspace, stream

    def enqueue(self) -> None:
        with launch_ranges(self._device, self._trial):
            status = self._device.native.pb_probe_enqueue(self._probe.handle, *self._arguments)
        if status:
            if not self._device.is_capturing:
                self._device.synchronize()  # raises DeviceLost if a kernel is to blame
            raise VariantError(f"enqueue returned {status}")

    def close(self) -> None:
        self._device.synchronize()
        self._probe.close()
