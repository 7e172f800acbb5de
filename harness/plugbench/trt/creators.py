"""The plugin creators that a library offers or the registry holds."""

import ctypes
import difflib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from plugbench.core import functions
from plugbench.core.errors import HOW_TO_GET_EXTRA, CannotRun, UsageError
from plugbench.core.ops import Plugin
from plugbench.device import abi
from plugbench.device.base import Device, Gpu
from plugbench.trt import adapter, libraries

_EXPORTS = ("getCreators", "getPluginCreators")
_INT32, _CHAR = 5, 6
"""TensorRT's numbers for these types of field."""


class UnknownCreator(UsageError):
    """The registry of this process lacks it."""


@dataclass(frozen=True, kw_only=True)
class Creator:
    name: str
    version: str
    namespace: str
    interface: str
    fields: Mapping[str, int] = field(compare=False)
    """TensorRT's number for the type of each."""
    handle: Any = field(default=None, compare=False)
    """Its address, or the bindings' object."""

    def __str__(self) -> str:
        return f"{self.name} (version {self.version}, namespace {self.namespace!r})"


def of_adapter(handle: Any) -> Creator:
    """The creator of the plugin that wraps the suite's variants."""
    names = {"name": adapter.NAME, "version": adapter.VERSION, "namespace": ""}
    return Creator(
        **names, interface="V2", fields={"variant": _CHAR, "pins": _INT32}, handle=handle
    )


def find(plugin: Plugin, device: Device, *, through_bindings: bool) -> Creator:
    def matching(offered: Sequence[Creator]) -> list[Creator]:
        return [
            one
            for one in offered
            if one.name == plugin.name
            and str(plugin.version) in ("None", one.version)
            and plugin.namespace in (None, one.namespace)
        ]

    offered = listed(plugin, device.native, through_bindings)
    needs_gpu = plugin.library and _uses_cuda(str(plugin.library))
    if not plugin.library and not matching(offered):
        offered, needs_gpu = listed(plugin, device.native, through_bindings, nvidias=True), True
    found = matching(offered)
    if len(found) > 1:
        raise UsageError(f"Give a version or a namespace to choose among: {_names(found)}.")
    if not found:
        names = difflib.get_close_matches(plugin.name, [one.name for one in offered], 3)
        close = [one for one in offered if one.name in names]
        version = f", version {plugin.version}" * (plugin.version is not None)
        namespace = f", namespace {plugin.namespace!r}" * (plugin.namespace is not None)
        raise UnknownCreator(
            f"{plugin.library or 'The registry'} has no creator {plugin.name!r}{version}"
            f"{namespace}. It has: {_names(sorted(offered, key=lambda one: one not in close))}."
        )
    if needs_gpu and not isinstance(device, Gpu):
        raise CannotRun(
            f"{plugin.name} uses CUDA, so it cannot run on cpu. Check it on a GPU; "
            "`plugbench doctor` says what is missing for that."
        )
    return found[0]


@functools.cache
def _uses_cuda(library: str) -> bool:
    return not library.endswith(".py") and libraries.uses_cuda(library)


def _names(creators: Sequence[Creator]) -> str:
    more = f" and {len(creators) - 20} more" * (len(creators) > 20)
    return ", ".join(map(str, creators[:20])) + more or "none; a library may need --init"


def listed(
    plugin: Plugin, native: ctypes.CDLL, through_bindings: bool, *, nvidias: bool = False
) -> list[Creator]:
    """All that there are once its library is loaded; with `nvidias`, also NVIDIA's plugins.

    libnvinfer's internal ones are left out, unless one is named: some complain when they are asked.
    """
    library = plugin.library and str(plugin.library)
    if through_bindings:
        _internal_names()  # first, which also gives the library the bindings' libnvinfer
    if library and library.endswith(".py"):
        functions.module_at(library)
        library = None
    if library:
        loaded = libraries.load(library)
        if plugin.init:
            libraries.initialize(library, plugin.init, plugin.namespace or "", native)
        if not any(hasattr(loaded, name) for name in (*_EXPORTS, "getPluginRegistry")):
            _require_registration(library)
    if nvidias and (initialize := getattr(libraries.bindings(), "init_libnvinfer_plugins", None)):
        initialize(None, "")
    library, named = library or None, plugin.name
    found = _of_bindings(library, named) if through_bindings else _of_driver(library, named, native)
    return list({(one.name, one.version, one.namespace): one for one in found}.values())


def _require_registration(library: str) -> None:
    """One that is not linked to TensorRT may still have registered with the one that is loaded."""
    if not hasattr(ctypes.CDLL(None), "getPluginRegistry") or not libraries.registers(library):
        raise UsageError(
            f"{library} is no plugin library: it has no symbol getCreators or getPluginCreators, "
            "and does not use TensorRT's getPluginRegistry. Name the library of your plugins."
        )


def _require_bindings() -> Any:
    if module := libraries.bindings():
        return module
    raise CannotRun(
        f"This needs TensorRT's Python package, which does not load. {HOW_TO_GET_EXTRA} A library "
        f"can also be checked with TensorRT's headers alone. {adapter.HOW_TO_GET}"
    )


def _of_driver(library: str | None, named: str, native: ctypes.CDLL) -> Iterator[Creator]:
    for address, is_internal in _addresses(library, native):
        info = abi.CreatorInfo()
        is_known = native.pb_tensorrt_describe(address, False, info)
        if is_known and (not is_internal or _text(info.name) == named):
            native.pb_tensorrt_describe(address, named in ("", _text(info.name)), info)
            fields = (info.fields[i] for i in range(info.field_count))
            yield Creator(
                name=_text(info.name),
                version=_text(info.version),
                namespace=_text(info.space),
                interface=_text(info.interface_name),
                fields={_text(one.name): one.type for one in fields},
                handle=address,
            )


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _addresses(library: str | None, native: ctypes.CDLL) -> Iterator[tuple[int, bool]]:
    """Each creator's, and whether it is internal."""
    if not library:
        _require_bindings()
    loaded = libraries.load(library) if library else ctypes.CDLL(None)
    exported = next((getattr(loaded, name) for name in _EXPORTS if hasattr(loaded, name)), None)
    runtime = loaded if exported or hasattr(loaded, "getPluginRegistry") else ctypes.CDLL(None)
    count = ctypes.c_int32()
    if hasattr(runtime, "getPluginRegistry"):
        adapter.take_error(native)
        if not native.pb_tensorrt_fits(runtime.getInferLibVersion()):
            raise CannotRun(f"{adapter.take_error(native)} `--host engine` needs no headers.")
        runtime.getPluginRegistry.restype = ctypes.c_void_p
        registry = runtime.getPluginRegistry()
        for address in native.pb_tensorrt_creators(registry, count)[: count.value]:
            yield address, native.pb_tensorrt_is_internal(address, registry)
    if exported and library:
        if hasattr(loaded, "setLoggerFinder") and (finder := native.pb_tensorrt_logger_finder()):
            loaded.setLoggerFinder(ctypes.c_void_p(finder))
        exported.restype = ctypes.POINTER(ctypes.c_void_p)
        yield from ((one, False) for one in exported(ctypes.byref(count))[: count.value])


@functools.cache
def _add_to_registry(library: str) -> None:
    registry = _require_bindings().get_plugin_registry()
    exports = any(hasattr(libraries.load(library), name) for name in _EXPORTS)
    if exports and hasattr(registry, "load_library"):
        registry.load_library(library)


def _registered() -> list[Any]:
    registry = _require_bindings().get_plugin_registry()
    is_newer = hasattr(type(registry), "all_creators")
    return list((registry.all_creators if is_newer else registry.plugin_creator_list) or ())


@functools.cache
def _internal_names() -> set[str]:
    return {one.name for one in _registered() if one} if libraries.bindings() else set()


def _of_bindings(library: str | None, named: str) -> Iterator[Creator]:
    if library:
        _add_to_registry(library)
    for one in _registered():
        if hasattr(type(one), "field_names") and one.name not in _internal_names() - {named}:
            asked = one.field_names if named in ("", one.name) else None
            yield Creator(
                name=one.name,
                version=one.plugin_version,
                namespace=one.plugin_namespace,
                interface="V2" if hasattr(one, "deserialize_plugin") else "V3",
                fields={own.name: int(own.type) for own in asked or ()},
                handle=one,
            )
