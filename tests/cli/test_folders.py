"""`plugbench check` on a folder or on several files, and check files in subfolders."""

import json
import signal
from xml.etree import ElementTree

import pytest

import commands
from plugbench.checking.repository import Repository
from plugbench.execute import patience
from plugbench.storage import recognition

QUICK = 'skip = ["timing", "leaks", "contexts", "shrinking"]\nreference = "identity"\n'
OPS = """
import glob, os, time

def copy(inputs, outputs, stream):
    assert not hasattr(os, "is_spoiled")
    outputs[0][...] = inputs[0]

def crash(inputs, outputs, stream):
    os.abort()

def meet(inputs, outputs, stream):
    open(f"{os.getsid(0)}.here", "w").close()
    while len(glob.glob("*.here")) < 2:
        time.sleep(0.01)
    outputs[0][...] = inputs[0]

def hang(inputs, outputs, stream):
    open(f"{os.getpid()}.pid", "w").close()
    time.sleep(100)

def short(inputs, outputs, stream):
    os.is_spoiled = True
    outputs[0][:2] = inputs[0][:2]
"""


@pytest.fixture
def add(tmp_path):
    (tmp_path / "checks/deep").mkdir(parents=True)
    (tmp_path / "ops.py").write_text(OPS)

    def write(name, op="copy", lines=""):
        text = f'op = "{tmp_path}/ops.py:{op}"\ninputs = ["x:fp32:8"]\n{QUICK}{lines}'
        (tmp_path / f"checks/{name}.toml").write_text(text)

    return write


@pytest.mark.parametrize("device", ["cpu", "cpu:2"])
def test_each_file_gets_its_own_verdict_in_every_format(device, add, tmp_path):
    for name, op in {"a": "short", "b": "crash", "c": "absent", "deep/a": "copy"}.items():
        add(name, op)
    (tmp_path / "checks/broken.toml").write_text("not [ TOML")
    (tmp_path / "checks/ruff.toml").write_text("line-length = 100")
    files = ("--junit", "r.xml", "--html", "r.html", "--device", device)
    done = commands.plugbench("check", "checks", "--json", *files, cwd=tmp_path)
    report = json.loads(done.stdout)
    assert (done.returncode, report["status"]) == (1, "faulty")
    assert {one["name"]: one["status"] for one in report["checks"]} == {
        "a": "faulty",
        "b": "faulty",
        "broken": "incomplete",
        "c": "incomplete",
        "deep/a": "passed",
    }
    assert "ruff.toml" in report["notes"][0]
    suite = ElementTree.parse(tmp_path / "r.xml")
    assert {t.get("classname") for t in suite.iterfind(".//testcase[failure]")} == {"a", "b"}
    assert {t.get("classname") for t in suite.iterfind(".//testcase[error]")} == {"broken", "c"}
    assert "deep/a" in (tmp_path / "r.html").read_text()


def test_two_devices_run_two_checks_at_once(add, tmp_path):
    add("a", "meet")
    add("b", "meet")
    done = commands.plugbench("check", "checks", "--device", "cpu:2", cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_ctrl_c_ends_the_ops_on_every_device(add, tmp_path):
    add("a", "hang")
    add("b", "hang")
    process = commands.start("plugbench", "check", "checks", "--device", "cpu:2", cwd=tmp_path)
    commands.wait_for(lambda: len([*tmp_path.glob("*.pid")]) == 2)
    process.send_signal(signal.SIGINT)
    assert commands.finish(process).returncode == 130
    pids = {int(file.stem) for file in tmp_path.glob("*.pid")}
    commands.wait_for(lambda: not pids & {one.pid for one in patience.living()})


def test_several_files_get_a_line_each(add, tmp_path):
    (tmp_path / "checks/a.toml").write_text("[")
    add("deep/a")
    add("deep/b", "short")
    done = commands.plugbench("check", "checks/a.toml", "checks/deep", "checks", cwd=tmp_path)
    assert [line.split() for line in done.stdout.splitlines()[3:7]] == [
        ["a", "INCOMPLETE"],
        ["deep/a", "passed", "1", "identity"],
        ["deep/b", "FAULTY", "1", "unwritten", "identity"],
        [],
    ]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["checks/deep"], "has no check file"),
        (["checks/a.toml", "ops.py:copy"], "neither a check file nor a folder"),
        (["checks", "--plugin", "Other"], "No check file has the plugin Other"),
        (["checks/a.toml", "checks/gone.toml"], "gone: Cannot read"),
        (["checks", "--build", "make"], "--write-checks"),
    ],
)
def test_what_checks_less_than_was_asked_is_no_pass(words, told, add, tmp_path):
    add("a")
    done = commands.plugbench("check", *words, cwd=tmp_path)
    assert done.returncode == 2
    assert told in done.stderr


def test_subfolders_are_taken_without_the_files_of_other_tools(add, tmp_path):
    add("a")
    add("deep/a")
    (tmp_path / "checks/deep/Cargo.toml").write_text('[package]\nname = "mine"')
    assert {case.family for case in Repository.at(tmp_path).cases()} == {"a", "deep_a"}
    path = tmp_path / "checks/deep/a.toml"
    assert recognition.is_check(path, is_named=False, root=tmp_path)
    assert not recognition.is_check(path, is_named=False, root=path.parent)


def test_markdown_and_junit_keep_no_folders(add, tmp_path):
    add("a", "short")
    add("b", "absent")
    words = (".", "--markdown", "--junit", "../r.xml")
    done = commands.plugbench("check", *words, cwd=tmp_path / "checks")
    for text in (
        done.stdout,
        ElementTree.tostring(ElementTree.parse(tmp_path / "r.xml").getroot(), "unicode"),
    ):
        assert "…/ops.py:short" in text
        assert "Fill in" in text
        assert tmp_path.name not in text
