"""Inside a worker: puts the plugins of one model in TensorRT's registry, in place of another's."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from plugbench.core.errors import CannotRun, OpError, UsageError
from plugbench.core.job import Settings
from plugbench.core.ops import Plugin
from plugbench.device.base import Device
from plugbench.execute import sharing
from plugbench.execute.sharing import Tenant
from plugbench.trt import bindings, creators, fields, handles, interface, libraries, loading
from plugbench.trt.creators import Creator
from plugbench.trt.driver import v2, v3
from plugbench.trt.driver.instance import LAYER_NAME
from plugbench.trt.objects import CppObject
from plugbench.trt.whole import stand_in
from plugbench.trt.whole.recipe import ModelRecipe

_OFFERED: dict[object, list[Creator]] = {}
"""By library."""


@dataclass(frozen=True)
class PluginSets:
    """All the libraries that a worker is to hold."""

    libraries: Sequence[Plugin]
    rivals: tuple[Tenant, Tenant] | None = None
    """Two builds of one library."""

    def load(self, device: Device, settings: Settings) -> None:
        """Raises CannotRun, Fault and UsageError."""
        module = loading.import_bindings()
        release = libraries.release_of(bindings.library_behind(module), "TensorRT")
        if self.rivals:
            try:
                sharing.load_both(*self.rivals, device, settings)
            except CannotRun as error:
                raise CannotRun(
                    f"The two libraries cannot share a process, since {error}. Time each with "
                    "`plugbench profile --whole`, or compare their nodes without --whole."
                ) from error
        given = [one.op for one in self.rivals] if self.rivals else self.libraries
        for library, loaded in zip(self.libraries, given, strict=True):
            assert isinstance(loaded, Plugin)
            known = {one.address for own in _OFFERED.values() for one in own}
            listed, _ = creators.listed(loaded, device.native)
            _OFFERED[library.library] = own = [
                one for one in brought_by(loaded, listed) if one.address not in known
            ]
            for creator in own:
                linked = creator.runtime or release
                if (creator.major >= 10) != (release.major >= 10) or linked.major != release.major:
                    raise CannotRun(
                        f"{library.library} was not built for TensorRT {release}, which is the one "
                        "that is installed. Install the one that it was built for."
                    )
                creators.require_device(creator, device)
        loading.engines(device).add_nvidias_plugins()


def brought_by(library: Plugin, listed: Sequence[Creator]) -> list[Creator]:
    """Without those of NVIDIA's own library, if that only came with it or with the bindings."""

    def is_nvidias(file: object) -> bool:
        return Path(str(file)).name.startswith("libnvinfer")

    return [one for one in listed if is_nvidias(library.library) or not is_nvidias(one.library)]


def _tensorrt() -> ctypes.CDLL:
    return bindings.library_behind(loading.import_bindings())


def _registry() -> CppObject:
    return creators.registry_of(_tensorrt())


def _held(registry: CppObject, *names: str) -> int | None:
    look_up = registry.getCreator if registry.major >= 10 else registry.getPluginCreator
    return int(look_up(*map(str.encode, names)) or 0) or None


def stand_in_creator() -> stand_in.StandInCreator:
    return stand_in.creator_in(_registry().address, _tensorrt().getInferLibVersion())


def activate(own: Sequence[Plugin], recipe: ModelRecipe) -> None:
    """For the next build or load of an engine."""
    registry = _registry()
    wanted = [creator for library in own for creator in _OFFERED[library.library]]
    for creator in reversed(wanted):  # of two with one name, the first counts
        held = _held(registry, creator.name, creator.version, creator.namespace)
        if held != creator.address:
            if held:
                registry.deregisterCreator(held)
            registry.registerCreator(creator.address, creator.namespace.encode())
    empty = stand_in_creator()
    empty.current, empty.is_strong = recipe.stand_ins, recipe.is_strong


def needed_handles(own: Sequence[Plugin]) -> list[str]:
    files = {creator.library for library in own for creator in _OFFERED[library.library]}
    return sorted({name for file in files for name in handles.working(file)})


def launching_object(plugin: Plugin) -> CppObject | None:
    """One of the class whose enqueue an engine calls for this plugin, which is activated.

    None if we cannot make one. That is no fault of a plugin that TensorRT's parser has made.
    """
    try:
        return bindings.inside_a_call(lambda: _launching_object(plugin))
    except (CannotRun, OpError, UsageError):
        return None


def _launching_object(plugin: Plugin) -> CppObject | None:
    address = _held(_registry(), plugin.name, str(plugin.version), plugin.namespace or "")
    if not (creator := creators.at(address) if address else None):
        return None
    packed = fields.packed(fields.typed(plugin.fields, creators.with_fields(creator)))
    if creator.interface == "V2":
        made = creator.object.createPlugin(LAYER_NAME, ctypes.byref(packed))
        return v2.instance_at(made).launching if made else None
    own = v3.create(creator.object, ctypes.byref(packed), interface.BUILD_PHASE)
    return own.launching if own else None
