"""Finding a library's TensorRT, with stand-ins that are compiled here and need no headers."""

import ctypes
import importlib.util
import json
import locale
import os
import subprocess
import sys
from pathlib import Path

import pytest

from commands import plugbench as run
from plugbench.trt import libraries

REGISTRY = """
static void* no_creators(void* self, int* count) { *count = 0; return 0; }
static void* table[16] = {[1] = no_creators, [9] = no_creators, [13] = no_creators};
static void* registry = table;
void* getPluginRegistry() { return &registry; }
int getInferLibVersion() { return VERSION; }
"""
USER = "void* getPluginRegistry(); void* initMine() { return getPluginRegistry(); }"
CREATOR = """
static int version() { return VERSION; }
static void* table[16] = {version};
static void* creator = table;
static void* creators[] = {&creator};
void* getPluginCreators(int* count) { *count = 1; return creators; }
"""


def compiled(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [os.environ.get("CXX", "c++"), "-xc", "-", "-xnone", "-shared", "-fPIC", *flags]
    subprocess.run([*command, "-o", path], input=source, text=True, check=True)
    return path


def linked(folder, major, name="libnvinfer"):
    """A library, and its TensorRT in a folder like a wheel's."""
    soname = f"{name}.so.{major}"
    flags = f"-DVERSION={major * (10000 if major >= 10 else 1000)}", f"-Wl,-soname,{soname}"
    tensorrt = compiled(folder / "tensorrt_libs" / soname, REGISTRY, *flags)
    return compiled(folder / "libmine.so", USER, tensorrt)


def message(library, *words):
    done = run("check", library, *words)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    return " ".join(done.stderr.split())


@pytest.mark.parametrize("major", [8, 10, 11])
def test_its_libnvinfer_is_found_in_a_wheel(tmp_path, monkeypatch, major):
    library = linked(tmp_path, major)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "registers no plugin as it is loaded. If a function" in message(library)
    assert "--init: initMine" in message(library)


def test_a_missing_libnvinfer_is_named_with_its_wheel(tmp_path, monkeypatch):
    library = linked(tmp_path / "a", 10, "libnvinfer_dispatch")
    linked(tmp_path, 11)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    said = message(library)
    assert "needs libnvinfer_dispatch.so.10" in said
    assert "the wheels have libnvinfer.so.11" in said
    assert "pip install 'tensorrt-cu12-libs==10.*'" in said


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_library_that_is_linked_to_an_unknown_version_gets_a_message(
    tmp_path, monkeypatch, is_installed
):
    library = linked(tmp_path, 12)
    if is_installed:
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    said = message(library, "--plugin", "P", "--input", "x:fp32:4")
    assert "built for TensorRT 12" in said
    assert "TensorRT 8, 10 and 11" in said


def test_a_creator_of_an_unknown_version_is_not_called_again(tmp_path):
    library = compiled(tmp_path / "libold.so", CREATOR, "-DVERSION=7203")
    assert "built for TensorRT 7.2" in message(library)


def test_a_library_of_no_plugins_gets_a_message(tmp_path):
    assert "is no plugin library" in message(compiled(tmp_path / "libother.so", "int answer = 42;"))
    (tmp_path / "libtext.so").write_text("not a library, and long enough to have a header" * 9)
    assert "Cannot load the library" in message(tmp_path / "libtext.so")


@pytest.mark.parametrize("version", ["12", "ten", "10.x", ""])
def test_an_unknown_version_is_refused_before_anything_is_loaded(tmp_path, version):
    (tmp_path / "libmine.so").touch()
    words = "--plugin", "P", "--input", "x:fp32:4", f"--tensorrt={version}"
    assert "such as 10 or 10.3" in message(tmp_path / "libmine.so", *words)


@pytest.fixture
def roi_align():
    """NVIDIA's own V3 plugin. Past its fields, its constructor needs a GPU."""
    libs = importlib.util.find_spec("tensorrt_lean_libs")
    if not libs:
        pytest.skip("needs the libraries of TensorRT's lean runtime")
    return next(Path(libs.origin).parent.glob("libnvinfer_vc_plugin.*")).name


@pytest.mark.tensorrt("plugin host")
def test_nvidias_roi_align_is_listed_with_its_fields(roi_align):
    listed = json.loads(run("check", roi_align, "--json").stdout)
    (own,) = (one for one in listed if one["interface"] == "V3" and one["name"] == "ROIAlign_TRT")
    assert (own["version"], own["fields"]["mode"], own["fields"]["spatial_scale"]) == (
        "2",
        "int32",
        "fp32",
    )
    words = "--plugin ROIAlign_TRT --plugin-version 2 --input x:fp32:4 --device cpu"
    assert "uses CUDA, so it cannot run on cpu" in message(roi_align, *words.split())


@pytest.mark.tensorrt("plugin host")
@pytest.mark.parametrize(
    ("field", "logged"),
    [("output_height=0", "outputHeight > 0"), ("mode=2", "mode == 0"), ("mode:fp32=1", "kINT32")],
)
def test_nvidias_roi_align_reads_our_fields_and_uses_our_logger(roi_align, field, logged):
    name, value = field.split("=")
    script = f"""
from plugbench.core.ops import Plugin
from plugbench.device.cpu import Cpu
from plugbench.trt.driver import opening
fields = {{{name!r}: {value}}}
opening.driver_of(Plugin({roi_align!r}, "ROIAlign_TRT", version=2, fields=fields), Cpu())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    last = done.stderr.splitlines()[-1]
    assert "Declined: createPlugin returned null. It logged:" in last
    assert logged in last


def test_a_loaded_library_is_read_after_nvrtc_has_reset_the_locale(tmp_path):
    library = compiled(
        tmp_path / "Müller" / "libumlaut.so", "void initMine() {}", "-Wl,-soname,libumlaut.so"
    )
    ctypes.CDLL(library)
    before = locale.setlocale(locale.LC_CTYPE)
    locale.setlocale(locale.LC_CTYPE, "C")
    try:
        assert libraries.initializers("libumlaut.so") == ["initMine"]
    finally:
        locale.setlocale(locale.LC_CTYPE, before)
