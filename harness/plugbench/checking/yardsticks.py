"""What a timed case is held against: `memcpy`, a reference on the GPU, and the card's roofline."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from plugbench.checking.attempts import Attempt
from plugbench.core import formats
from plugbench.core.dtypes import INT8, DType
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.finding import Fault
from plugbench.core.job import Job, Settings
from plugbench.core.ops import Invocation
from plugbench.core.result import Metric, Outcome, Roofline, Timing
from plugbench.device.base import Device
from plugbench.device.discovery import DeviceInfo
from plugbench.execute import pipeline
from plugbench.execute.executor import execute
from plugbench.execute.local_worker import LocalWorker
from plugbench.execute.workers import Worker
from plugbench.measure.timer import Timer
from plugbench.spec.flops import at
from plugbench.spec.options import Options
from plugbench.suite import baseline

_LEAST_TRAFFIC_BYTES = 2


class Yardsticks:
    def __init__(self, options: Options, worker: Worker) -> None:
        self._options, self._worker = options, worker
        self._memcpy: dict[int, Outcome] = {}

    def beside(self, outcome: Outcome, tried: Attempt) -> Outcome:
        traffic, cold = int(outcome.metric("traffic") or 0), outcome.seconds("cold")
        if not (traffic and cold and self._options.has_yardsticks):
            return outcome
        outcome = baseline.beside(outcome, self._copy_of(traffic))
        if self._worker.settings.traced:
            return outcome
        times = self._controls()
        if timing := self._reference_time(tried):
            times["reference_time" if timing.gated else "reference_time_ungated"] = timing
        metrics = {**outcome.metrics, **{n: Metric(t.median, "s") for n, t in times.items()}}
        return replace(outcome, metrics=metrics, roofline=self._roofline(tried, traffic, cold))

    def _controls(self) -> dict[str, Timing]:
        """What a launch that does nearly nothing costs on this card, in this run."""
        if not self._worker.device.is_gpu:
            return {}
        timings = self._copy_of(_LEAST_TRAFFIC_BYTES).timings
        return {f"control_{name}_time": timing for name, timing in timings.items()}

    def _copy_of(self, traffic: int) -> Outcome:
        if traffic not in self._memcpy:
            self._memcpy[traffic] = execute(baseline.job_of(traffic), self._worker).outcome
        return self._memcpy[traffic]

    def _reference_time(self, tried: Attempt) -> Timing | None:
        """In the op's own types. It runs where the reference is."""
        job, worker = tried.job, self._worker
        if not (tried.judge and job and worker.device.is_gpu):
            return None
        if any(
            t.scale or t.on_host or t.format != formats.LINEAR for t in job.nominal_plan.tensors
        ):
            return None
        timing = partial(_time_in_place_of_op, job, worker.device, worker.settings)
        return tried.judge.answers.reference.on_gpu(
            tried.case.point, tried.case.input_types, timing
        )

    def _roofline(self, tried: Attempt, traffic: int, seconds: float) -> Roofline | None:
        options, case, device = self._options, tried.case, self._worker.device
        flops = None if tried.judge else 0.0  # with none, it only moves noise
        if options.flops is not None:
            flops = at(options.flops, case.point.sizes)
        elif tried.judge:
            flops = tried.judge.answers.reference.flops(
                case.point, tried.judge.expected.to_compare.inputs
            )
        if flops is None or not (flops or device.is_gpu):
            return None
        found = Roofline(
            flops=flops or None,
            flops_from=None if not flops else "stated" if options.flops else "counted",
            flop_per_s=flops / seconds or None,
            flops_per_byte=flops / traffic or None,
        )
        arithmetic = options.precision.name if options.precision else _narrowest(case.input_types)
        card = device.processors
        rate = card and card.flops_a_clock(arithmetic)
        if not (card and device.peak_gb_per_s) or (flops and not rate):
            return found
        in_memory, in_arithmetic = traffic / (1e9 * device.peak_gb_per_s), 0.0
        if flops and rate:
            peak, mhz = rate * card.sms * card.clock_hz, card.clock_hz / 1e6
            told = f"{card.sms} SMs × {mhz:.0f} MHz × {rate:,} a clock in {arithmetic}"
            found, in_arithmetic = (
                replace(found, peak_flop_per_s=peak, peak_from=told),
                flops / peak,
            )
        launch = self._copy_of(_LEAST_TRAFFIC_BYTES).seconds("cold")
        found = replace(found, share=max(in_memory, in_arithmetic) / seconds, launch_seconds=launch)
        if launch and launch > max(in_memory, in_arithmetic):
            return replace(found, bound="launch latency")
        return replace(found, bound="memory" if in_memory >= in_arithmetic else "arithmetic")


def _narrowest(types: Sequence[DType]) -> str:
    """The fastest arithmetic that an op on such inputs could use."""
    numbers = [dtype for dtype in types if dtype.is_float or dtype == INT8]
    return min(numbers, key=lambda dtype: dtype.itemsize).name if numbers else "fp32"


def _time_in_place_of_op(
    job: Job, device: DeviceInfo, settings: Settings, function: Callable[..., object]
) -> Timing | None:
    own = replace(job, op=Invocation(function, "torch"), case=replace(job.case, host="callable"))
    with contextlib.suppress(CannotRun, Fault, UsageError):
        return LocalWorker(device, settings, forks=False).call(partial(_cold_time, own))
    return None


def _cold_time(job: Job, device: Device, settings: Settings) -> Timing | None:
    with pipeline.prepared(job, device, settings) as op:
        for _ in range(2):  # a library may choose its kernel in the first
            op.launch("real")
        return Timer(device, op.host.enqueue, op.buffers.plan.traffic_bytes).cold()
