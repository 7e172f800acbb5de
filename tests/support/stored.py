"""Folders of results for the dashboard's tests, made from the pinned real ones."""

import json
import re
from dataclasses import replace

from commands import ROOT, plugbench
from plugbench.storage import store

# Lines of real runs. Every later release must open them whole, so never edit them.
VERSION_1 = ROOT / "tests" / "formats" / f"version-1{store.SUFFIX}"
WITH_PLUGINS = VERSION_1.with_name(f"version-1-plugins{store.SUFFIX}")
WITH_TRACES = VERSION_1.with_name(f"version-1{store.TRACE_SUFFIX}")


def real(variant):
    """On fp32 1x128x4096, from an H100."""
    return next(result for result in store.read(VERSION_1) if result.case.variant == variant)


def timed(result, median, spread=0.0, *, gated=True, steady=True, **changes):
    """The result with only this cold time."""
    times = {"median": median, "q25": median - spread, "q75": median + spread}
    timings = {"cold": replace(result.outcome.timings["cold"], gated=gated, steady=steady, **times)}
    return replace(result, outcome=replace(result.outcome, timings=timings, **changes))


def named(result, **names):
    """The result as that of another case."""
    return replace(result, case=replace(result.case, **names))


def at(result, commit, measured_at):
    environment = replace(result.environment, commit=commit)
    return replace(result, environment=environment, measured_at=measured_at)


def put(folder, machine, name, results):
    (folder / "results" / machine).mkdir(parents=True, exist_ok=True)
    store.write(folder / "results" / machine / f"{name}{store.SUFFIX}", results)


def publish(folder, *arguments):
    return plugbench("publish", *arguments, cwd=folder)


def page_data(folder):
    return data_in((folder / "site" / "index.html").read_text())


def data_in(text):
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])
