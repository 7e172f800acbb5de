"""Shares one set of settings between two ops that may be of different kinds."""

from collections.abc import Mapping
from typing import Any

from plugbench.core.ops import Plugin
from plugbench.spec.options import OPTIONS

Both = tuple[dict[str, Any], dict[str, Any]]


def _is_plugin(own: Mapping[str, Any]) -> bool:
    return isinstance(own["op"], Plugin) if "op" in own else True


def each_its_own(old: Mapping[str, Any], new: Mapping[str, Any]) -> Both:
    """Beside a callable, a plugin alone gets the options for plugins, and the reverse."""
    if _is_plugin(old) == _is_plugin(new):
        return dict(old), dict(new)

    def fitted(own: Mapping[str, Any]) -> dict[str, Any]:
        foreign = [key for key, one in OPTIONS.items() if not one.suits(is_plugin=_is_plugin(own))]
        return {key: value for key, value in own.items() if key not in foreign}

    return fitted(old), fitted(new)


def on_the_same_inputs(old: Mapping[str, Any], new: Mapping[str, Any]) -> Both:
    """Each keeps what says how to call it. All else is NEW's, or OLD's where NEW is silent."""
    shared = {key: value for key, value in {**old, **new}.items() if OPTIONS[key].is_shared}
    return {**old, **shared}, {**new, **shared}
