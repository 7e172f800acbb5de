"""The `plugin` host: a driver calls a plugin's own methods, with no builder and no TensorRT."""

from collections.abc import Mapping, Sequence

from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.device.memory import Memory
from plugbench.device.variant import NativeVariant
from plugbench.errors import BuildError
from plugbench.hosts import calls
from plugbench.hosts.watched import WatchedInstance, refusal_of
from plugbench.plan import Plan
from plugbench.trt import adapter

_CHAR_FIELD = 6


def text_field(name: str, text: str) -> abi.PluginField:
    encoded = text.encode()
    return abi.PluginField(name.encode(), encoded, _CHAR_FIELD, len(encoded))


class PluginInstance(WatchedInstance):
    """Any V2 or V3 plugin, from the address of its creator. It is offered the plan's types."""

    def __init__(
        self,
        creator: int,
        fields: Sequence[abi.PluginField],
        plan: Plan,
        device: Device,
        memory: Memory,
    ) -> None:
        super().__init__(plan, device, memory)
        native = device.native
        self._headers = adapter.require_headers(native)
        adapter.require_dtypes(plan, adapter.dtypes_of(native), self._headers)
        self._call = calls.call_of(plan, self._step, device.stream)
        array, report = (abi.PluginField * len(fields))(*fields), abi.DriverReport()
        adapter.take_error(native)
        self._driver = native.pb_driver_open(creator, array, len(fields), self._call, report)
        if report.refused_position >= 0:
            raise refusal_of(self._tensors[report.refused_position])
        if not self._driver:
            raise BuildError(f"The plugin cannot be set up: {adapter.take_error(native)}.")
        self._interface = report.interface_name.decode()
        self.workspace_bytes = report.workspace_bytes

    def bind(self, addresses: Mapping[str, int], workspace: int) -> None:
        super().bind(addresses, workspace)
        calls.bind(self._call, self._step, addresses, workspace)

    def _launch(self) -> str | None:
        status = self._device.native.pb_driver_enqueue(self._driver, self._call)
        return f"enqueue returned {status}" if status else None

    def close(self) -> None:
        self._device.synchronize()
        self._device.native.pb_driver_close(self._driver)


def of_variant(name: str, plan: Plan, device: Device, memory: Memory) -> PluginInstance:
    """Through the C++ adapter."""
    adapter.require_headers(device.native)
    is_capturable = NativeVariant(device.native, name).is_capturable
    creator = device.native.pb_tensorrt_creator()
    instance = PluginInstance(creator, [text_field("variant", name)], plan, device, memory)
    instance.is_capturable = is_capturable
    return instance
