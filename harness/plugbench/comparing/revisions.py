"""Compares each check of a repository at two of its commits."""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from plugbench.checking import arguments, lanes
from plugbench.checking import runner as checks
from plugbench.comparing import runner, sides
from plugbench.comparing.changes import Changes
from plugbench.comparing.results import CheckedPair
from plugbench.core import progress
from plugbench.core.errors import CannotRun, UsageError, listing
from plugbench.core.ops import Function, Plugin
from plugbench.device.discovery import DeviceInfo
from plugbench.spec import check_file
from plugbench.spec.options import IDENTITY, SELF, Options
from plugbench.storage import builds, checkout, revisions

FileSettings = dict[str, Any]


_NAME_A_PLUGIN = ("plugin", "version", "namespace")
_NAME_CODE = ("op", "library", "build", *_NAME_A_PLUGIN)


@dataclass(frozen=True, kw_only=True)
class RevisionsRun:
    old: str
    new: str
    folder: Path
    flags: Mapping[str, Any]
    with_flags: Callable[[FileSettings], FileSettings]
    """Adds those to what a file says."""
    runs_all: bool = False


@dataclass(frozen=True)
class _Revision:
    name: str
    top: Path
    checks: dict[str, FileSettings]
    """By the file's path in the folder, without its ending."""
    files: dict[str, Path]
    """From the top."""
    folder: Path
    """That of the checks."""


def compare(asked: RevisionsRun, threshold: float | None) -> Iterator[CheckedPair]:
    """Raises UsageError."""
    old, new, folder = asked.old, asked.new, asked.folder.resolve()
    top = revisions.top_of(folder)
    commits = [revisions.commit_of(top, name) for name in (old, new)]
    with tempfile.TemporaryDirectory(prefix="plugbench-") as scratch:
        tops = [Path(scratch).resolve() / side / top.name for side in ("old", "new")]
        for commit, own in zip(commits, tops, strict=True):
            revisions.export(top, commit, own)
        within = _root_of_checks(folder.relative_to(top), tops[1], new)
        before, after = _read(old, tops[0], within), _read(new, tops[1], within)
        chosen, origins = _chosen(after, asked.flags), _origins(before, after)
        commands = {name: after.checks[name].get("build") for name in chosen}
        # A file that names no command has NEW's, which may be the first to name one.
        _build(before, {origins[name]: own for name, own in commands.items() if name in origins})
        _build(after, commands)
        # A library's bare name means the one beside the check's file, once that is there.
        before, after = _read(old, tops[0], within), _read(new, tops[1], within)
        files = [*before.files.values(), *after.files.values()]
        changes = Changes(tops[0], tops[1], revisions.files_changed(top, *commits), files)
        both = _BothRevisions(asked, before, after, origins, top, threshold)
        unchanged = [name for name in chosen if both.is_unchanged(name, changes)]
        to_run = {name: partial(both.compare, name) for name in chosen if name not in unchanged}
        pairs = lanes.run(to_run, asked.flags.get("device"))
        yield from (pairs.get(name, CheckedPair(is_unchanged=True)).named(name) for name in chosen)
    notes = [
        f"{name} is {origins[name]} in {old}." for name in chosen if origins.get(name, name) != name
    ]
    gone = (name for name in before.checks if name not in origins.values())
    notes += [
        f"{name} is gone in {new}." for name in gone if _fits(before.checks[name], asked.flags)
    ]
    if commits[0] == commits[1]:
        notes.append(f"{old} and {new} are the same commit.")
    if revisions.commit_of(top, "HEAD") == commits[1] and checkout.Checkout(top).uncommitted():
        notes.append(f"Changes that are not committed are not part of {new}.")
    if notes:
        yield CheckedPair(notes=notes)


def _fits(settings: FileSettings, flags: Mapping[str, Any]) -> bool:
    """The flags that name a plugin choose among the files, and add only what a file leaves open."""
    given = {key: flags[key] for key in _NAME_A_PLUGIN if flags.get(key) is not None}
    return all("op" not in settings and str(settings.get(k, v)) == v for k, v in given.items())


def _chosen(revision: _Revision, flags: Mapping[str, Any]) -> list[str]:
    if names := [name for name, own in revision.checks.items() if _fits(own, flags)]:
        return names
    plugins = sorted({own["plugin"] for own in revision.checks.values() if "plugin" in own})
    raise UsageError(
        f"{revision.name} has no check of that plugin. Its checks name: {listing(plugins)}."
    )


def _origins(before: _Revision, after: _Revision) -> dict[str, str]:
    """For each of NEW's checks, its name in OLD. One that is new may be one that is gone, renamed:
    if all its settings are the same; or its op; or its own reference, and all else but its op."""

    def told(revision: _Revision, name: str, keep: Callable[[str], bool]) -> str:
        kept = sorted((key, one) for key, one in revision.checks[name].items() if keep(key))
        return repr(kept).replace(str(revision.top), "")

    ways: list[Callable[[str], bool]] = [
        lambda _: True,
        lambda key: key in ("op", "plugin"),
        lambda key: key not in _NAME_CODE,
    ]
    found = {name: name for name in after.checks if name in before.checks}
    for keep, name, gone in itertools.product(ways, after.checks, before.checks):
        is_free = name not in found and gone not in found.values()
        is_enough = keep("op") or after.checks[name].get("reference", SELF) not in (SELF, IDENTITY)
        if is_free and is_enough and told(before, gone, keep) == told(after, name, keep):
            found[name] = gone
    return found


def _root_of_checks(here: Path, top: Path, name: str) -> Path:
    for folder in (here, *here.parents):
        if checkout.check_files(top / folder):
            return folder
    raise UsageError(
        f"{name} has no {checkout.CHECKS_FOLDER}/*.toml here or in a folder above. "
        "`plugbench init` writes one; then commit it."
    )


def _read(name: str, top: Path, within: Path) -> _Revision:
    folder = top / within / checkout.CHECKS_FOLDER
    paths = {
        str(p.relative_to(folder).with_suffix("")): p for p in checkout.check_files(top / within)
    }
    try:
        found = {key: check_file.read(path) for key, path in paths.items()}
    except UsageError as error:
        raise UsageError(f"In {name}, {str(error).replace(f'{top}/', '')}") from error
    return _Revision(
        name, top, found, {key: p.relative_to(top) for key, p in paths.items()}, folder
    )


def _build(revision: _Revision, defaults: Mapping[str, str | None]) -> None:
    """Those checks, each with its own command if it has one."""
    each = (
        (revision.checks[name].get("build", default), revision.files[name].parent)
        for name, default in defaults.items()
    )
    for command, folder in dict.fromkeys((command, folder) for command, folder in each if command):
        try:
            with progress.step(f"building {revision.name}: {command}"):
                builds.run(command, revision.top / folder)
        except UsageError as error:
            told = str(error).replace(f"{revision.top}/", "")
            raise UsageError(f"{revision.name} does not build: {told}") from error


@dataclass(frozen=True)
class _BothRevisions:
    asked: RevisionsRun
    before: _Revision
    after: _Revision
    origins: Mapping[str, str]
    work_tree: Path
    threshold: float | None

    def is_unchanged(self, name: str, changes: Changes) -> bool:
        """Not if it could not run, so that the report says why."""
        if self.asked.runs_all or name not in self.origins:
            return False
        try:
            self._both(name, "cpu")
        except (CannotRun, UsageError):
            return False
        return not changes.may_affect(self.before.files[self.origins[name]], self.after.files[name])

    def compare(self, name: str, device: str | None) -> CheckedPair:
        tops = self.before.top, self.after.top
        try:
            if name not in self.origins:
                settings = self._with_flags(self.after.checks[name], device)
                report = checks.run(*_options(settings, self.after))
                note = f"{self.before.name} has no such check, so it was only verified."
                return CheckedPair(new=report, notes=[note], incomplete=report.incomplete)
            pair = runner.compare(*self._both(name, device), self.threshold, spares_known=True)
            _require_own_files(pair, self.work_tree, tops)
        except (CannotRun, UsageError) as error:
            told = str(error).replace(f"{tops[0]}/", "").replace(f"{tops[1]}/", "")
            return CheckedPair(incomplete=[told])
        return pair

    def _with_flags(self, settings: FileSettings, device: str | None) -> FileSettings:
        return self.asked.with_flags(settings) | ({"device": device} if device else {})

    def _both(self, name: str, device: str | None) -> tuple[Options, Options, DeviceInfo]:
        before, after = self.before, self.after
        both = sides.on_the_same_inputs(before.checks[self.origins[name]], after.checks[name])
        first, second = sides.each_its_own(*(self._with_flags(own, device) for own in both))
        return _options(first, before)[0], *_options(second, after)


def _require_own_files(pair: CheckedPair, work_tree: Path, tops: Sequence[Path]) -> None:
    elsewhere = (
        Path(sys.prefix).resolve(),
        Path(sys.base_prefix).resolve(),
        Path(__file__).resolve().parents[1],
        *tops,
    )
    own = (path for path in pair.files if not any(map(path.is_relative_to, elsewhere)))
    if stray := min((path for path in own if path.is_relative_to(work_tree)), default=None):
        raise UsageError(
            f"Its op uses {stray.relative_to(work_tree)} of the work tree, and not each revision's "
            "own, as with an editable install. Have it import by a path from its own file."
        )


def _options(settings: FileSettings, revision: _Revision) -> tuple[Options, DeviceInfo]:
    op = arguments.op_of(settings.get("op"), settings, must_exist=False)
    place = op.place if isinstance(op, Function) else op.library if isinstance(op, Plugin) else ""
    if not Path(place or "").resolve().is_relative_to(revision.top):
        raise UsageError(
            f"{place or 'Its plugin'} is not in the repository, so both revisions would run the "
            "same code. Name it by a path from the check's file, as in ../build/libmine.so."
        )
    if not os.path.exists(path := os.path.normpath(place or "")):  # noqa: PTH110
        raise UsageError(
            f"{revision.name} has no {path}. Commit it, or give the check's file the command that "
            'makes it, as in build = "make -C ..".'
        )
    options, device = arguments.options_and_device(settings)
    return replace(options, folder=revision.folder.parent), device
