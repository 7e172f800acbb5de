"""`compare --revisions`, and the workflow that runs it."""

import json
import shlex
import signal
import sys

import pytest

from commands import finish, git, hung_worker, plugbench, start, wait_for

CHECK = """op = "../built.py:run"
build = "cp ../source.py ../built.py"
inputs = ["x:fp32:64"]
reference = "identity"
skip = ["leaks", "contexts", "alignment"]
"""


def commit(folder, delay, copied="..."):
    (folder / "source.py").write_text(
        "import time\ndef run(inputs, outputs, stream):\n"
        f"    time.sleep({delay})\n    outputs[0][{copied}] = inputs[0][{copied}]\n"
    )
    git(folder, "add", ".")
    git(folder, "commit", "--allow-empty", "-qm", "A change")


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "a project"
    (folder / "checks").mkdir(parents=True)
    (folder / "checks/copy.toml").write_text(CHECK)
    git(folder, "init", "-q")
    commit(folder, 0)
    return folder


def compared(folder, *more):
    return plugbench("compare", "--revisions", "HEAD~1", "HEAD", *more, cwd=folder)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("device", ["cpu", "cpu:2"])
def test_each_revision_is_built_and_the_work_tree_is_left_alone(device, project):
    (project / "checks/added.toml").write_text(CHECK)
    commit(project, 0.003)
    (project / "source.py").write_text("not committed")
    before = files_of(project)
    done = compared(project / "checks", "--json", "--device", device)
    report = json.loads(done.stdout)
    assert (done.returncode, report["status"]) == (1, "slower")
    assert [(c["id"], c["verdict"]) for c in report["cases"]] == [("copy: fp32 at 64", "slower")]
    assert report["notes"] == [
        "added: HEAD~1 has no such check, so it was only verified.",
        "Changes that are not committed are not part of HEAD.",
    ]
    assert files_of(project) == before


@pytest.mark.parametrize("is_linked", [False, True], ids=["main", "linked worktree"])
def test_from_a_hook_it_leaves_head_the_index_and_the_commit_alone(project, tmp_path, is_linked):
    """git gives a hook the path of the index that it is about to commit."""
    (project / "checks/copy.toml").write_text(CHECK.replace('"cp', '"git read-tree --empty; cp'))
    commit(project, 0)
    commit(project, 0.001)
    folder, hooks = tmp_path / "linked" if is_linked else project, tmp_path / "hooks"
    if is_linked:
        git(project, "worktree", "add", "-qb", "side", folder)
    hooks.mkdir()
    command = f"{shlex.quote(sys.executable)} -m plugbench compare --revisions HEAD~1 HEAD --json"
    scripts = {
        "pre-commit": f"CUDA_VISIBLE_DEVICES= {command} >'{tmp_path}/report.json'; true",
        "post-checkout": f"touch '{tmp_path}/hook ran'",
    }
    for name, script in scripts.items():
        (hooks / name).write_text(f"#!/bin/sh\n{script}\n")
        (hooks / name).chmod(0o755)
    branch, commits = git(folder, "symbolic-ref", "HEAD"), git(folder, "rev-parse", "@~1", "@")
    (folder / "checks/copy.toml").write_text(CHECK)
    git(folder, "-c", f"core.hooksPath={hooks}", "commit", "-qam", "From a hook")

    assert git(folder, "show", "--name-only", "--format=") == "checks/copy.toml"
    assert git(folder, "rev-parse", "@~2", "@~1") == commits
    assert (git(folder, "symbolic-ref", "HEAD"), git(folder, "status", "-s")) == (branch, "")
    assert not (tmp_path / "hook ran").exists()
    check = json.loads((tmp_path / "report.json").read_text())["checks"][0]
    assert [check[side]["environment"]["commit"] for side in ("old", "new")] == commits.split()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_ends_the_build_and_leaves_no_scratch_folder(project, tmp_path, how):
    pid_file, scratch = tmp_path / "pid", tmp_path / "scratch"
    build = f"sleep 60 & printf $! >'{pid_file}'; wait; cp"
    (project / "checks/copy.toml").write_text(CHECK.replace("cp", build))
    commit(project, 0)
    scratch.mkdir()
    words = ("compare", "--revisions", "HEAD", "HEAD")
    process = start("plugbench", *words, cwd=project, env={"TMPDIR": str(scratch)})
    is_gone = hung_worker(pid_file)
    process.send_signal(how)
    done = finish(process)
    if how == signal.SIGKILL:
        wait_for(is_gone)
    else:
        assert (done.returncode, done.stderr) == (128 + how, "plugbench: interrupted\n")
        assert (is_gone(), list(scratch.iterdir())) == (True, [])


def test_a_library_that_is_built_beside_its_check_is_found_by_its_bare_name(project):
    (project / "checks/copy.toml").write_text(
        'library = "libmine.so"\nplugin = "Mine"\ninputs = ["x:fp32:64"]\n'
        'build = "echo damaged > libmine.so"\n'
    )
    commit(project, 0)
    commit(project, 0)
    assert "checks/libmine.so: it is no shared library" in compared(project).stderr


def test_a_faulty_revision_fails_with_a_command_that_works_in_the_work_tree(project):
    commit(project, 0, ":32")
    done = compared(project)
    assert (done.returncode, "NEW has a finding" in done.stdout) == (1, True)
    assert "plugbench check checks/../built.py:run" in done.stdout


def test_a_revision_that_does_not_build_is_named_with_its_output(project):
    (project / "checks/copy.toml").write_text(CHECK.replace("cp ../source.py", "cp ../absent.py"))
    commit(project, 0)
    done = compared(project)
    assert (done.returncode, done.stdout) == (2, "")
    assert "HEAD does not build: `cp ../absent.py ../built.py` exited with status 1" in done.stderr
    assert "No such file" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CHECK.replace("../built.py", "{project}/source.py", 1),
            "both revisions would run the same",
        ),
        (CHECK.replace("build =", "# "), "HEAD has no built.py"),
    ],
)
def test_an_op_that_is_not_the_revisions_own_is_never_called_the_same(project, text, message):
    (project / "checks/copy.toml").write_text(text.format(project=project))
    commit(project, 0)
    done = compared(project)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_an_op_that_imports_from_the_work_tree_is_never_called_the_same(project):
    (project / "checks/copy.toml").write_text(CHECK.replace("../built.py:", "op.py:"))
    (project / "checks/op.py").write_text("from source import run\n")
    commit(project, 0)
    commit(project, 0.003)
    done = plugbench(
        "compare", "--revisions", "HEAD~1", "HEAD", cwd=project, env={"PYTHONPATH": str(project)}
    )
    assert (done.returncode, "uses source.py of the work tree" in done.stderr) == (2, True)


def test_a_submodule_is_at_each_revisions_own_commit(project, tmp_path):
    git(tmp_path, "init", "-q", "kernels")
    commit(tmp_path / "kernels", 0.003)
    git(project, "-c", "protocol.file.allow=always", "submodule", "-q", "add", "../kernels")
    (project / "checks/copy.toml").write_text(CHECK.replace("../source", "../kernels/source"))
    commit(project, 0)
    commit(project / "kernels", 0)
    commit(project, 0)
    assert json.loads(compared(project, "--json").stdout)["cases"][0]["verdict"] == "faster"


def test_an_unknown_revision_and_a_folder_with_no_repository_say_so(project, tmp_path):
    assert "has no revision 'HEAD~1'" in compared(project).stderr
    assert "needs a git repository" in compared(tmp_path).stderr


def test_a_renamed_check_is_still_timed(project):
    (project / "checks/copy.toml").unlink()
    (project / "checks/renamed.toml").write_text(CHECK.replace("64", "32"))
    commit(project, 0.003)
    report = json.loads(compared(project, "--json").stdout)
    assert (report["status"], report["notes"]) == ("slower", ["renamed is copy in HEAD~1."])


def test_a_plugins_name_chooses_among_the_checks(project):
    for name in ("One", "Other"):
        text = f'library = "../lib{name}.so"\nplugin = "{name}"\ninputs = ["x:fp32:64"]\n'
        (project / f"checks/{name}.toml").write_text(text)
    commit(project, 0)
    commit(project, 0)
    report = json.loads(compared(project, "--json", "--plugin", "One").stdout)
    assert [check["name"] for check in report["checks"]] == ["One"]
    assert "Its checks name: One, Other." in compared(project, "--plugin", "Third").stderr


WRONG_IN_FP16 = ":32 if inputs[0].itemsize == 2 else None"


@pytest.mark.parametrize(
    ("old", "new", "delay", "status", "known", "fixed"),
    [
        (":32", ":16", 0, "passed", 1, 0),
        (":32", "...", 0, "passed", 0, 1),
        (WRONG_IN_FP16, ":32", 0, "faulty", 1, 0),
        (WRONG_IN_FP16, WRONG_IN_FP16, 0.003, "slower", 1, 0),
    ],
    ids=["known", "fixed", "spread to another type", "slower beside a known one"],
)
def test_only_what_is_new_fails(project, tmp_path, old, new, delay, status, known, fixed):
    (project / "checks/copy.toml").write_text(CHECK.replace("fp32", "fp16,fp32"))
    commit(project, 0, old)
    commit(project, delay, new)
    files = "--junit", tmp_path / "out.xml", "--html", tmp_path / "out.html"
    report = json.loads(compared(project, "--json", *files).stdout)
    (check,) = report["checks"]
    assert (report["status"], len(check["known"]), len(check["fixed"])) == (status, known, fixed)
    assert report["notes"][0].startswith("Known" if known else "Fixed: unwritten in 2 cases")
    repeats = [failure["repeat"] for failure in check["new"]["failures"]]
    assert ["x:fp32" in one for one in repeats] == ([True] if status == "faulty" else [])


def test_a_case_with_a_known_leak_is_still_timed(project):
    (project / "checks/copy.toml").write_text(CHECK.replace('"leaks", ', ""))
    for delay in (0, 0.003):
        (project / "source.py").write_text(
            "import time\nkept = []\ndef run(x):\n    kept.append(b'1' * 50 * x.nbytes)\n"
            f"    time.sleep({delay})\n    return x.copy()\n"
        )
        git(project, "commit", "-qam", "A leak")
    report = json.loads(compared(project, "--json").stdout)
    assert (report["status"], report["checks"][0]["known"][0]["kind"]) == ("slower", "leak")


def test_a_check_that_uses_nothing_that_changed_is_skipped(project):
    (project / "README.md").write_text("News")
    commit(project, 0)
    done = compared(project)
    assert (done.returncode, "Skipped 1 unchanged check" in done.stdout) == (0, True)
    assert "nothing that they use has changed: copy." in done.stdout


def test_the_workflows_command_runs_on_what_init_writes(tmp_path):
    git(tmp_path, "init", "-q")
    assert plugbench("init", "a: bench", "--workflow", cwd=tmp_path).returncode == 0
    commit(tmp_path, 0)
    commit(tmp_path, 0)
    workflow = (tmp_path / ".github/workflows/plugbench.yml").read_text()
    assert 'working-directory: "a: bench"' in workflow
    words = workflow.partition("run: plugbench ")[2].partition(">>")[0].split()
    sizes = ("--size", "R=4", "--size", "C=8", "--threshold", "1e9")
    done = plugbench(*words, *sizes, "--all", cwd=tmp_path / "a: bench")
    assert (done.returncode, "| example: fp16 at 4x8 |" in done.stdout) == (0, True), done.stderr
