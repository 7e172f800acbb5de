"""Adds a set of files, all or none."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path


def add(files: Iterable[tuple[Path, bytes]]) -> None:
    """With the folders that they need. Any exception takes back all that was made.

    None of them may exist. Each gets its name only when all are whole, so not even a process that
    is killed leaves a part of one.
    """
    with contextlib.ExitStack() as undo:
        drafts = {}
        for path, contents in files:
            for folder in reversed(path.resolve().parents):
                if not folder.is_dir():
                    folder.mkdir()
                    undo.callback(folder.rmdir)
            draft = drafts[path] = path.resolve().with_name(f".{path.name}.{os.getpid()}")
            undo.callback(draft.unlink, missing_ok=True)
            draft.write_bytes(contents)
        for path, draft in drafts.items():
            undo.callback(path.resolve().unlink, missing_ok=True)
            draft.rename(path.resolve())
        undo.pop_all()
