"""The cost of `plugbench publish` and of opening its page, on a long history that is made up.

It needs no GPU, but Chromium on PATH.
"""

import hashlib
import itertools
import json
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from common import MIB, Figure, at_most
from plugbench.core.errors import UsageError
from plugbench.device.discovery import DeviceInfo
from plugbench.storage import store
from whole_run import timed

CASES, COMMITS = 2000, 50


def write_history(folder: Path, commits: int) -> None:
    """Stored cases, repeated under further shapes. Now and then one gets slower."""
    stored, _ = store.latest(Path(__file__).parents[2] / "results")
    timed_cases = list({r.case: r for r in stored if r.outcome.timings}.values())
    records = [
        replace(
            result,
            case=replace(result.case, shape=f"{result.case.shape}-{number // len(timed_cases)}"),
            environment=timed_cases[0].environment,
        ).to_json()
        for number, result in zip(range(CASES), itertools.cycle(timed_cases))
    ]
    dice = random.Random(0)
    (folder / "machine").mkdir(parents=True)
    for number in range(commits):
        commit = hashlib.sha1(str(number).encode()).hexdigest()
        lines = [json.dumps({"format": store.FORMAT, "version": store.FORMAT_VERSION})]
        for record in records:
            factor = 1.3 if dice.random() < 0.002 else dice.uniform(0.99, 1.01)
            for timing, key in itertools.product(
                record["timings"].values(), ("median", "q25", "q75")
            ):
                timing[key] *= factor
            record["environment"]["commit"] = commit
            record["measured_at"] = f"{2000 + number}-01-01T00:00:00.000+00:00"
            lines.append(json.dumps(record))
        (folder / "machine" / f"{commit[:8]}{store.SUFFIX}").write_text("\n".join(lines))


def _publish(folder: Path, commits: int) -> tuple[float, int]:
    write_history(folder / "results", commits)
    options = ("--results", str(folder / "results"), "--out", str(folder))
    return timed("", "plugbench", "publish", *options)


def _seconds_to_use(page: Path) -> tuple[float, float]:
    """In a new tab: until a click in the grid has been answered, and until a chart is drawn."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        raise UsageError("This part needs Chromium on PATH: `apt-get install chromium`.")
    usable, drawn = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for _ in range(5):
            tab = browser.new_page(offline=True)
            start = time.perf_counter()
            tab.goto(page.as_uri(), wait_until="commit")
            tab.locator("#grid button").first.dispatch_event("click")
            tab.wait_for_selector("#grid tr:first-child [aria-selected]", state="attached")
            usable.append(time.perf_counter() - start)
            tab.locator("#chart-cold").scroll_into_view_if_needed()
            tab.wait_for_selector("#chart-cold .point")
            drawn.append(time.perf_counter() - start)
            tab.close()
    return statistics.median(usable), statistics.median(drawn)


def measure(_: DeviceInfo) -> Iterator[Figure]:
    size = f"{CASES} cases × {COMMITS} commits"
    with tempfile.TemporaryDirectory() as scratch:
        small_seconds, small_peak = _publish(Path(scratch, "small"), COMMITS // 10)
        seconds, peak = _publish(Path(scratch, "large"), COMMITS)
        page = Path(scratch, "large", "index.html")
        yield at_most(20, "publish", seconds, "s", size)
        yield at_most(15, "its page", page.stat().st_size / 1e6, "MB")
        usable, drawn = _seconds_to_use(page)
    yield at_most(2, "until the page answers a click", usable, "s", "median of five")
    yield Figure(name="until a chart is drawn as well", value=drawn, unit="s")
    times = f"{small_seconds:.1f} s to {seconds:.1f} s"
    yield at_most(10, "time of ten times the commits", seconds / small_seconds, "×", times)
    peaks = f"{small_peak / MIB:.0f} MiB to {peak / MIB:.0f} MiB"
    yield at_most(10, "memory of ten times the commits", peak / small_peak, "×", peaks)
