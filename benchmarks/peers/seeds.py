"""Whether any fault is missed, or any right variant accused, when the seed changes."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from common import Figure, at_most
from plugbench.core.errors import UsageError
from plugbench.core.job import Settings
from plugbench.core.result import Result
from plugbench.device import discovery
from plugbench.device.discovery import DeviceInfo
from plugbench.suite import catalog
from plugbench.suite.families import Families

SEEDS = range(1, 21)
_AT_ONCE = 7

# Between them, these show every fault.
_SHAPES = (
    "37x101-odd|attend-37x101|37x4096|graphs-256-37-1-then-512|prompts-37-128-500|"
    "mamba-4x1-beams4|mamba-4x2-badslot"
)


def _run(
    info: DeviceInfo, hosts: str, shapes: str, dtypes: Sequence[str], seed: int
) -> list[Result]:
    dtype = dtypes[seed % len(dtypes)]
    cases = catalog.select(catalog.all_cases(), f"/({hosts})/{dtype}/({shapes})$")
    # A crash costs the worker, so those that load torch go last.
    cases.sort(key=lambda case: case.host == "torch" or "torch" in case.variant)
    settings = Settings(seed=seed, quick=True, timeout_seconds=120)
    results = Families().run([c for c in cases if c.variant != "memcpy"], info, settings)
    return [result for result in results if result.outcome.verdict != "skipped"]


def _judge(
    where: str, info: DeviceInfo, hosts: str, shapes: str, dtypes: Sequence[str]
) -> Iterator[Figure]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        runs = list(pool.map(partial(_run, info, hosts, shapes, dtypes), SEEDS))
    results = [result for run in runs for result in run]
    if not results:
        raise UsageError(
            f"Every case {where} was skipped; `plugbench doctor` says what is missing."
        )
    for name, is_faulty in (
        ("faults missed or misjudged", True),
        ("right variants accused", False),
    ):
        own = [result for result in results if (result.case.role == "faulty") == is_faulty]
        wrong = [result.case.id for result in own if not result.outcome.as_predicted]
        variants = {(result.case.family, result.case.variant) for result in own}
        shown = sum(result.outcome.verdict == "faulty" for result in own)
        detail = (
            f"{len(own)} runs of {len(variants)} variants, over {len(SEEDS)} seeds; "
            f"a fault shows in {shown}"
        )
        yield at_most(0, f"{name}, {where}", len(wrong), "", "; ".join([detail, *wrong[:3]]))


def measure(info: DeviceInfo) -> Iterator[Figure]:
    dtypes = ("fp16", "bf16", "fp32")
    yield from _judge("on direct and torch", info, "direct|torch", _SHAPES, dtypes)
    pair = discovery.select("cpu:2")[0]
    yield from _judge("on two host devices", pair, "direct.peer", "1024x4096", dtypes)


def engines(info: DeviceInfo) -> Iterator[Figure]:
    yield from _judge("in engines", info, "engine.pinned", _SHAPES, ("fp16", "fp32"))
