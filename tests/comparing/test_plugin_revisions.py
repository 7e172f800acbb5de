"""`compare --revisions` of a C++ plugin: what a port loses, and a library that does not load."""

import json
import shlex

import pytest

from commands import ROOT, git, plugbench

pytestmark = pytest.mark.tensorrt("plugin host")

SOURCE = (ROOT / "examples/own_plugin/pass_through.cpp").read_text()
NO_FP16 = SOURCE.replace("all[at].type == DataType::kHALF || ", "")
UNLOADABLE = SOURCE.replace("size_t bytes = 2;", "size_t bytes = 2; extern void gone(); gone();")


@pytest.fixture
def compared(header_flags, sdk, tmp_path):
    on_host = f"-I{ROOT}/plugin_src", f"-I{ROOT}/plugin_src/tensorrt/host"
    words = ["c++", "-std=c++17", "-shared", "-fPIC", *on_host, *header_flags, "mine.cpp"]
    folder = tmp_path / "a project"
    (folder / "checks").mkdir(parents=True)
    git(folder, "init", "-q")

    def run(old, new, lines=""):
        (folder / "checks/mine.toml").write_text(
            'library = "libmine.so"\nplugin = "PassThrough"\nversion = 2\nreference = "identity"\n'
            f'tensorrt = "{sdk.split(".")[0]}"\ninputs = ["x:fp32:64"]\ndevice = "cpu"\n'
            f"build = {json.dumps(shlex.join([*words, '-o', 'libmine.so']))}\n{lines}\n"
        )
        for source in (old, new):
            (folder / "checks/mine.cpp").write_text(source)
            git(folder, "add", ".")
            git(folder, "commit", "--allow-empty", "-qm", "A change")
        more = "--all", "--json", "--threshold", "1e6", "--skip", "leaks"
        done = plugbench("compare", "--revisions", "HEAD~1", "HEAD", *more, cwd=folder)
        return json.loads(done.stdout)

    return run


def test_a_port_that_drops_a_type_fails(compared):
    report = compared(SOURCE, NO_FP16)
    (lost,) = report["checks"][0]["objections"]
    assert (report["status"], lost["kind"]) == ("faulty", "dropped")
    assert "fp16 -> fp16" in lost["message"]


def test_a_loss_that_is_accepted_is_timed(compared):
    report = compared(SOURCE, NO_FP16, 'accept = ["dropped"]')
    assert (report["status"], len(report["cases"])) == ("passed", 1)
    assert [one["kind"] for one in report["accepted"]] == ["dropped"]


def test_a_gain_passes_and_needs_no_acceptance(compared):
    report = compared(NO_FP16, SOURCE, 'accept = ["dropped"]')
    assert (report["status"], report["no_longer_found"]) == ("passed", ["dropped"])


@pytest.mark.parametrize(
    ("new", "status", "known", "fixed"),
    [
        (SOURCE, "passed", 0, 1),
        (UNLOADABLE, "passed", 1, 0),
        (UNLOADABLE.replace("gone", "lost"), "faulty", 0, 0),
    ],
    ids=["fixed", "known", "another"],
)
def test_an_old_library_that_does_not_load_fails_no_later_change(
    compared, new, status, known, fixed
):
    report = compared(UNLOADABLE, new)
    (check,) = report["checks"]
    assert (report["status"], len(check["known"]), len(check["fixed"])) == (status, known, fixed)
