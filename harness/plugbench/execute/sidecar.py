"""Runs a user's reference or generator, which is code beside the op."""

from collections.abc import Callable
from typing import Any, TypeVar

from plugbench.core import functions
from plugbench.core.ops import Function

_Result = TypeVar("_Result")


class SidecarLost(RuntimeError):
    """The code crashed, or passed its cap on memory or time. The message follows "it"."""


class Sidecar:
    def call(
        self,
        function: Function | Callable[..., Any],
        work: Callable[[Callable[..., Any]], _Result],
        *,
        is_added: bool = False,
    ) -> _Result:
        """Does `work(function)` where the function is, and passes on UsageError.

        Pickle must be able to name the work. `is_added` says that nobody asked for this case.
        Raises SidecarLost.
        """
        return work(functions.resolved(function))
