"""A definition's axes and constraints, as extents of a check's named sizes."""

import operator
import re
from collections.abc import Callable, Mapping

from plugbench.core import extents
from plugbench.core.errors import UsageError, listing
from plugbench.core.extents import Extent
from plugbench.tasks import task
from plugbench.tasks.definition_files import Definition, Workload

_SIGNS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_LAST_OFFSET = re.compile(r"(\w+)\[-1\](?:\.item\(\))?")


class Axes:
    def __init__(self, definition: Definition) -> None:
        """Raises UsageError."""
        self._formulas: dict[str, Extent] = {}
        """Of the axes that are not free, in the definition's own names."""
        for name, axis in definition.axes.items():
            formula = axis.value if axis.type == "const" else extents.parse(axis.expression)
            if axis.type != "var" and formula is None:
                raise UsageError(f"The axis {name!r} has no value or expression that can be read.")
            if axis.type != "var" and formula is not None:
                self._formulas[name] = formula
        self._all = definition.axes.keys()
        self.totals: dict[str, str] = {}
        """For each input of offsets, the axis that is its last value."""
        self.relations: list[tuple[Extent, str, Extent]] = []
        self.unknown_constraints: list[str] = []
        for text in definition.constraints or ():
            self._take(text)
        self.free = task.symbols_of([name for name in self._all if name not in self._formulas])
        self.extents = {name: self._resolved(name) for name in self._all}

    def _take(self, constraint: str) -> None:
        """One that gives an axis by the others is then its formula."""
        parts = [part.strip() for part in re.split(f"({'|'.join(_SIGNS)})", constraint)]
        first, sign, second = parts if len(parts) == 3 else ("", "", "")
        sides = [one for one in map(extents.parse, (first, second)) if one is not None]
        for axis, other in ((first, second), (second, first)) if sign == "==" else ():
            if axis in self._all and (found := _LAST_OFFSET.fullmatch(other)):
                self.totals[found[1]] = axis
                return
        if len(sides) < 2 or not {*extents.names(*sides)} <= self._all:
            self.unknown_constraints.append(constraint)
            return
        for name, formula in ((first, sides[1]), (second, sides[0])) if sign == "==" else ():
            if name in self._all - self._formulas.keys() and name not in self._reached(formula):
                self._formulas[name] = formula
                return
        self.relations.append((sides[0], sign, sides[1]))

    def _reached(self, formula: Extent) -> set[str]:
        found = extents.names(formula)
        for name in found:
            found += (n for n in extents.names(self._formulas.get(name, 0)) if n not in found)
        return {*found}

    def _resolved(self, name: str) -> Extent:
        if name not in self._all:
            raise UsageError(f"An expression has {name!r}. The axes are: {listing(self._all)}.")
        if name not in self._formulas:
            return self.free[name]
        if name in self._reached(self._formulas[name]):
            raise UsageError(f"The axis {name!r} is given by itself.")
        return extents.substituted(self._formulas[name], self._resolved)

    def values_at(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """By the definition's own names. An axis that no tensor has is 1."""
        return {
            n: extents.evaluated(one, lambda own: sizes.get(own, 1))
            for n, one in self.extents.items()
        }

    def allows(self, sizes: Mapping[str, int]) -> bool:
        values = self.values_at(sizes)
        return all(
            _SIGNS[sign](extents.value_at(first, values), extents.value_at(second, values))
            for first, sign, second in self.relations
        )

    def sizes_of(self, workload: Workload) -> dict[str, int]:
        """Raises UsageError."""
        if lacking := [name for name in self.free if name not in workload.axes]:
            raise UsageError(f"It gives the axis {lacking[0]!r} no size.")
        sizes = {symbol: workload.axes[name] for name, symbol in self.free.items()}
        values = self.values_at(sizes)
        if not (self.allows(sizes) and values.items() >= workload.axes.items()):
            told = ", ".join(f"{name}={size}" for name, size in workload.axes.items())
            raise UsageError(f"The sizes {told} do not fit the definition's axes and constraints.")
        return sizes
