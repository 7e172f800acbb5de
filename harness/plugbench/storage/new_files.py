"""Writes a set of files, all or none."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path


def add(files: Iterable[tuple[Path, bytes]]) -> None:
    """With the folders that they need. Any exception takes back all that was made.

    Each gets its name, in place of any old file, only when all are whole and on the disk. So not
    even a process that is killed leaves a part of one.
    """
    with contextlib.ExitStack() as undo:
        drafts = {}
        for given, contents in files:
            path = given.parent.resolve() / given.name
            for folder in reversed(path.parents):
                if not folder.is_dir():
                    folder.mkdir(exist_ok=True)
                    undo.callback(folder.rmdir)
            draft = drafts[path] = path.with_name(f".{path.name}.{os.getpid()}.partial")
            undo.callback(draft.unlink, missing_ok=True)
            draft.write_bytes(contents)
            with draft.open("ab") as file:
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            if not os.path.lexists(path):
                undo.callback(path.unlink, missing_ok=True)
            draft.rename(path)
        undo.pop_all()
