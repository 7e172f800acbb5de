"""The commands that the documents show run as they are shown, and their links lead somewhere."""

import re
import shlex
from typing import NamedTuple

import pytest

import tutorial
from commands import ROOT, plugbench

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
LIBRARY = "libpass_through.so"


class Shown(NamedTuple):
    words: tuple[str, ...]
    output: str
    """What follows it in its block, up to the next command."""


def commands_in(page):
    for block in re.findall(r"^```\w*\n(.*?)^```", page.read_text(), re.M | re.S):
        for text in re.split(r"^(?:\$ )?plugbench ", block.replace("\\\n", " "), flags=re.M)[1:]:
            line, _, output = text.partition("\n")
            yield Shown(tuple(shlex.split(line, comments=True)), output)


OF_MODELS = ("tutorial.md", "models.md", "references.md", "engines.md")
"""The tutorial runs as a whole. tests/models and tests/whole have the other pages' commands."""
ALL = [shown for page in PAGES if page.name not in OF_MODELS for shown in commands_in(page)]
OF_A_USER = [
    shown
    for shown in ALL
    if shown.words[0] in ("check", "init") or {"--input", "libpass_through.so"} & {*shown.words}
]
OF_THE_SUITE = [one for one in ALL if one not in OF_A_USER and "--revisions" not in one.words]
"""tests/comparing runs that last one, in repositories of its own."""


@pytest.mark.parametrize(
    "words", dict.fromkeys(shown.words for shown in OF_THE_SUITE), ids=" ".join
)
def test_a_command_of_the_suite_runs(words, request, tmp_path):
    if words[0] == "profile":
        request.getfixturevalue("real_nsys")
    out = ("--out", tmp_path) if words[0] in ("profile", "publish") else ()
    assert plugbench(*words, *out, cwd=ROOT).returncode == 0


def assert_as_shown(commands, folder):
    for words, output in commands:
        done = plugbench(*words, cwd=folder)
        is_by_time = words[0] == "compare" and "SLOWER" in done.stdout
        assert done.returncode == ("FAULTY" in output or is_by_time), (words, done.stderr)
        assert is_by_time or tutorial.has_verdict(done.stdout, output), (words, done.stdout)


def test_init_and_the_checks_that_it_writes_run(tmp_path):
    commands = [shown for shown in OF_A_USER if LIBRARY not in " ".join(shown.words)]
    assert {shown.words[0] for shown in commands} == {"init", "check"}
    assert_as_shown(commands, tmp_path)


def test_the_tutorial_runs_as_far_as_it_needs_no_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORRT_ROOT", str(tmp_path))
    assert tutorial.run(tmp_path, on_gpu=False)
    assert "PassThrough" in (tmp_path / "needs.html").read_text()


def test_the_tutorial_and_the_other_checks_of_its_plugin_run(sdk, real_nsys, tmp_path):
    if tutorial.run(tmp_path, on_gpu=False):
        pytest.skip("needs TENSORRT_ROOT")
    commands = [shown for shown in OF_A_USER if LIBRARY in " ".join(shown.words)]
    assert {"FAULTY" in shown.output for shown in commands} == {True, False}
    assert_as_shown(commands, tmp_path)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_within_the_repository_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append((page.name, path, anchor))
    assert broken == []
