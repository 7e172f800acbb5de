"""Two builds of one op have the same names for everything. Each must run its own code."""

import shutil
import subprocess

import pytest

import commands
import plugbench
from commands import ROOT
from plugbench.properties.table import TRIALS

DELAYS = {"old": 0, "new": 3000}
"""In µs."""

DISTURBED = "OLD takes another time beside the other than alone"
"""They did share a process. On some hosts, an op is slow after another one has slept."""

BINDING = """
import ctypes, pathlib

library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libop.so")), {mode})


def run(inputs, outputs, stream):
    library.wait()
    outputs[0][...] = inputs[0]
"""


def compared(old, new):
    report = plugbench.compare(old, new, [("x:fp32:64",)], "identity", "cpu", skip=TRIALS)
    assert report.status == "slower", report
    (case,) = (one for one in report.cases if one.result.types.startswith("fp32"))
    assert case.times["cold"].old_seconds < 0.003 <= case.times["cold"].new_seconds
    return case


def each_build(tmp_path):
    for name, delay in DELAYS.items():
        (tmp_path / name).mkdir()
        yield tmp_path / name, delay


def built(folder, name, source, *flags):
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-x", "c++", "-", "-x", "none", *flags]
    text = f"#include <unistd.h>\n{source}"
    subprocess.run([*command, "-o", name], input=text, text=True, cwd=folder, check=True)


WAIT = 'extern "C" void wait() { if (int const n = delay()) usleep(n); }'


@pytest.mark.parametrize(
    ("source", "mode", "apart"),
    [
        ("int delay() { return DELAY; }", "RTLD_LOCAL", None),
        ("int delay() { return DELAY; }", "RTLD_GLOBAL", "would share the symbol"),
        (
            "inline int& delay() { static int n = DELAY; return n; }",
            "RTLD_LOCAL",
            "static variable",
        ),
    ],
)
def test_libraries_with_the_same_symbols(tmp_path, source, mode, apart):
    for folder, delay in each_build(tmp_path):
        built(folder, "libop.so", source + WAIT, f"-DDELAY={delay}")
        (folder / "op.py").write_text(BINDING.format(mode=f"ctypes.{mode}"))
    case = compared(f"{tmp_path}/old/op.py:run", f"{tmp_path}/new/op.py:run")
    assert apart in case.apart if apart else "would share" not in str(case.apart)


def compared_apart(tmp_path, new_source):
    """Against a build that always takes 500 µs."""
    for name, source in (("old", "int delay() { return 500; }"), ("new", new_source)):
        (tmp_path / name).mkdir()
        built(tmp_path / name, "libop.so", source + WAIT)
        (tmp_path / name / "op.py").write_text(BINDING.format(mode="ctypes.RTLD_GLOBAL"))
    ops = (f"{tmp_path}/{name}/op.py:run" for name in DELAYS)
    report = plugbench.compare(*ops, [("x:fp32:64",)], "identity", "cpu", skip=TRIALS)
    assert report.cases[0].apart
    return report


def test_a_build_that_stalls_in_a_process_of_its_own_is_slower(tmp_path):
    report = compared_apart(tmp_path, "int delay() { static int n; return ++n % 8 ? 500 : 30500; }")
    assert report.status == "slower", report
    assert report.cases[0].times["cold"].ratio > 3


def test_libraries_that_need_namesakes(tmp_path):
    for folder, delay in each_build(tmp_path):
        built(folder, "libkernels.so", f"int delay() {{ return {delay}; }}")
        built(folder, "libop.so", "int delay();" + WAIT, "-L.", "-lkernels", "-Wl,-rpath,$ORIGIN")
        (folder / "op.py").write_text(BINDING.format(mode="ctypes.RTLD_LOCAL"))
    case = compared(f"{tmp_path}/old/op.py:run", f"{tmp_path}/new/op.py:run")
    assert case.apart == "each needs its own libkernels.so"


@pytest.mark.parametrize(("place", "path"), [(".", "old"), ("lib", "new/lib"), (".", "installed")])
def test_builds_that_are_given_one_copy_of_their_own_library_get_no_ratio(tmp_path, place, path):
    for folder, delay in each_build(tmp_path):
        (folder / place).mkdir(exist_ok=True)
        built(folder / place, "libkernels.so", f"int delay() {{ return {delay}; }}")
        built(folder, "libop.so", "int delay();" + WAIT, f"-L{place}", "-lkernels")
        (folder / "op.py").write_text(BINDING.format(mode="ctypes.RTLD_LOCAL"))
    shutil.copytree(tmp_path / "old", tmp_path / "installed")
    words = "compare", "old/op.py:run", "new/op.py:run", "--input", "x:fp32:64", "--skip", "leaks"
    environment = {"LD_LIBRARY_PATH": str(tmp_path / path)}
    done = commands.finish(commands.start("plugbench", *words, cwd=tmp_path, env=environment))
    assert done.returncode == 2
    assert f"both loaded {tmp_path / path}/libkernels.so" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    "imports", [("from mine import kernels", "pass"), ("", "from mine import kernels")]
)
def test_modules_of_the_same_name_stay_each_ops_own(tmp_path, imports):
    for folder, delay in each_build(tmp_path):
        (folder / "mine").mkdir()
        (folder / "mine/kernels.py").write_text(
            f"import time\nwait = lambda: time.sleep({delay}e-6)"
        )
        (folder / "op.py").write_text(
            f"{imports[0]}\ndef run(inputs, outputs, stream):\n"
            f"    {imports[1]}\n    kernels.wait()\n    outputs[0][...] = inputs[0]\n"
        )
    case = compared(f"{tmp_path}/old/op.py:run", f"{tmp_path}/new/op.py:run")
    assert case.apart in (None, DISTURBED)


def test_an_op_that_changes_a_setting_of_the_process_is_timed_apart(tmp_path):
    for folder, delay in each_build(tmp_path):
        (folder / "op.py").write_text(
            f"import os, time\nos.environ['DELAY'] = '{delay}'\ndef run(inputs, outputs, stream):\n"
            "    time.sleep(int(os.environ['DELAY']) / 1e6)\n    outputs[0][...] = inputs[0]\n"
        )
    case = compared(f"{tmp_path}/old/op.py:run", f"{tmp_path}/new/op.py:run")
    assert case.apart == DISTURBED


def test_a_library_that_is_built_again_is_not_timed_as_this_process_loaded_it(tmp_path):
    (tmp_path / "op.py").write_text(BINDING.format(mode="ctypes.RTLD_LOCAL"))

    def against_a_closure(delay):
        built(tmp_path, "libop.so", f"int delay() {{ return {delay}; }}{WAIT}")
        ops = lambda x: x.copy(), f"{tmp_path}/op.py:run"
        return plugbench.compare(*ops, [("x:fp32:64",)], "identity", "cpu", skip=TRIALS).cases[0]

    against_a_closure(0)
    case = against_a_closure(3000)
    assert case.apart == "this process may hold an earlier libop.so"
    assert case.times["cold"].new_seconds >= 0.003


def test_torch_ops_of_the_same_name_are_timed_apart(torch, tmp_path):
    for folder, delay in each_build(tmp_path):
        (folder / "op.py").write_text(
            "import time, torch\n@torch.library.custom_op('mine::copy', mutates_args=())\n"
            f"def copy(x: torch.Tensor) -> torch.Tensor:\n    time.sleep({delay}e-6)\n"
            "    return x.clone()\ndef run(x):\n    return torch.ops.mine.copy(x)\n"
        )
    case = compared(f"{tmp_path}/old/op.py:run", f"{tmp_path}/new/op.py:run")
    assert case.apart == "both register the torch op mine::copy"


REGISTERED = """
struct Fixed : Creator { Fixed() : Creator(true) {} };
REGISTER_TENSORRT_PLUGIN(Fixed);
"""


@pytest.mark.tensorrt("plugin host")
@pytest.mark.parametrize("registers", [False, True])
def test_plugins_with_the_same_symbols_and_creator(header_flags, sdk, tmp_path, request, registers):
    source = (ROOT / "examples/own_plugin/pass_through.cpp").read_text()
    waits = "static int volatile delay = DELAY; if (delay) usleep(delay);"  # a unique symbol
    source = source.replace("size_t bytes = 2;", f"size_t bytes = 2; {waits}")
    on_host = f"-I{ROOT}/plugin_src", f"-I{ROOT}/plugin_src/tensorrt/host"
    if registers:
        request.getfixturevalue("registry")
        source = (
            source.partition("// What TensorRT's")[0].replace("Creator final", "Creator")
            + REGISTERED
        )
    for folder, delay in each_build(tmp_path):
        built(folder, "libmine.so", source, f"-DDELAY={delay}", *on_host, *header_flags)
    ops = [
        plugbench.Plugin(
            tmp_path / name / "libmine.so", "PassThrough", version=2, tensorrt=sdk.split(".")[0]
        )
        for name in DELAYS
    ]
    assert compared(*ops).apart in (None, DISTURBED)


FLOATS = "all[at].type == DataType::kHALF || all[at].type == DataType::kFLOAT"
ONLY_FP32 = FLOATS, "all[at].type == DataType::kFLOAT"
ONLY_FP16 = FLOATS, "all[at].type == DataType::kHALF"
A_FIELD = "no_fields_{0, nullptr}", 'no_fields_{1, new PluginField("scale")}'
AS_IT_IS = "", ""


@pytest.mark.tensorrt("plugin host")
@pytest.mark.parametrize(
    ("old", "new", "version", "dtype", "lost"),
    [
        (AS_IT_IS, ONLY_FP32, 2, "fp32", "types and formats, and NEW does not: fp16 -> fp16."),
        (A_FIELD, AS_IT_IS, 2, "fp32", "fields, and NEW does not: scale."),
        (ONLY_FP32, A_FIELD, 2, "fp32", None),
        (AS_IT_IS, ONLY_FP16, 1, "fp16", None),
    ],
    ids=["a type", "a field", "gains", "drops what was wrong"],
)
def test_new_must_take_what_old_took(header_flags, sdk, tmp_path, old, new, version, dtype, lost):
    source = (ROOT / "examples/own_plugin/pass_through.cpp").read_text()
    on_host = f"-I{ROOT}/plugin_src", f"-I{ROOT}/plugin_src/tensorrt/host"
    ops, major = [], sdk.split(".")[0]
    for name, change in (("libold.so", old), ("libnew.so", new)):
        built(tmp_path, name, source.replace(*change), "-w", *on_host, *header_flags)
        ops.append(
            plugbench.Plugin(tmp_path / name, "PassThrough", version=version, tensorrt=major)
        )
    examples = [(f"x:{dtype}:64",)]
    report = plugbench.compare(*ops, examples, "identity", "cpu", skip=TRIALS, threshold=1e9)
    assert report.status == ("faulty" if lost else "passed"), report
    assert [lost in one.message for one in report.findings] == ([True] if lost else [])


@pytest.mark.parametrize(("sizes", "status"), [({}, "faulty"), ({"N": "8..64/8"}, "passed")])
def test_new_must_take_the_shapes_that_old_took(tmp_path, sizes, status):
    for name, multiple in (("old", 1), ("new", 8)):
        (tmp_path / f"{name}.py").write_text(
            f"def run(x):\n    if x.size % {multiple}:\n        raise ValueError('No multiple')\n"
            "    return x.copy()\n"
        )
    ops = (f"{tmp_path}/{name}.py:run" for name in DELAYS)
    options = {"skip": TRIALS, "threshold": 1e9, "sizes": sizes, "max_mib": 1}
    report = plugbench.compare(*ops, [("x:fp32:N",)], "identity", "cpu", **options)
    assert report.status == status, report
    assert ("NEW takes less than OLD" in str(report)) == (status == "faulty")
