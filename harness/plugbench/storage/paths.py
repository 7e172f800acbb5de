"""Keeps this machine's folders out of what is stored or published."""

import re
from dataclasses import replace
from pathlib import Path

from plugbench.core.result import Result

# The folders of an absolute path. Their names may hold spaces only where the path is in quotes.
_FOLDERS = re.compile(r"""(?<=['"])~?/[^'"\n]+/|(?:file://|~|(?<![\w./…)\]]))/(?:[^\s/'"():]+/)+""")


def without_folders(text: str) -> str:
    """An exception's text may name any file. Of each, only the last part is kept.

    >>> without_folders("Cannot import /srv/ci/op.py: no file '/mnt/my data/w.npy' (a/b, 3 GB/s)")
    "Cannot import …/op.py: no file '…/w.npy' (a/b, 3 GB/s)"
    """
    for known in (*(Path.cwd() / "_").parents, Path.home()):
        if len(known.parts) > 2:
            text = text.replace(str(known), "~/folder")  # their names may hold spaces anywhere
    return _FOLDERS.sub("…/", text)


def result_without_folders(result: Result) -> Result:
    outcome = result.outcome
    findings = tuple(replace(f, symptom=without_folders(f.symptom)) for f in outcome.findings)
    reason = outcome.reason and without_folders(outcome.reason)
    return replace(result, outcome=replace(outcome, findings=findings, reason=reason))
