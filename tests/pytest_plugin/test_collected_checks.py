"""pytest on a repository's check files, as a user runs it."""

import json
import re
import shlex
import subprocess
from collections import Counter

import pytest

import commands
from faulty import catalogue
from plugbench.storage import scaffold

QUICK = 'skip = ["timing", "repeats", "widths", "other-values", "leaks", "contexts"]\nmax_mib = 1\n'
OPS = """
import os

def copy(inputs, outputs, stream):
    outputs[0][...] = inputs[0]

def short_in_fp32(inputs, outputs, stream):
    count = 2 if inputs[0].itemsize == 4 else None
    outputs[0][:count] = inputs[0][:count]

def takes_no_empty(inputs, outputs, stream):
    if not inputs[0].size:
        raise ValueError("it is empty")
    outputs[0][...] = inputs[0]

sizes = []

def keeps_first_type(inputs, outputs, stream):
    sizes.append(inputs[0].nbytes)
    outputs[0].view("uint8")[: sizes[0]] = inputs[0].view("uint8")[: sizes[0]]

def in_torch(x):
    return x.clone()

with open(os.path.dirname(__file__) + "/imports", "a") as file:
    file.write("x")
"""


@pytest.fixture
def add(tmp_path):
    """Writes a check of one of OPS, or else with these lines."""
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks/ops.py").write_text(OPS)

    def write(name, lines="", *, op=None, inputs="x:fp32:8"):
        lines += f'\nop = "ops.py:{op}"' * bool(op) + f'\ninputs = ["{inputs}"]\n'
        (tmp_path / f"checks/{name}.toml").write_text(f'{QUICK}reference = "identity"\n{lines}')

    return write


def run(folder, *arguments, env=(), **options):
    """With no other plugin, which is faster. `outcomes` has each test's, by file and name."""
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200", **dict(env)}
    words = ("-p", "plugbench.pytest_plugin", "-v", "-rs", "--strict-markers", *arguments)
    process = commands.start("pytest", *words, cwd=folder, env=env, may_fork=True, **options)
    done = commands.finish(process)
    assert not re.search(r"plugbench/\S*\.py", done.stdout), done.stdout
    tests = (re.search(r"checks/(\w+)\.toml::(\S+)", line) for line in done.stdout.splitlines())
    done.outcomes = {
        f"{test[1]} {test[2]}": outcome[0]
        for test in tests
        if test and (outcome := re.search(r"PASSED|FAILED|SKIPPED|ERROR", test.string))
    }
    return done


def test_plain_pytest_runs_what_init_writes(tmp_path):
    """This one relies on the installed entry point."""
    scaffold.write(tmp_path)
    done = commands.finish(commands.start("pytest", "-v", "-k", "fp16", cwd=tmp_path))
    assert "checks/example.toml::fp16 PASSED" in done.stdout
    assert "1 passed, 1 deselected" in done.stdout


def test_each_type_has_a_verdict_and_a_failure_has_its_command(add, tmp_path):
    add("mine", op="short_in_fp32", inputs="x:fp16,fp32,bf16:8")
    (tmp_path / "checks/other.toml").write_text('plugin = "http"\ntimeout = 5')
    done = run(tmp_path)
    assert done.outcomes == {"mine fp16": "PASSED", "mine fp32": "FAILED", "mine bf16": "PASSED"}
    assert (tmp_path / "checks/imports").read_text() == "x"
    command = re.search(r"plugbench (check .*)", done.stdout)[1]
    again = commands.plugbench(*shlex.split(command), "--json", cwd=tmp_path)
    assert json.loads(again.stdout)["findings"][0]["kind"] == "unwritten"
    assert (done.returncode, "unwritten in 1 of" in done.stdout) == (1, True)


def test_a_fault_that_needs_an_earlier_type_shows_as_it_does_in_check(add, tmp_path):
    add("mine", op="keeps_first_type", inputs="x:fp16,fp32:8")
    done = run(tmp_path, "checks/mine.toml")
    assert done.outcomes == {"mine fp16": "PASSED", "mine fp32": "FAILED"}


def test_incomplete_fails_and_notes_fail_only_when_strict(add, tmp_path):
    add("empty", op="copy", inputs="x:fp32:0")
    add("noted", op="takes_no_empty", inputs="x:fp32:N")
    add("strict", "strict = true", op="takes_no_empty", inputs="x:fp32:N")
    done = run(tmp_path, "-p", "xdist", "-n2", "-W", "error", "--junitxml=out.xml")
    assert done.outcomes == {
        "empty fp32": "FAILED",
        "noted fp32": "PASSED",
        "strict fp32": "FAILED",
    }
    assert "INCOMPLETE" in done.stdout
    assert "plugbench check checks/empty.toml --device cpu" in done.stdout
    assert "checks/noted.toml::fp32: declined: It declined 1" in done.stdout
    assert 'name="plugbench_note" value="declined' in (tmp_path / "out.xml").read_text()
    assert run(tmp_path, "-k", "noted", "--plugbench-strict").outcomes == {"noted fp32": "FAILED"}


def test_a_malformed_check_is_an_error_that_names_the_cause(add, tmp_path):
    add("key", "refrence = 1", op="copy")
    add("syntax", "sizes = {", op="copy")
    add("dtype", op="copy", inputs="x:fp17:8")
    add("nameless", 'library = "libmine.so"')
    (tmp_path / "checks/bare.toml").write_text('op = "ops.py:copy"')
    done = run(tmp_path)
    assert (done.returncode, "5 errors" in done.stdout) == (2, True)
    for cause in ("Did you mean 'reference'", "not valid TOML", "fp17", "no plugin", "no input"):
        assert cause in done.stdout


def compiled(source, library):
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)


def test_a_library_that_is_missing_or_aborts_is_collected_and_fails(add, tmp_path):
    compiled("int stops = (__builtin_abort(), 0);", tmp_path / "checks/libaborts.so")
    for name in ("missing", "aborts"):
        add(name, f'library = "./lib{name}.so"\nplugin = "Name"')
    done = run(tmp_path)
    assert done.outcomes == {
        "aborts fp32": "FAILED",
        "aborts other-types": "SKIPPED",
        "missing fp32": "ERROR",
        "missing other-types": "ERROR",
    }
    assert "There is no library" in done.stdout
    assert "unloadable" in done.stdout


def test_a_check_that_needs_a_gpu_is_skipped_with_the_reason(add, tmp_path):
    compiled('char const* needs = "libcudart.so";', tmp_path / "checks/libcuda_user.so")
    (tmp_path / "checks/in_python.py").write_text("import cupy")
    reasons = {
        'device = 0\nop = "ops.py:copy"': "Its file names a GPU",
        'library = "libcuda_user.so"\nplugin = "Name"': "libcuda_user.so uses CUDA",
        'library = "in_python.py"\nplugin = "Name"': "in_python.py uses CUDA",
        'library = "libmine.so"\nplugin = "Name"\nhost = "engine"': "Only a GPU runs",
        'plugin = "ScatterND"': "ScatterND is one of NVIDIA's",
    }
    for number, lines in enumerate(reasons):
        add(f"c{number}", lines, inputs="x:int32:8")
    done = run(tmp_path)
    assert (done.returncode, [*done.outcomes.values()]) == (0, ["SKIPPED"] * 5)
    for number, reason in enumerate(reasons.values()):
        assert f"checks/c{number}.toml:1: {reason}" in done.stdout
    assert [*run(tmp_path, "--plugbench-require-gpu").outcomes.values()] == ["ERROR"] * 5
    on_cpu = run(tmp_path, "-o", "plugbench_device=cpu")
    assert [*on_cpu.outcomes.values()] == ["PASSED"] + ["SKIPPED"] * 4


def test_a_gpu_that_the_option_names_is_an_error_only_if_its_driver_is_broken(add, tmp_path):
    add("mine", 'device = "cpu"', op="copy")
    options = ("--plugbench-device=0", "-o", "plugbench_device=cpu")
    assert run(tmp_path, *options).outcomes == {"mine fp32": "SKIPPED"}
    too_old = 'extern "C" int cuDriverGetVersion(int* version) { *version = 11000; return 0; }'
    compiled(too_old, tmp_path / "libcuda.so.1")
    env = {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    done = run(tmp_path, *options, gpus=True, env=env)
    assert (done.returncode, done.outcomes) == (1, {"mine fp32": "ERROR"})
    assert "The driver runs CUDA 11.0" in done.stdout


def test_the_option_takes_a_check_to_the_gpu(real_gpu, torch, add, tmp_path):
    add("mine", 'device = "cpu"\nreturns = true', op="in_torch", inputs="x:fp16,fp32:8x64")
    options = ("--plugbench-device=0", "--plugbench-require-gpu", "--junitxml=out.xml")
    done = run(tmp_path, *options, gpus=True)
    assert done.outcomes == {"mine fp16": "PASSED", "mine fp32": "PASSED"}, done.stdout
    devices = re.findall(r'"plugbench_device" value="(.*?)"', (tmp_path / "out.xml").read_text())
    assert (len(devices), "cpu" in devices) == (2, False)
    assert "There is no GPU 99" in run(tmp_path, "--plugbench-device=99", gpus=True).stdout


def test_the_tests_of_a_plugin_have_each_case_of_its_check_once(sdk, add, tmp_path):
    catalogue.build(tmp_path / "checks", ["plugin"], for_gpu=False)
    lines = 'library = "libplugins.so"\nplugin = "PaddedLayout"\ndevice = "cpu"\nversion = '
    add("right", lines + "2", inputs="x:fp32:2x4x3x5/1x2x3x4")
    whole = commands.plugbench("check", "checks/right.toml", "--json", cwd=tmp_path)
    counts = Counter(case["types"][:4] == "fp32" for case in json.loads(whole.stdout)["cases"])
    add("wrong", lines + "1", inputs="x:fp32:2x4x3x5")
    add("only", lines + '1\nonly = "fp16,fp16"', inputs="x:fp32:2x4x3x5")
    done = run(tmp_path, "-rP")
    assert [name for name in done.outcomes if "only" in name] == ["only fp16"]
    assert done.outcomes["wrong other-types"] == "FAILED"
    ran = re.findall(r"No finding in ([0-9]+) case", done.stdout)
    assert list(map(int, ran[:3])) == [1, counts[True], counts[False]]
