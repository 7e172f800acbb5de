"""compute-sanitizer's reports, and how it is run. The texts are in the form that 2025.3 prints."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from plugbench.core.errors import CannotRun
from plugbench.core.job import Settings
from plugbench.device import discovery
from plugbench.execute.workers import ProcessWorker
from plugbench.properties import library_kernels, sanitizer, sanitizer_child, sanitizer_report
from scripted import case_of, job_of


def printed(*lines):
    return "".join(f"========= {line}\n" for line in (*lines, ""))


def race(kernel, place=" in /src/norm.cu:2", level="Error"):
    return printed(
        f"{level}: Race reported between Write access at {kernel}+0xc0{place}",
        f"    and Read access at {kernel}+0xd0{place.replace('2', '5')} [2048 hazards]",
    )


BARRIER = printed(
    "Barrier error detected. Divergent thread(s) in warp.",
    "    at diverge(float *)+0x80 in s.cu:7",
    "    by thread (32,0,0) in block (0,0,0)",
)
ACCESS = printed(
    "Invalid __global__ write of size 4 bytes",
    "    at oob(float *, long)+0x90 in s.cu:10",
    "    by thread (0,0,0) in block (0,0,0)",
    "    Access to 0x7f0e88800410 is out of bounds",
    "    and is 17 bytes after the nearest allocation at 0x7f0e88800000 of size 1,024 bytes",
    "    Saved host backtrace up to driver entry point at kernel launch time",
    "        Host Frame: main [0x8d38] in s",
)
CUDNN = race("cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_kernel0_0", "")


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (
            race("void my::norm<(int)3>(float *)"),
            "In `my::norm<(int)3>(float *)` at norm.cu:2, a write of shared memory races with a "
            "read at norm.cu:5.",
        ),
        (
            race("norm", "", "Warning"),
            "In `norm`, a write of shared memory races with a read by threads of one warp.",
        ),
        (
            printed(
                "Invalid __global__ read of size 4 bytes",
                "    at __ldg(const __half2 *)+0x90 in cuda_fp16.hpp:1893",
                "        Device Frame: load(int)+0x90 in s.cu:3",
                "        Device Frame: void slice<int>(int)+0x80 in s.cu:9",
            ),
            "Invalid global read of size 4 bytes, in `slice<int>(int)` at s.cu:3.",
        ),
        (BARRIER, "Barrier error: Divergent thread(s) in warp, in `diverge(float *)` at s.cu:7."),
        (
            ACCESS,
            "Invalid global write of size 4 bytes, in `oob(float *, long)` at s.cu:10. It is out "
            "of bounds and is 17 bytes after the nearest allocation of size 1,024 bytes.",
        ),
        (
            printed(
                "Invalid __global__ read of size 4 bytes", "    at 0x90 in /a/s.cu:10:oob(int)"
            ),
            "Invalid global read of size 4 bytes, in `oob(int)` at s.cu:10.",
        ),
    ],
)
def test_a_report_names_the_kernel_and_the_line(output, text):
    before = "========= COMPUTE-SANITIZER\nthe op's own words\n"
    after = printed("Program hit cudaErrorLaunchFailure (error 719)", "ERROR SUMMARY: 2 errors")
    assert [one.text for one in sanitizer_report.hazards(before + output + after)] == [text]


@pytest.mark.parametrize(
    ("name", "is_library"),
    [
        ("nvjet_hsh_128x128_64x6_2x1_v_bz_NNT", True),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x32", True),
        ("ampere_sgemm_128x64_nn", True),
        ("_ZN2at6native29vectorized_elementwise_kernelILi4E", True),
        ("void at::native::reduce_kernel<(int)512>(T)", True),
        ("my_gemm(float *)", False),
        ("_ZN4flat7softmaxEPf", False),
        ("format::reduce(float *)", False),
    ],
)
def test_a_librarys_kernel_is_told_from_an_ops_own(name, is_library):
    assert library_kernels.is_library(name) == is_library


@pytest.fixture
def races(tmp_path, monkeypatch, cpu):
    """Of two jobs, with a program that prints this in place of compute-sanitizer."""

    def run(racecheck, synccheck=None, kernels=None):
        program = tmp_path / "compute-sanitizer"
        texts = {"racecheck": racecheck, "synccheck": synccheck or passes(2)}
        program.write_text(f"#!{sys.executable}\nimport sys\nprint({texts!r}[sys.argv[2]])")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        job = job_of(case_of("update_inputs/tuned", "1x1x4096"), cpu)
        with ProcessWorker(replace(discovery.CPU, ordinal=0), Settings()) as worker:
            return sanitizer.races([job, job], worker, [kernels] * 2)

    return run


def passes(jobs, output=""):
    return f"{sanitizer_child.BEGIN}\n{output}{sanitizer_child.END}\n" * jobs


def test_a_report_goes_to_the_job_that_was_running(races):
    first, (found,) = races(passes(1) + passes(1, race("norm")))
    assert (first, found.kind, found.check) == ([], "race", "sanitizer")


def test_kernels_of_libraries_and_of_triton_are_not_accused(races):
    assert races(passes(2, CUDNN + race("softmax_kernel", " in ops.py:2"))) == [[], []]


def test_a_race_in_a_librarys_function_that_the_ops_kernel_has_inlined(races):
    output = passes(2, race("cub::BlockReduce<float>::Sum(float)"))
    (found,), _ = races(output, kernels=frozenset({"_Z4normPf"}))
    assert found.message.endswith("That is called by `norm(float*)`.")
    assert races(output, kernels=frozenset({"_ZN3cub12DeviceReduceEv"})) == [[], []]


SOFTMAX, NORM = "_Z13softmax_smallIfLi3EEvPT_", "_Z4normPf"
REPORTED = "void softmax_small<float, (int)3>(T1 *)"


@pytest.mark.parametrize(
    ("output", "kernels", "is_accused"),
    [
        (race(REPORTED, ""), {SOFTMAX, NORM}, False),
        (race("its_path_for_views(float *)", ""), {SOFTMAX}, False),
        (race("its_path_for_views(float *)", ""), {SOFTMAX, NORM}, True),
        (race(REPORTED, "") + race("norm(float *)", ""), {SOFTMAX, NORM}, True),
        (race(REPORTED), {SOFTMAX}, True),
        (race(REPORTED, ""), {SOFTMAX, SOFTMAX.replace("Li3", "Li4")}, True),
        (race(REPORTED, ""), None, True),
        (race("norm(float *)", ""), {NORM}, True),
        (race("transpose", ""), {"transpose"}, True),
    ],
)
def test_a_kernel_with_an_ordinary_name_is_looked_up_in_the_loaded_libraries(
    races, tmp_path, output, kernels, is_accused
):
    library = tmp_path / "my libraries é" / "libcudnn_ops.so.9"
    library.parent.mkdir()
    library.write_text(f"\0{SOFTMAX}\0{NORM}i\0transpose\0")
    loaded = f"{sanitizer_child.LOADED} {json.dumps(['/gone/libcublas.so', str(library)])}\n"
    found, _ = races(passes(2, output + loaded), kernels=kernels)
    assert [one.kind for one in found] == ["race"] * is_accused


def test_a_job_after_one_that_ended_the_process_is_not_run(races):
    (found,), later = races(passes(2), f"{sanitizer_child.BEGIN}\n{BARRIER}")
    assert ("synccheck" in found.message, type(later)) == (True, CannotRun)


def test_a_gpu_that_the_tool_refuses_is_no_pass(races):
    results = races(printed("Error: Device not supported. Please refer to the manual"))
    assert [type(one) for one in results] == [CannotRun] * 2
    assert "Device not supported" in str(results[0])


def test_the_watched_process_launches_each_job(cpu, tmp_path):
    jobs = [job_of(case_of(f"update_inputs/{v}", "1x1x4096"), cpu) for v in ("tuned", "corrected")]
    orders = pickle.dumps((tmp_path, discovery.CPU, Settings(), None, jobs))
    command = [sys.executable, "-m", sanitizer_child.__name__]
    done = subprocess.run(command, input=orders, capture_output=True, check=True)
    assert done.stdout.decode() == passes(2)


def test_the_watched_process_names_nvidias_libraries_but_not_their_plugins(cpu, tmp_path):
    paths = [str(tmp_path / name) for name in ("libcublasLt.so.13", "libnvinfer_plugin.so.8")]
    for path in paths:
        subprocess.run(["c++", "-shared", "-xc++", os.devnull, "-o", path], check=True)
    jobs = [job_of(case_of("update_inputs/tuned", "1x1x4096"), cpu)]
    done = subprocess.run(
        [sys.executable, "-m", sanitizer_child.__name__],
        input=pickle.dumps((tmp_path, discovery.CPU, Settings(), None, jobs)),
        env=os.environ | {"LD_PRELOAD": ":".join(paths)},
        capture_output=True,
        check=True,
    )
    assert done.stdout.decode() == f"{passes(1)}{sanitizer_child.LOADED} {json.dumps(paths[:1])}\n"
