"""Spreads checks over several devices. Each device has a *lane*: a process that runs one by one."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from multiprocessing import connection
from typing import Any, TypeVar

from plugbench.core import progress
from plugbench.core.errors import HarnessError
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.device import discovery
from plugbench.execute import processes
from plugbench.execute.patience import LOAD_SECONDS, Patience
from plugbench.execute.processes import WorkerProcess

_Report = TypeVar("_Report")


def run(
    checks: Mapping[str, Callable[[str | None], _Report]], choice: str | None
) -> dict[str, _Report]:
    """Each check is given one device of the `--device` value, and pickle must be able to name it.

    Raises what a check raises.
    """
    devices = [one.choice for one in discovery.select(choice)] if choice else []
    if len(devices) > 1 and len(checks) > 1:
        done = _spread(checks, devices[: len(checks)])
        return {name: done[name] for name in checks}
    with processes.quick_starts() if len(checks) > 1 else contextlib.nullcontext():
        only = devices[0] if devices else None
        return {name: checks[name](only) for name in progress.counted("check", checks)}


def _spread(
    checks: Mapping[str, Callable[[str | None], _Report]], devices: list[str]
) -> dict[str, _Report]:
    waiting, done, running = list(checks), dict[str, _Report](), dict[WorkerProcess, str]()
    with contextlib.ExitStack() as life:
        server = life.enter_context(contextlib.closing(processes.with_checks_imported()))
        lanes = {server.start_worker(LOAD_SECONDS, Patience()): device for device in devices}
        for lane in lanes:
            life.callback(lane.stop, gently=False)
            lane.send((discovery.CPU, Settings()))
            lane.receive(LOAD_SECONDS)
        while waiting or running:
            for lane in [one for one in lanes if one not in running][: len(waiting)]:
                running[lane] = waiting.pop(0)
                lane.send(functools.partial(_in_lane, checks[running[lane]], lanes[lane]))
            names = ", ".join(running.values())
            with progress.step(f"{len(done)} of {len(checks)} done: {names}"):
                ready = connection.wait([lane.connection for lane in running])
            for lane in [one for one in running if one.connection in ready]:
                done[running[lane]] = _answer(lane, running[lane])
                del running[lane]
    return done


def _answer(lane: WorkerProcess, name: str) -> Any:
    try:
        return lane.receive(LOAD_SECONDS)
    except Fault as fault:
        raise HarnessError(f"plugbench was lost while it checked {name}. {fault}") from fault


_life_of_lane = contextlib.ExitStack()


@functools.cache
def _start_lane() -> None:
    _life_of_lane.enter_context(processes.quick_starts())


def _in_lane(check: Callable[[str], _Report], device: str, *_: object) -> _Report:
    _start_lane()
    return check(device)
