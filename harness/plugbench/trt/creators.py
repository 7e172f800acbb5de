"""The plugin creators that a library offers or the registry holds."""

import ctypes as c
import difflib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from plugbench.core import mapped_files
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.ops import Plugin
from plugbench.device.base import Device, Gpu
from plugbench.trt import bindings, interface, libraries, objects, python_files
from plugbench.trt.objects import CppObject
from plugbench.trt.release import Release

_EXPORTS = ("getCreators", "getPluginCreators")
_NVIDIAS_INIT = "initLibNvInferPlugins"


class UnknownCreator(UsageError):
    """The registry of this process lacks it."""


@dataclass(frozen=True, kw_only=True)
class Creator:
    name: str
    version: str
    namespace: str
    interface: str
    major: int = 10
    """Of the headers that it was built with. 10 stands for 11 too."""
    fields: Mapping[str, int] = field(default_factory=dict, compare=False)
    """TensorRT's number for the type of each."""
    address: int = 0
    library: str | None = None
    """The shared library that it came with."""
    runtime: Release | None = None
    """Of the libnvinfer that it is linked to, or registered with."""

    def __str__(self) -> str:
        return f"{self.name} (version {self.version}, namespace {self.namespace!r})"

    @property
    def object(self) -> CppObject:
        found = _object_at(self.address)
        assert found
        return found

    @property
    def is_python(self) -> bool:
        own = self.object
        return own.major >= 10 and own.getAPILanguage() == interface.PYTHON_LANGUAGE


def _object_at(address: int) -> CppObject | None:
    """The first slot holds the version before TensorRT 10, and from then on the language."""
    number = CppObject(address, "IPluginCreator", 8).getTensorRTVersion()
    if number > interface.PYTHON_LANGUAGE:
        return CppObject(address, "IPluginCreator", Release.of_number(number, "The library").major)
    kind = CppObject(address, "IPluginCreator", 10).getInterfaceInfo().kind
    name = interface.CREATOR_KINDS.get(kind)
    return CppObject(address, name, 10) if name else None  # 11 has the same slots


def at(address: int) -> Creator | None:
    """Without its fields, since some creators complain when they are asked for those."""
    if not (own := _object_at(address)):
        return None
    return Creator(
        name=_text(own.getPluginName()),
        version=_text(own.getPluginVersion()),
        namespace=_text(own.getPluginNamespace()),
        interface="V2" if own.interface == "IPluginCreator" else "V3",
        major=own.major,
        address=address,
    )


def with_fields(creator: Creator) -> Creator:
    declared = interface.fields_at(creator.object.getFieldNames())
    return replace(creator, fields={_text(one.name): one.type for one in declared})


def of_adapter(native: c.CDLL) -> Creator:
    """The creator of the C++ plugin that wraps the suite's variants."""
    creator = at(native.pb_tensorrt_creator())
    assert creator
    return with_fields(creator)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _matching(plugin: Plugin, offered: Sequence[Creator]) -> list[Creator]:
    return [
        one
        for one in offered
        if plugin.name in (one.name, f"{one.namespace}::{one.name}")
        and str(plugin.version) in ("None", one.version)
        and plugin.namespace in (None, one.namespace)
    ]


def find(plugin: Plugin, device: Device) -> Creator:
    offered, advice = listed(plugin, device.native)
    found = _matching(plugin, offered)
    if len(found) > 1:
        raise UsageError(f"Give a version or a namespace to choose among: {_names(found)}.")
    if not found:
        names = difflib.get_close_matches(plugin.name, [one.name for one in offered], 3)
        version = "" if plugin.version is None else f", version {plugin.version}"
        namespace = "" if plugin.namespace is None else f", namespace {plugin.namespace!r}"
        closest = _names(sorted(offered, key=lambda one: one.name not in names))
        raise UnknownCreator(
            f"{plugin.library or 'The registry'} has no creator {plugin.name!r}{version}"
            f"{namespace}. It has: {closest}. {advice}".strip()
        )
    (creator,) = found
    if not _is_implemented(creator):
        raise UsageError(f"{plugin.name} is registered, and has no `impl`. {advice}".strip())
    return with_fields(creator)


def require_device(creator: Creator, device: Device) -> None:
    if creator.library and not isinstance(device, Gpu) and libraries.uses_cuda(creator.library):
        raise CannotRun(
            f"{creator.name} uses CUDA, so it cannot run on cpu. Check it on a GPU; "
            "`plugbench doctor` says what is missing for that."
        )


def _is_implemented(creator: Creator) -> bool:
    return python_files.implementations(creator.name, creator.namespace) != set()


def _names(creators: Sequence[Creator]) -> str:
    more = f" and {len(creators) - 20} more" if len(creators) > 20 else ""
    return ", ".join(map(str, creators[:20])) + more or "none"


def listed(plugin: Plugin, native: c.CDLL) -> tuple[list[Creator], str]:
    """All that there are once its library is loaded; and advice, for one that is not among them.

    libnvinfer's internal ones are left out, unless one is named.
    """
    library = str(plugin.library or "")
    stated = None if plugin.tensorrt is None else Release.parse(plugin.tensorrt)
    named = Plugin(None, plugin.name, namespace=plugin.namespace, init=plugin.init)
    if library and not library.endswith(".py"):
        return _of_library(library, named, stated, native)

    def registered() -> list[Creator]:
        return _distinct(_registered(libraries.runtime(stated, library or "--plugin"), plugin))

    def is_enough() -> bool:
        if library and not bindings.imported():
            return False
        found = _matching(plugin, registered()) if plugin.name else registered()
        return any(map(_is_implemented, found))

    if library:
        advice = python_files.register(library, plugin.init, plugin.namespace or "", is_enough)
        if not bindings.imported():
            raise UsageError(
                f"{library} does not import tensorrt, so it has no plugin. To check a function "
                f"of it, name that, as in {library}:function."
            )
        return registered(), advice
    if plugin.name and is_enough():
        return registered(), ""
    nvidias = libraries.of_nvidia(libraries.runtime(stated, "--plugin"))
    init = _NVIDIAS_INIT if hasattr(libraries.load(nvidias), _NVIDIAS_INIT) else None
    found, _ = _of_library(nvidias, replace(named, init=init), stated, native)
    return _distinct([*found, *registered()]), ""


@functools.cache
def _of_library(
    library: str, plugin: Plugin, stated: Release | None, native: c.CDLL
) -> tuple[list[Creator], str]:
    loaded = libraries.load(library, stated)
    tensorrt = loaded if hasattr(loaded, "getPluginRegistry") else None
    advice = ""
    if not tensorrt and libraries.uses_registry(library):
        tensorrt = libraries.runtime(stated, library)
        advice = libraries.why_version_is_unknown(library) or ""
    if plugin.init:
        libraries.initialize(library, plugin.init, plugin.namespace or "", native)
    export = next((name for name in _EXPORTS if hasattr(loaded, name)), None)
    if not (export or tensorrt):
        raise UsageError(
            f"{library} is no plugin library: it has no symbol getCreators or getPluginCreators, "
            "and does not use TensorRT's getPluginRegistry. Name the library of your plugins."
        )
    release = (
        libraries.release_of(tensorrt, library) if tensorrt else libraries.release_in_name(library)
    )
    found = list(_registered(tensorrt, plugin)) if tensorrt else []
    exported = filter(None, map(at, _exported(library, export, native))) if export else ()
    found += (replace(one, library=library, runtime=release) for one in exported)
    if not (found or plugin.init):
        names = ", ".join(libraries.initializers(library))
        advice += " If a function registers them, name it with --init"
        advice += f": {names}." if names else "."
    return _distinct(found), advice.strip()


def _distinct(creators: Iterable[Creator]) -> list[Creator]:
    return list({(one.name, one.version, one.namespace): one for one in creators}.values())


@functools.cache
def _exported(library: str, export: str, native: c.CDLL) -> list[int]:
    loaded, count = libraries.load(library), c.c_int32()
    if hasattr(loaded, "setLoggerFinder"):
        loaded.setLoggerFinder(c.c_void_p(objects.logger_finder(native)))
    return _addresses(c.CFUNCTYPE(c.c_void_p, c.c_void_p)((export, loaded))(c.byref(count)), count)


def _addresses(array: int | None, count: c.c_int32) -> list[int]:
    each = (c.c_void_p * max(count.value, 0)).from_address(array) if array else ()
    return list(filter(None, each))


def registry_of(tensorrt: c.CDLL) -> CppObject:
    major = libraries.release_of(tensorrt, "TensorRT").major
    address = c.CFUNCTYPE(c.c_void_p)(("getPluginRegistry", tensorrt))()
    return CppObject(address, "IPluginRegistry", major)


def deregister(plugin: Plugin, native: c.CDLL) -> None:
    """Makes room for another build's creators. Its library's own are still found by `find`."""
    library = str(plugin.library)
    if libraries.uses_registry(library):
        loaded = libraries.load(library)
        is_linked = hasattr(loaded, "getPluginRegistry")
        registry = registry_of(loaded if is_linked else libraries.runtime(None, library))
        for creator in listed(plugin, native)[0]:
            if creator.library == library:
                registry.deregisterCreator(creator.address)


def _registered(tensorrt: c.CDLL, plugin: Plugin) -> Iterator[Creator]:
    registry, count = registry_of(tensorrt), c.c_int32()
    release, own = libraries.release_of(tensorrt, "TensorRT"), _file_of_class(registry.address)
    ask = registry.getAllCreators if registry.major >= 10 else registry.getPluginCreatorList
    for address in _addresses(ask(c.byref(count)), count):
        is_internal = (file := _file_of_class(address)) == own
        if (creator := at(address)) and (not is_internal or creator.name == plugin.name):
            is_native = not (is_internal or creator.is_python)
            yield replace(creator, runtime=release, library=file if is_native else None)


def _file_of_class(address: int) -> str | None:
    """The library that holds this object's virtual table."""
    return mapped_files.file_at(c.c_void_p.from_address(address))
