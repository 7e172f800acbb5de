"""A worker in the caller's own process, for a closure or a plugin that no other could find."""

import faulthandler
import functools
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from plugbench.core.errors import (
    CannotRun,
    DeviceLost,
    HarnessError,
    MachineLimit,
    OpError,
    UsageError,
)
from plugbench.core.finding import Fault
from plugbench.core.job import Settings
from plugbench.core.judge import Judge, presiding
from plugbench.device import locks
from plugbench.device.base import Device
from plugbench.device.discovery import DeviceInfo
from plugbench.execute import fork_server, judging, patience, serving
from plugbench.execute.channel import Channel
from plugbench.execute.processes import WorkerProcess
from plugbench.execute.serving import Answer, Work
from plugbench.execute.workers import Worker


@functools.cache
def _opened(info: DeviceInfo) -> Device:
    with locks.turn(info):
        return info.open()


class LocalWorker(Worker):
    """On cpu it does risky work in a forked copy, if it `forks`."""

    def __init__(self, device: DeviceInfo, settings: Settings, *, forks: bool) -> None:
        super().__init__(device, settings)
        self.survives_crashes = forks and not device.is_gpu
        self._is_lost = False
        try:
            self._opened = _opened(device) if device.is_gpu else device.open()
            self._opened.make_current()
        except (DeviceLost, HarnessError, MemoryError) as error:
            raise UsageError(f"Cannot open {device.name}: {error}. Start Python again.") from error

    def _call(self, work: Work[Answer], seconds: float, judge: Judge, *, risky: bool) -> Answer:
        if self._is_lost:
            raise CannotRun(
                "This process has lost its CUDA context; name the op as file.py:function."
            )
        self._require_context()
        call = functools.partial(serving.do, work, self._opened, self.settings)
        if risky and self.survives_crashes:
            answer: Answer = self._in_a_copy(call, seconds, judge)
            return answer
        try:
            with presiding(judge):
                return call()
        except Fault as fault:
            self._require_context()
            self._is_lost = fault.finding.kind == "crash"
            raise

    def _require_context(self) -> None:
        if self.device.is_gpu and self.sidecar.has_cost_context:
            raise MachineLimit(
                "The reference or generator has cost this process its CUDA context; name it as "
                "file.py:function."
            )

    def _in_a_copy(self, call: Callable[[], Any], seconds: float, judge: Judge) -> Any:
        (ours, theirs), (stacks, shown) = Channel.pair(), patience.stack_pipe()
        with theirs, shown:
            if not (child := fork_server.fork()):
                try:
                    patience.show_stack(shown.fileno())
                    with presiding(serving.ParentsJudge(theirs)):
                        theirs.send(_answer_in_copy(call))
                finally:
                    os._exit(0)
        copy = WorkerProcess(child, ours, stacks, self._patience, fork_server.end)
        try:
            return copy.receive(seconds, judge, is_first=not self.control)
        except Fault as fault:
            if fault.finding.kind != "timeout":
                raise
            hint = " If it needs threads, which a forked process lacks, skip the fences."
            raise Fault(replace(fault.finding, symptom=fault.finding.symptom + hint)) from None
        finally:
            copy.stop(gently=False)
            stacks.close()


def _answer_in_copy(call: Callable[[], Any]) -> object:
    faulthandler.disable()  # pytest's would print a stack for each fault
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads are not in the copy
    try:
        return serving.answer_of(call)
    except BaseException as error:  # such as pytest.fail
        return Fault(judging.error_finding(OpError(f"it raised {error!r}")))
