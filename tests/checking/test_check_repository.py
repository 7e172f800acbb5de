"""A user's own repository, after `plugbench init`."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from commands import asv, git, plugbench
from stored import page_data

FAULTY = """
def half(inputs, outputs, stream):
    outputs[0][:4] = inputs[0][:4]
"""


@pytest.fixture
def project(tmp_path):
    """In a folder of a larger repository."""
    git(tmp_path, "init", "-q")
    (tmp_path / "kernel.cu").write_text("")
    assert plugbench("init", "my bench", cwd=tmp_path).returncode == 0
    folder = tmp_path / "my bench"
    example = folder / "checks" / "example.toml"
    example.write_text(example.read_text().replace("RxC", "8x64"))
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "First")
    return folder


def test_checks_join_asv_run_report_and_the_dashboard(project):
    assert asv("run", cwd=project).returncode == 0
    stored = json.loads(plugbench("report", "--json", cwd=project).stdout)
    assert [one["id"] for one in stored] == [
        f"example/double/callable/{d}/8x64" for d in ("fp16", "fp32")
    ]
    assert stored[0]["environment"]["commit"] == git(project, "rev-parse", "HEAD")
    assert stored[0]["metrics"]["memcpy_throughput"]["value"] > 0
    assert (
        "bench_checks.example.track_cold_time" in (project / "results/benchmarks.json").read_text()
    )
    assert plugbench("publish", cwd=project).returncode == 0
    assert "example" in (project / "site/index.html").read_text()
    assert git(project, "status", "--porcelain") == '?? "my bench/results/"'


def test_a_finding_fails_the_run_and_gets_no_time(project):
    (project / "checks/half.py").write_text(FAULTY)
    (project / "checks/half-copy.toml").write_text(
        'op = "half.py:half"\nreference = "identity"\ninputs = "x:fp32:8"'
    )
    done = plugbench("run", "half_copy", "--json", cwd=project / "checks")
    (result,) = json.loads(done.stdout)
    assert (done.returncode, result["findings"][0]["kind"], result["cold_seconds"]) == (
        1,
        "unwritten",
        None,
    )
    assert asv("run", "-b", "half_copy", cwd=project).returncode == 1


def test_each_check_has_a_process_of_its_own(project):
    for name, factor in (("a", 1), ("b", 2)):
        folder = project / name
        folder.mkdir()
        (folder / "settings.py").write_text(f"FACTOR = {factor}")
        (folder / "op.py").write_text(
            "from settings import FACTOR\ndef run(i, o, s): o[0][:] = i[0] * FACTOR"
        )
        check = f'op = "../{name}/op.py:run"\nreference = "identity"\ninputs = "x:fp32:8"'
        (project / "checks" / f"{name}.toml").write_text(check)
    results = json.loads(plugbench("run", "^[ab]/", "--json", cwd=project).stdout)
    assert [result["verdict"] for result in results] == ["correct", "faulty"]


@pytest.mark.parametrize(("line", "words"), [("timeout = 1", []), ("", ["--timeout", "1"])])
def test_the_timeout_is_the_files_or_else_the_commands(project, line, words):
    (project / "checks/slow.py").write_text("import time\ndef run(i, o, s): time.sleep(600)")
    check = f'op = "slow.py:run"\nreference = "identity"\ninputs = "x:fp32:8"\n{line}'
    (project / "checks/slow.toml").write_text(check)
    (result,) = json.loads(plugbench("run", "slow", "--json", *words, cwd=project).stdout)
    assert "No answer in 1 s" in result["findings"][0]["message"]


def test_results_are_not_saved_while_the_users_code_differs_from_its_commit(project):
    (project.parent / "kernel.cu").write_text("changed")
    assert "Not saved" in asv("run", cwd=project).stdout
    assert not (project / "results").exists()


def commit(project):
    git(project, "add", "--all", ":/", ":(exclude)results")
    git(project, "commit", "-qm", "Next")


def test_a_library_that_is_not_built_is_listed_and_fails_the_run(project):
    (project / "checks/mine.toml").write_text(
        'library = "../build/libmine.so"\nplugin = "P"\ninputs = "x:fp16:4"'
    )
    done = plugbench("run", "--json", cwd=project)
    own = [result for result in json.loads(done.stdout) if result["family"] == "mine"]
    assert (done.returncode, len(own)) == (2, 2)
    assert all("There is no library" in one["reason"] and not one["as_predicted"] for one in own)


@pytest.mark.parametrize(
    ("line", "status", "verdict"), [("", 2, "skipped"), ('reference = "self"', 0, "consistent")]
)
def test_a_check_needs_a_reference(project, line, status, verdict):
    check = f'op = "example.py:double"\ninputs = "x:fp32:8"\n{line}'
    (project / "checks/example.toml").write_text(check)
    done = plugbench("run", "--json", "--quick", cwd=project)
    (result,) = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (status, verdict)
    assert bool(result["cold_seconds"]) == bool(line)


def test_a_broken_check_fails_asv_run_and_hides_its_earlier_pass(project):
    (project / "checks/other.py").write_text("def run(i, o, s): o[0][:] = i[0]")
    (project / "checks/other.toml").write_text(
        'op = "other.py:run"\ninputs = "x:fp32:8"\nreference = "identity"'
    )
    commit(project)
    assert asv("run", cwd=project).returncode == 0
    (project / "checks/other.py").write_text("def run(i, o, s:")
    commit(project)
    done = asv("run", cwd=project)
    assert (done.returncode, "SyntaxError" in done.stdout) == (2, True)
    done = plugbench("report", "other", "--json", cwd=project)
    (stored,) = json.loads(done.stdout)
    assert (done.returncode, stored["verdict"], stored["cold_seconds"]) == (2, "skipped", None)
    assert stored["environment"]["commit"] == git(project, "rev-parse", "HEAD")
    plugbench("publish", cwd=project)
    (shown,) = (
        one for one in page_data(project)["sources"][0]["cases"] if one["family"] == "other"
    )
    assert (shown["predicted"], "Cannot import …/other.py" in shown["reason"]) == (False, True)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ('op = "gone.py:run"', 2),
        ('op = "example.py:gone"', 2),
        ('op = "example.py:double"\nreference = "example.py:double"', 2),
        ('op = "example.py:double"\ndevice = 0', 0),
    ],
)
def test_only_what_this_machine_cannot_run_is_passed_over(project, line, status):
    (project / "checks/mine.toml").write_text(f'{line}\ninputs = "x:fp16:4"')
    done = plugbench("run", "--quick", "--json", cwd=project)
    verdicts = [result["verdict"] for result in json.loads(done.stdout)]
    assert (done.returncode, verdicts) == (status, ["correct", "correct", "skipped"])


def test_two_files_that_would_share_a_name_are_refused(project):
    for name in ("my-op.toml", "my_op.toml"):
        shutil.copy(project / "checks/example.toml", project / "checks" / name)
    for done in (plugbench("list", cwd=project), asv("run", cwd=project)):
        assert (done.returncode, "my-op.toml and my_op.toml" in done.stdout + done.stderr) == (
            2,
            True,
        )


def test_no_check_is_dropped_for_its_files_name(project):
    for name in ("_draft.toml", "UPPER.TOML", "setup.toml"):
        shutil.copy(project / "checks/example.toml", project / "checks" / name)
    (project / "checks/._example.toml").write_bytes(b"\0\5")
    commit(project)
    assert asv("run", "-b", "fp32", cwd=project).returncode == 0
    stored = json.loads(plugbench("report", "--json", cwd=project).stdout)
    assert {one["family"] for one in stored} == {"example", "_draft", "UPPER", "setup"}


def test_an_exceptions_paths_are_shown_and_not_stored(project):
    (project / "checks/example.py").write_text(
        "def double(i, o, s): open('/srv/private models/weights.bin')\ndef reference(x): return x"
    )
    commit(project)
    assert str(project) in asv("run", cwd=project).stdout
    stored = "".join(path.read_text() for path in project.glob("results/**/*.json*"))
    assert "weights.bin" in stored
    assert not any(word in stored for word in ("private", "my bench", project.parent.name))


@pytest.mark.parametrize(
    ("untracked", "is_saved"),
    [("op.py", False), ("helper.py", False), ("x.npy", False), ("unused.py", True)],
)
def test_results_are_saved_only_if_the_commit_has_what_the_check_uses(project, untracked, is_saved):
    sources = project.parent / "src"
    sources.mkdir()
    (sources / "op.py").write_text("def run(i, o, s):\n    import helper\n    o[0][:] = i[0]")
    for name in ("helper.py", "unused.py"):
        (sources / name).touch()
    np.save(sources / "x.npy", np.ones(4))
    check = 'op = "../../src/op.py:run"\ninputs = "x:../../src/x.npy"\nreference = "identity"'
    (project / "checks/example.toml").write_text(check)
    git(project.parent, "add", ".", f":(exclude)src/{untracked}")
    git(project, "commit", "-qm", "Next")
    done = asv("run", cwd=project)
    assert (done.returncode, (project / "results").exists()) == (0, is_saved)
    assert (f"src/{untracked}" in done.stdout) != is_saved


def test_an_ignored_op_is_in_no_commit_either(project):
    (project / "op.py").write_text(FAULTY)
    (project / ".gitignore").write_text("op.py\n.asv/\n__pycache__/")
    (project / "checks/example.toml").write_text('op = "../op.py:half"\ninputs = "x:fp32:4"')
    commit(project)
    (result,) = json.loads(plugbench("run", "--json", cwd=project).stdout)
    assert result["environment"]["commit"].endswith("-dirty")


def test_asv_continuous_says_what_to_use(project):
    done = asv("continuous", "HEAD", "HEAD", cwd=project)
    assert (done.returncode, "asv compare OLD NEW" in done.stdout + done.stderr) == (2, True)


def test_a_profile_holds_no_variable_of_the_users_though_the_op_gets_them(
    project, real_nsys, device_name
):
    canary = "canary-7f3a9c"
    (project / "checks/example.py").write_text(
        "import os, subprocess, sys\n"
        "token = subprocess.check_output([sys.executable, '-c', 'import os; print(os.environ)'])\n"
        "print(token, os.environ['SOME_TOKEN'])\n"
        "def double(inputs, outputs, stream): assert os.environ['SOME_TOKEN'].encode() in token\n"
    )
    (project / "checks/example.toml").write_text('op = "example.py:double"\ninputs = "x:fp32:0"')
    options = {"cwd": project, "env": {"SOME_TOKEN": canary}, "gpus": True}
    with subprocess.Popen(["cat"], env={"SHELLS_TOKEN": canary}, stdin=subprocess.PIPE):
        done = plugbench("profile", "--device", device_name, "--json", **options)
    assert [result["verdict"] for result in json.loads(done.stdout)] == ["consistent"], done.stderr
    export = ("export", "--type=sqlite", "--lazy=false", "--output=db", "profile1.nsys-rep")
    subprocess.run(
        [real_nsys.path, *export], cwd=project / "profiles", check=True, capture_output=True
    )
    files = list((project / "profiles").iterdir())
    assert len(files) == 6
    assert [path.name for path in files if canary.encode() in path.read_bytes()] == []
    assert b"PATH" in (project / "profiles/db").read_bytes()  # the search would have found it


def test_checks_join_profile(project, real_nsys):
    done = plugbench("profile", "fp32", "--json", cwd=project)
    (result,) = json.loads(done.stdout)
    assert (done.returncode, result["trace"]["bytes_needed"]) == (0, 8 * 64 * 4)


def test_init_replaces_nothing(project, tmp_path):
    assert "there already" in plugbench("init", cwd=project).stdout
    assert git(project, "status", "--porcelain") == ""
    other = tmp_path / "other"
    other.mkdir()
    (other / "asv.conf.json").write_text("{}")
    done = plugbench("init", other)
    assert (done.returncode, [path.name for path in other.iterdir()]) == (2, ["asv.conf.json"])
    assert (other / "asv.conf.json").read_text() == "{}"
