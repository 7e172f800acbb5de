"""Compares each check of a repository at two of its commits."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from plugbench.checking import arguments
from plugbench.checking import runner as checks
from plugbench.comparing import runner, sides
from plugbench.comparing.results import CheckedPair
from plugbench.core import progress
from plugbench.core.errors import CannotRun, UsageError
from plugbench.core.ops import Function, Plugin
from plugbench.device.discovery import DeviceInfo
from plugbench.spec import check_file
from plugbench.spec.options import Options
from plugbench.storage import builds, checkout, revisions

FileSettings = dict[str, Any]


@dataclass(frozen=True)
class _Revision:
    name: str
    top: Path
    checks: dict[str, FileSettings]
    """By the name of the file."""
    folder: Path
    """That of the checks."""


def compare(
    old: str,
    new: str,
    folder: Path,
    with_flags: Callable[[FileSettings], FileSettings],
    threshold: float | None,
) -> Iterator[CheckedPair]:
    """`with_flags` adds the command's flags to what a file says. Raises UsageError."""
    top = revisions.top_of(folder := folder.resolve())
    commits = [revisions.commit_of(top, name) for name in (old, new)]
    with tempfile.TemporaryDirectory(prefix="plugbench-") as scratch:
        tops = [Path(scratch).resolve() / side / top.name for side in ("old", "new")]
        for commit, own in zip(commits, tops, strict=True):
            revisions.export(top, commit, own)
        within = _root_of_checks(folder.relative_to(top), tops[1], new)
        unbuilt = [_read(name, own, within) for name, own in zip((old, new), tops, strict=True)]
        for revision in unbuilt:
            _build(revision, unbuilt[1])
        # A library's bare name means the one beside the check's file, once that is there.
        before, after = (_read(one.name, one.top, within) for one in unbuilt)
        for name in progress.counted("check", after.checks):
            try:
                pair = _of_check(name, before, after, with_flags, top, threshold)
            except (CannotRun, UsageError) as error:
                told = str(error).replace(f"{tops[0]}/", "").replace(f"{tops[1]}/", "")
                pair = CheckedPair(incomplete=[told])
            yield pair.named(name)
    notes = [f"{name} is gone in {new}." for name in before.checks if name not in after.checks]
    if commits[0] == commits[1]:
        notes.append(f"{old} and {new} are the same commit.")
    if revisions.commit_of(top, "HEAD") == commits[1] and checkout.Checkout(top).uncommitted():
        notes.append(f"Changes that are not committed are not part of {new}.")
    if notes:
        yield CheckedPair(notes=notes)


def _root_of_checks(here: Path, top: Path, name: str) -> Path:
    for folder in (here, *here.parents):
        if checkout.check_files(top / folder):
            return folder
    raise UsageError(
        f"{name} has no {checkout.CHECKS_FOLDER}/*.toml here or in a folder above. "
        "`plugbench init` writes one; then commit it."
    )


def _read(name: str, top: Path, within: Path) -> _Revision:
    try:
        found = {path.stem: check_file.read(path) for path in checkout.check_files(top / within)}
    except UsageError as error:
        raise UsageError(f"In {name}, {str(error).replace(f'{top}/', '')}") from error
    return _Revision(name, top, found, top / within / checkout.CHECKS_FOLDER)


def _build(revision: _Revision, new: _Revision) -> None:
    """A file that names no command has NEW's, which may be the first to name one."""
    names = [name for name in revision.checks if name in new.checks]
    commands = (revision.checks[n].get("build", new.checks[n].get("build")) for n in names)
    for command in dict.fromkeys(filter(None, commands)):
        try:
            with progress.step(f"building {revision.name}: {command}"):
                builds.run(command, revision.folder)
        except UsageError as error:
            told = str(error).replace(f"{revision.top}/", "")
            raise UsageError(f"{revision.name} does not build: {told}") from error


def _of_check(
    name: str,
    before: _Revision,
    after: _Revision,
    with_flags: Callable[[FileSettings], FileSettings],
    work_tree: Path,
    threshold: float | None,
) -> CheckedPair:
    if name not in before.checks:
        report = checks.run(*_options(with_flags(after.checks[name]), after))
        note = f"{before.name} has no such check, so it was only verified."
        return CheckedPair(new=report, notes=[note], incomplete=report.incomplete)
    both = sides.on_the_same_inputs(before.checks[name], after.checks[name])
    settings = sides.each_its_own(*map(with_flags, both))
    (old, _), (new, device) = _options(settings[0], before), _options(settings[1], after)
    pair = runner.compare(old, new, device, threshold)
    elsewhere = (
        Path(sys.prefix).resolve(),
        Path(sys.base_prefix).resolve(),
        Path(__file__).resolve().parents[1],
        before.top,
        after.top,
    )
    own = (path for path in pair.files if not any(map(path.is_relative_to, elsewhere)))
    if stray := min((path for path in own if path.is_relative_to(work_tree)), default=None):
        raise UsageError(
            f"Its op uses {stray.relative_to(work_tree)} of the work tree, and not each revision's "
            "own, as with an editable install. Have it import by a path from its own file."
        )
    return pair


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
