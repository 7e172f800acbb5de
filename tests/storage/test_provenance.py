"""A report names the commit of the user's op, and never plugbench's."""

import functools
import json

import pytest

from commands import git, plugbench
from plugbench.core.ops import Function, Plugin
from plugbench.device.discovery import CPU
from plugbench.storage import provenance, revisions

OP = "def run(x):\n    return x + 0\n"


def repository(folder):
    (folder / "kernels").mkdir(parents=True)
    (folder / "kernels/op.py").write_text(OP)
    (folder / ".gitignore").write_text("*.so\n")
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", folder.name)
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def heads(tmp_path, monkeypatch):
    found = {name: repository(tmp_path / name) for name in ("ops", "here")}
    monkeypatch.chdir(tmp_path / "here")
    return found


def commit_of(op):
    return provenance.environment(CPU, op=op).commit


def test_it_is_that_of_the_repository_that_holds_the_op(tmp_path, heads, monkeypatch):
    (library := tmp_path / "ops/libmine.so").touch()
    monkeypatch.syspath_prepend(tmp_path / "ops")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "here/.git"))
    in_file = Function(str(tmp_path / "ops/kernels/op.py"), "run")
    for op in (in_file, Function("kernels.op", "run"), Plugin(library, "Mine")):
        assert commit_of(op) == heads["ops"]


def test_otherwise_it_is_the_current_folders_or_none(tmp_path, heads, monkeypatch):
    (tmp_path / "op.py").write_text(OP)
    (installed := tmp_path / "ops/site-packages").mkdir()
    (installed / "op.py").write_text(OP)
    ops = [Function(str(folder / "op.py"), "run") for folder in (tmp_path, installed)]
    ops += [Plugin(None, "Mine"), Plugin("libmine.so", "Mine"), functools.partial(abs)]
    assert {commit_of(op) for op in ops} == {heads["here"]}
    monkeypatch.chdir(tmp_path)
    assert {commit_of(op) for op in ops} == {None}


@pytest.mark.parametrize("name", ["kernels/op.py", "new.py"])
def test_a_changed_or_a_new_op_is_dirty(tmp_path, heads, name):
    (file := tmp_path / "ops" / name).write_text(OP + "# changed")
    assert commit_of(Function(str(file), "run")) == heads["ops"] + "-dirty"


def test_all_of_an_exported_revision_has_its_commit(tmp_path, heads):
    git(tmp_path / "here", "-c", "protocol.file.allow=always", "submodule", "-q", "add", "../ops")
    git(tmp_path / "here", "commit", "-qm", "A submodule")
    head = git(tmp_path / "here", "rev-parse", "HEAD")
    revisions.export(tmp_path / "here", head, tmp_path / "clone")
    (built := tmp_path / "clone/ops/built.py").write_text(OP)
    assert commit_of(Function(str(built), "run")) == head


def test_checks_outside_git_have_no_commit(tmp_path, monkeypatch):
    (tmp_path / "checks").mkdir()
    for name in ("asv.conf.json", "checks/mine.toml"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    assert provenance.environment(CPU).commit is None


def test_check_reports_it(heads):
    words = "../ops/kernels/op.py:run --input x:fp32:4 --reference identity --skip timing --json"
    report = json.loads(plugbench("check", *words.split()).stdout)
    assert report["environment"]["commit"] == heads["ops"]


def test_profile_reports_it(heads, real_nsys):
    words = "../ops/kernels/op.py:run --input x:fp32:4 --reference identity --json"
    (case,) = json.loads(plugbench("profile", *words.split()).stdout)
    assert case["environment"]["commit"] == heads["ops"]
