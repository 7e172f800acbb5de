"""CUPTI's records."""

import shutil
import subprocess
from pathlib import Path

import pytest

from commands import ROOT, by_variant, plugbench
from plugbench.device import activity


def test_the_kinds_and_offsets_are_those_of_cuptis_header(tmp_path):
    headers = Path(shutil.which("nvcc") or "/no/nvcc").resolve().parents[1] / "include"
    if not (headers / "cupti.h").exists():
        pytest.skip("needs CUPTI's headers")
    assert "kStartOffset = 16;" in (ROOT / "plugin_src/core/activity.cpp").read_text()
    claims = [f"CUPTI_ACTIVITY_KIND_{name} == {n}" for name, n in activity.KINDS.items()]
    for record in ("Kernel8", "Kernel9", "Memcpy5", "Memset4"):
        claims += [
            f"offsetof(CUpti_Activity{record}, {f}) == {n}" for f, n in (("start", 16), ("end", 24))
        ]
    source = "#include <cupti.h>\n" + "".join(f"static_assert({one});\n" for one in claims)
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", "-I", headers, "-x", "c++", "-"]
    assert subprocess.run(command, input=source, text=True, check=False).returncode == 0


def test_a_run_has_the_kernels_time_and_the_hosts(real_gpu):
    done = plugbench(
        "run", "update_inputs/(tuned|corrected)/direct/fp16/1x(1|2048)x4096", "--json", gpus=True
    )
    assert done.returncode == 0  # CUPTI must not spoil the smaller shape's search for leaks
    for result in by_variant(done).values():
        assert (
            0.5 * result["cold_seconds"]
            < result["timings"]["kernels"]["median"]
            < result["cold_seconds"]
        )
        assert result["metrics"]["host_time"]["value"] > 0
