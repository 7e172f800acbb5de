"""`asv compare` and `asv publish` for figures where higher is better, and for several machines."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from asv.benchmarks import Benchmarks
from asv.commands import compare as asv_compare
from asv.commands.publish import Publish
from asv.repo import NoSuchNameError, get_repo

_asv_compare = asv_compare.Compare.run
_asv_unroll = asv_compare.unroll_result
_asv_is_better = asv_compare._is_result_better
_asv_publish = Publish.run


class _Rising(float):
    """A figure that is better when it is higher."""


def _rising_benchmarks(conf: Any) -> set[str]:
    return {name for name, b in Benchmarks.load(conf).items() if b.get("higher_is_better")}


def compare(conf: Any, hash_1: str, hash_2: str, machine: str | None, **options: Any) -> None:
    """Stands in for Compare.run. With no --machine, it takes each one that has both commits."""
    rising = _rising_benchmarks(conf)

    def unroll(name: str, *columns: Any) -> Iterator[tuple[Any, ...]]:
        for case, value, *rest in _asv_unroll(name, *columns):
            yield case, _Rising(value) if name in rising and value is not None else value, *rest

    def is_better(a: float, b: float, *rest: Any, **keywords: Any) -> Any:
        return _asv_is_better(*((b, a) if isinstance(a, _Rising) else (a, b)), *rest, **keywords)

    machines = [] if machine else _machines_with(conf, hash_1, hash_2)
    with mock.patch.multiple(asv_compare, unroll_result=unroll, _is_result_better=is_better):
        for name in machines or [machine]:
            if len(machines) > 1:
                print(f"\nMachine {name}")
            _asv_compare(conf, hash_1, hash_2, machine=name, **options)


def _machines_with(conf: Any, *revisions: str) -> list[str | None]:
    def short_hash(revision: str) -> str:
        try:
            return str(get_repo(conf).get_hash_from_name(revision))[:8]
        except NoSuchNameError:
            return revision[:8]

    hashes = [short_hash(revision) for revision in revisions]
    folders = sorted(path.parent for path in Path(conf.results_dir).glob("*/machine.json"))
    return [
        folder.name
        for folder in folders
        if all(any(p.name.startswith(h) for p in folder.glob("*.json")) for h in hashes)
    ]


def publish(conf: Any, **options: Any) -> None:
    """Stands in for Publish.run. Regressions are judged on time, not on a rise in GB/s."""
    rising = _rising_benchmarks(conf)
    ignored = {rf"{name}\(": None for name in rising}
    conf.regressions_first_commits = {**conf.regressions_first_commits, **ignored}
    _asv_publish(conf, **options)
    # The list view would colour the same rise red.
    for path in Path(conf.html_dir, "graphs").rglob("summary.json"):
        rows = json.loads(path.read_text(encoding="utf-8"))
        for row in rows:
            if row["name"] in rising:
                row.update(prev_value=None, change_rev=None)
        path.write_text(json.dumps(rows), encoding="utf-8")
