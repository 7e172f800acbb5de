"""What asv calls when it loads the plugin."""

from collections.abc import Callable
from typing import Any

from asv import util
from asv.commands.compare import Compare
from asv.commands.continuous import Continuous
from asv.commands.publish import Publish
from asv.commands.run import Run
from asv.console import log

from plugbench.asv_glue import comparing, run
from plugbench.cli import ending
from plugbench.core.errors import UsageError
from plugbench.storage import git


def setup() -> None:
    git.forget_repository()
    Run.run = _command(run.run)
    Continuous.run = _command(run.continuous)
    Compare.run = _command(comparing.compare)
    Publish.run = _command(comparing.publish)


def _command(work: Callable[..., int | None]) -> Any:
    """It ends as plugbench's own commands do."""

    def command(*arguments: Any, **options: Any) -> int | None:
        ending.stop_on_signals()
        with ending.on_errors(log.error):
            try:
                return work(*arguments, **options)
            except util.UserError as error:
                raise UsageError(str(error)) from error

    return staticmethod(command)
