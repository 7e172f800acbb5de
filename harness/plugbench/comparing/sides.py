"""Shares one set of options between two ops that may be of different kinds."""

from collections.abc import Mapping
from typing import Any

from plugbench.core.ops import Plugin
from plugbench.spec.check_file import OF_PLUGIN

Options = dict[str, Any]

_ONLY_PLUGINS = {*OF_PLUGIN, "only", "tactic", "host"}
_ONLY_CALLABLES = {"returns", "outputs"}
_OF_THE_OP = {*_ONLY_PLUGINS, *_ONLY_CALLABLES, "op", "in_place", "build"} - {"only"}


def _is_plugin(own: Mapping[str, Any]) -> bool:
    return isinstance(own["op"], Plugin) if "op" in own else True


def each_its_own(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[Options, Options]:
    """Beside a callable, a plugin alone gets the options for plugins, and the reverse."""
    if _is_plugin(old) == _is_plugin(new):
        return dict(old), dict(new)

    def fitted(own: Mapping[str, Any]) -> Options:
        foreign = _ONLY_CALLABLES if _is_plugin(own) else _ONLY_PLUGINS
        return {key: value for key, value in own.items() if key not in foreign}

    return fitted(old), fitted(new)


def on_the_same_inputs(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[Options, Options]:
    """Each keeps what says how to call it. All else is NEW's, or OLD's where NEW is silent."""
    shared = {key: value for key, value in {**old, **new}.items() if key not in _OF_THE_OP}
    first, second = (
        {**{k: v for k, v in own.items() if k in _OF_THE_OP}, **shared} for own in (old, new)
    )
    return first, second
