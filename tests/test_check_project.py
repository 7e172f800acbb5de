"""A user's own repository, after `plugbench init`."""

import json

import pytest

from commands import asv, git, plugbench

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


def test_a_library_that_is_not_built_is_listed_and_skipped(project):
    (project / "checks/mine.toml").write_text(
        'library = "../build/libmine.so"\nplugin = "P"\ninputs = "x:fp16:4"'
    )
    done = plugbench("run", "mine/P/plugin", "--json", cwd=project)
    (result,) = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (1, "skipped")
    assert "There is no library" in result["reason"]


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
