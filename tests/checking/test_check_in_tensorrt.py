"""plugbench.check with TensorRT itself: engines, and the plugins that NVIDIA ships."""

import json

import numpy as np
import pytest

import plugbench
from commands import asv, git
from commands import plugbench as run
from faulty import catalogue
from plugbench.device import discovery
from plugbench.properties import sanitizer

QUICK = ["shrinking", "timing", "repeats"]


@pytest.fixture(scope="module")
def library(default_engines, sdk, tmp_path_factory):
    """The faulty plugins and their twins."""
    folder = tmp_path_factory.mktemp("registering")
    catalogue.build(folder, ["plugin"], for_gpu=True, registers=True)
    return folder / "libplugins.so"


def test_engines_force_mixed_types_and_padded_formats(library):
    def failing(name):
        plugin = plugbench.Plugin(library, name, version=1)
        examples = [("x:fp16:2x4x3x5",)]
        report = plugbench.check(plugin, examples, "identity", host="engine", skip=QUICK)
        ran = [case for case in report.cases if case.outcome.verdict != "skipped"]
        return {case.types for case in ran if case.findings}, len(ran)

    assert failing("OutputType") == ({"fp16 -> fp32", "fp32 -> fp16"}, 4)
    padded, _ = failing("PaddedLayout")
    offered, rare = {"fp16.hwc8", "fp16.hwc16", "fp32.chw32"}, {"fp16.chw16", "fp16.chw32"}
    assert {types.partition(" -> ")[0] for types in padded} - rare == offered


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("SmallWorkspace", "out-of-bounds"),
        ("LostInSerialization", "wrong-values"),
        ("DefaultStream", "stream-order"),
    ],
)
def test_a_fault_is_found_in_an_engine_and_its_twin_is_not_accused(library, name, kind):
    (fault,) = (one for one in catalogue.FAULTS if one.name == name)

    def check(shapes, *, fixed):
        arguments = fault.arguments(library.parent, "0", fixed=fixed)
        arguments["examples"] = [(f"x:fp32:{shapes}",)]
        return plugbench.check(**arguments, host="engine", skip=QUICK)

    assert check("4x256", fixed=False).findings[0].kind == kind
    report = check("4x256/3x5/0x5", fixed=True)
    assert [case.outcome.verdict for case in report.cases] == ["correct"] * 5


def test_a_plugin_joins_asv_run_and_profile_on_both_hosts(library, real_nsys, tmp_path):
    git(tmp_path, "init", "-q")
    run("init", cwd=tmp_path)
    (tmp_path / "checks/mine.toml").write_text(
        f'library = "{library}"\nplugin = "OutputType"\nversion = "2"\n'
        'inputs = "x:fp16:128x4096"\nreference = "identity"'
    )
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "First")
    assert asv("run", "-b", "mine", cwd=tmp_path, gpus=True).returncode == 0
    stored = json.loads(run("report", "mine", "--json", cwd=tmp_path).stdout)
    assert {one["host"] for one in stored if one["cold_seconds"]} == {"plugin", "engine"}
    traced = json.loads(run("profile", "mine", "--json", cwd=tmp_path, gpus=True).stdout)
    assert [one["trace"]["bytes_moved"] for one in traced] == [1 << 20] * 2


@pytest.fixture(params=["plugin", "engine"])
def of_nvidia(request, default_engines):
    device = discovery.gpus()[0].ordinal

    def check(name, fields, inputs, reference, **options):
        plugin = plugbench.Plugin(None, name, version=1, fields=fields)
        return plugbench.check(plugin, [inputs], reference, device, host=request.param, **options)

    return check


@pytest.mark.parametrize("rows", [64, 1 << 20], ids=["small", "large"])
def test_nvidias_scatter_nd_has_its_stream_fault(of_nvidia, rows):
    """A large copy on the default stream also ends after the kernel that it should precede."""

    def reference(data, at, updates):
        data[at[:, 0]] = updates
        return data

    at = np.array([[3], [17], [40], [rows - 1]], np.int32)
    inputs = (f"data:fp32:{rows}x8", at, "updates:fp32:4x8")
    report = of_nvidia("ScatterND", {}, inputs, reference, skip=["shrinking"])
    assert report.findings[0].kind == "stream-order", str(report)


def test_the_illegal_access_of_nvidias_scatter_nd_at_rank_3_is_placed(default_engines):
    def reference(data, at, updates):
        data[at[..., 0], at[..., 1]] = updates
        return data

    if not sanitizer.program():
        pytest.skip("needs compute-sanitizer")
    inputs = ("data:fp32:4x6x8", np.array([[1, 2], [3, 5]], np.int32), "updates:fp32:2x8")
    plugin = plugbench.Plugin(None, "ScatterND", version=1)
    report = plugbench.check(plugin, [inputs], reference, 0, skip=["shrinking"])
    assert "memcheck: Invalid global" in report.findings[0].message, report.to_markdown()


def test_nvidias_resize_nearest_passes(of_nvidia):
    def reference(x):
        return x.repeat(2, axis=2).repeat(2, axis=3)

    of_nvidia("ResizeNearest_TRT", {"scale": 2}, ("x:fp32:2x3x17x9",), reference).assert_ok()


@pytest.mark.parametrize(("type_id", "dtype"), [(0, "fp32"), (1, "fp16")])
def test_nvidias_gelu_passes(of_nvidia, type_id, dtype):
    def reference(x):
        return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))

    inputs = (f"x:{dtype}:16x2x768x1x1",)
    of_nvidia("CustomGeluPluginDynamic", {"type_id": type_id}, inputs, reference).assert_ok()
