"""Verdicts come from experiments: each single fault convicts its own suspect and no other."""

import inspect
import json
import re
import subprocess

import pytest

from commands import ROOT, plugbench
from plugbench.core.job import Settings
from plugbench.device import discovery
from plugbench.diagnose import verdicts
from plugbench.diagnose.diagnosis import ONE_LINE
from plugbench.diagnose.experiments import Question
from plugbench.diagnose.inquiry import diagnose
from plugbench.execute.workers import ProcessWorker
from plugbench.report import diagnosis as report
from plugbench.report import document
from scripted import VARIANTS

USUAL = "1x128x4096"


@pytest.fixture(
    scope="module",
    params=["cpu", "gpu", pytest.param("gpu-engine", marks=pytest.mark.tensorrt("diagnose"))],
)
def ask(request):
    if request.param != "cpu":
        request.getfixturevalue("default_engines" if "engine" in request.param else "real_gpu")
    (device,) = discovery.select("cpu" if request.param == "cpu" else "0")
    with ProcessWorker(device, Settings()) as worker:

        def ask(variant, output="hidden", shape=USUAL):
            host = None if "engine" in request.param else "direct"
            found = diagnose(Question.parse(variant, output, shape), worker, host)
            assert found.as_predicted, [o.outcome.reason for o in found.observations]
            return found

        ask.on_gpu, ask.in_engine = device.is_gpu, "engine" in request.param
        yield ask


def those(found, guilty):
    return {name for name, verdict in found.suspects.items() if verdict.guilty is guilty}


@pytest.mark.parametrize(
    ("variant", "output", "shape", "guilty"),
    [
        ("corrected", "hidden", USUAL, set()),
        ("corrected", "ids", "3x37x4099", set()),
        ("tuned", "hidden", "1x1x8", set()),
        ("any_format", "hidden", USUAL, {"formats"}),
        ("any_format", "hidden", "3x37x4099", {"formats"}),
        ("any_format", "ids", USUAL, set()),
        ("rows_from_ids", "hidden", USUAL, {"dimensions"}),
        ("rows_from_ids", "hidden", "1x1x4096", {"dimensions"}),
        ("rows_from_ids", "hidden", "1x8x64-ids11", {"dimensions"}),
        ("assumes_rank3", "hidden", "128x4096", {"dimensions"}),
        ("int32_size", "hidden", USUAL, set()),
        ("int32_size", "hidden", "64x8192x4096", {"buffer-sizing"}),
        ("tail_unwritten", "hidden", USUAL, set()),
        ("tail_unwritten", "ids", USUAL, {"buffer-sizing"}),
        ("wrong_stream", "hidden", USUAL, {"cuda-copy"}),
        ("wrong_stream", "ids", USUAL, {"cuda-copy"}),
        ("as_reported", "hidden", USUAL, {"formats", "dimensions"}),
        ("as_reported", "ids", USUAL, {"formats", "dimensions", "buffer-sizing"}),
    ],
)
def test_a_fault_convicts_its_own_suspect_and_no_other(ask, variant, output, shape, guilty):
    found = ask(variant, output, shape)
    untested = set() if ask.on_gpu else {"cuda-copy"}
    assert (those(found, True), those(found, None)) == (guilty - untested, untested)
    assert all(v.reason if v.guilty is None else v.evidence for v in found.suspects.values())
    assert len(found.fixed) == len(guilty - untested)
    assert not any(observation.is_faulty for observation in found.fixed)
    assert found.question.variant in document.as_markdown(report.write_up(found))


def test_the_report_is_shown_as_it_was_seen_with_both_causes(ask):
    found = ask("as_reported")
    assert (found.no_engine is None) == ask.in_engine
    symptom = found.to_json()["symptom"]
    assert symptom["in"]["rows"] == [0, 1, 2, 125, 126, 127]
    assert symptom["out"]["values"][:3] == symptom["in"]["values"][:3]
    assert symptom["out"]["values"][3:] == [["0.0000"] * 6] * 3
    assert "0.0000" not in {value for row in symptom["in"]["values"] for value in row}
    assert list(found.lookalikes) == ["formats", "dimensions"]
    assert found.lookalikes["dimensions"].experiment.case.shape == "1x128x4096-ids64"
    # Whether an engine reuses the buffer is its own choice; either way the experiment must run.
    assert found.hiding.hidden is not None if found.hiding.in_engine else found.hiding.hidden


def test_what_the_verdicts_leave_out_is_also_found(ask):
    assert ask("corrected").also_found == []
    (elsewhere,) = ask("tail_unwritten").also_found
    assert "`--output ids`" in elsewhere
    (larger,) = ask("int32_size").also_found
    assert "-4 GiB of 4 GiB" in larger


def test_a_copy_on_another_stream_is_named_and_on_a_gpu_shows_in_the_rows(ask):
    found = ask("wrong_stream")
    verdict = found.suspects["cuda-copy"]
    assert "name a stream other than" in (verdict.reason or " ".join(verdict.evidence))
    if not ask.on_gpu:
        assert found.symptom is None
        return
    symptom = found.to_json()["symptom"]
    assert symptom["out"]["values"] == [["0.0000"] * 6] * 6 != symptom["in"]["values"]


def test_verdicts_know_neither_the_variant_nor_the_prediction():
    source = inspect.getsource(verdicts)
    assert [
        word for word in (*VARIANTS, ".variant", "as_predicted", "families") if word in source
    ] == []


def test_a_verdict_follows_what_the_code_does_and_not_its_name():
    done = plugbench("diagnose", "--variant", "any_format", "--json", sabotage="any_format:heal")
    suspects = json.loads(done.stdout)["suspects"]
    assert suspects["formats"]["guilty"] is False
    assert done.returncode == 1


def test_a_control_that_crashes_convicts_nobody():
    done = plugbench("diagnose", "--variant", "tuned", "--json", sabotage="tuned:abort")
    suspects = json.loads(done.stdout)["suspects"]
    assert done.returncode == 1
    assert all(v["guilty"] is None and "killed by signal" in v["reason"] for v in suspects.values())


def test_without_tensorrt_it_says_that_the_types_were_forced():
    text, as_json = plugbench("diagnose"), json.loads(plugbench("diagnose", "--json").stdout)
    words = " ".join(text.stdout.split())
    assert text.returncode == 0
    assert "the harness forced the types, and no builder chose them" in words
    assert "cuda-copy: untested" in words
    assert ONE_LINE in text.stdout
    assert (as_json["host"], as_json["types_forced"]) == ("direct", True)
    assert {name: v["guilty"] for name, v in as_json["suspects"].items()} == {
        "formats": True,
        "dimensions": True,
        "buffer-sizing": False,
        "cuda-copy": None,
    }


def test_markdown_has_the_rows_in_a_fence_and_whole_tables():
    text = plugbench("diagnose", "--markdown").stdout
    assert re.search(
        r"```text\nin: fp32 \[1, 128, 4096\]\n.*row 127 +\[ 0.0000.*?\n```", text, re.S
    )
    assert {line.count("|") for line in text.splitlines() if line.startswith("|")} == {6}
    assert "**formats: GUILTY**" in text


def test_the_one_line_compiles_and_tells_the_causes_apart(compile_with_headers, tmp_path):
    (tmp_path / "line.cpp").write_text(
        "#include <NvInferRuntime.h>\n#include <cstdio>\nint main() {\n"
        "nvinfer1::PluginTensorDesc const inputDesc[] = {\n"
        "  {{2, {1, 64}}, nvinfer1::DataType::kINT32, {}, 1},\n"
        f"  {{{{3, {{1, 128, 4096}}}}, nvinfer1::DataType::kHALF, {{}}, 1}}}};\n{ONE_LINE}\n}}\n"
    )
    compile_with_headers(tmp_path / "line.cpp", "-o", tmp_path / "line")
    printed = subprocess.check_output([tmp_path / "line"], text=True)
    assert printed == "type 1, format 0, rank 3, 64 ids, 128 rows\n"


def test_the_docs_give_the_same_line():
    assert ONE_LINE in (ROOT / "docs" / "diagnosis.md").read_text()


@pytest.mark.parametrize("text", ["1X128X4096", "[1, 128, 4096]", " 1×128×4096 ", "(1,128,4096)"])
def test_usual_spellings_are_read(text):
    assert Question.parse("update_inputs/As-Reported", "ids", text) == Question.parse(
        "as_reported", "ids", USUAL
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--variant", "any_fromat"], "Did you mean 'any_format'?"),
        (["--variant", "memcpy"], "Use one of: corrected"),
        (["--shape", "4096"], "as 1x128x4096"),
        (["--shape", "1x-4x8"], "Cannot read the shape"),
        (["--shape", "1x2x3x4"], "Cannot read the shape"),
        (["--shape", "1x0x4096"], "is empty"),
        (["--shape", "99999999x99999999x8"], "more than 2⁴⁰"),
        (["--markdown", "--json"], "Give one of them"),
        (["--device", "cpu", "--host", "engine"], "`--host direct` needs no engine"),
    ],
)
def test_bad_input_gets_one_clear_line(arguments, words):
    done = plugbench("diagnose", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr
