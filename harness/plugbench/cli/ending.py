"""How a command ends without a verdict: with all cleaned up, and never with status 0 or 1."""

import contextlib
import errno
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator

from plugbench.core.errors import CannotRun, HarnessError, UsageError

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_OF_THE_MACHINE = {
    *(errno.EPIPE, errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS),
    *(errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE),
}


class Stopped(KeyboardInterrupt):
    """By the signal that is its argument. Whatever cleans up after Ctrl-C does so after this."""


def _interruption(error: BaseException | None) -> KeyboardInterrupt | None:
    """The one that led to this error, if any did."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


def _stop(number: int, _frame: object) -> None:
    # `timeout` and a closing terminal each signal twice, which must not cut the cleaning short.
    if not _interruption(sys.exc_info()[1]):
        raise Stopped(number)


def _replace_handlers(old: object, new: Callable[[int, object], None] | signal.Handlers) -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) == old:
            signal.signal(number, new)


def stop_on_signals() -> None:
    """In this process, and not in its forks. A signal that is ignored, as under nohup, stays so."""
    _replace_handlers(signal.SIG_DFL, _stop)
    os.register_at_fork(after_in_child=lambda: _replace_handlers(_stop, signal.SIG_DFL))


def explained(error: BaseException) -> tuple[int, str]:
    """The exit status, and what to say."""
    if stop := _interruption(error):
        return 128 + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT), "interrupted"
    if isinstance(error, SystemExit) and error.__context__:
        error = error.__context__
    if isinstance(error, (CannotRun, HarnessError, UsageError)):
        return 2, str(error)
    if isinstance(error, MemoryError):
        return 2, "There is not enough memory. Free some, or give smaller inputs."
    if isinstance(error, OSError) and error.errno in _OF_THE_MACHINE:
        return 2, f"Cannot finish: {error}."
    trace = "".join(traceback.format_exception(error)).rstrip()
    return 2, f"This is a bug in plugbench, and says nothing about your op.\n{trace}"


@contextlib.contextmanager
def on_errors(
    say: Callable[[str], object], but: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Turns an error inside into a message and an exit. So too output that cannot be written."""
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except but:
        raise
    except BaseException as error:
        # rich exits by itself at a closed pipe, with status 1.
        is_at_pipe = isinstance(error.__context__, BrokenPipeError)
        if isinstance(error, SystemExit) and not (is_at_pipe and error.code == 1):
            raise
        status, text = explained(error)
        with contextlib.suppress(OSError):
            say(text)
        _drop_unwritten()
        sys.exit(status)


def _drop_unwritten() -> None:
    """Python would try again as it exits, and then change the status to 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
