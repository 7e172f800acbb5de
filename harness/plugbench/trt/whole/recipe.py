"""All that the engine of a whole model is built from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from plugbench.core.dtypes import DType
from plugbench.core.errors import UsageError
from plugbench.core.extents import Extent
from plugbench.core.plan import Profile


class ForeignCache(UsageError):
    """The builder refuses a timing cache. The message is TensorRT's."""


@dataclass(frozen=True, kw_only=True)
class StandInNode:
    """A plugin that launches nothing, in the place of some nodes."""

    name: str
    replaces: frozenset[str]
    inputs: Sequence[str]
    outputs: Sequence[str]
    types: Sequence[DType]
    """Of the outputs, in the model."""
    extents: Sequence[Sequence[Extent]]


@dataclass(frozen=True, kw_only=True)
class ModelRecipe:
    path: Path
    node_names: Sequence[str]
    """For the nodes of its top graph, in order. No two are alike, so layers can be traced."""
    profiles: Mapping[str, Profile]
    values: Mapping[str, Profile] = field(default_factory=dict)
    """Of the inputs that may be shape tensors."""
    precisions: frozenset[DType] = frozenset()
    is_strong: bool = False
    has_tf32: bool = True
    stand_ins: Sequence[StandInNode] = ()
    marked: frozenset[str] = frozenset()
    """Tensors that are to be outputs too."""
