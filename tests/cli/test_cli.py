"""The commands, as a user runs them."""

import json
import re

import pytest

from commands import by_variant, plugbench
from plugbench.cli import main

KEYS = {
    *("id", "family", "variant", "host", "dtype", "shape", "device", "role", "verdict"),
    *("as_predicted", "findings", "bytes_expected", "bytes_correct"),
    *("cold_seconds", "graph_seconds"),
}


def ids(*arguments):
    return [case["id"] for case in json.loads(plugbench("list", "--json", *arguments).stdout)]


def test_run_prints_json_alone_and_saves_nothing(tmp_path):
    done = plugbench(
        "run", "(tuned|any_format|wrong_stream)/.*fp32/1x1x4096", "--json", "--quick", cwd=tmp_path
    )
    results = by_variant(done)
    assert done.returncode == 0
    assert "Running on cpu" in done.stderr
    assert all(set(result) >= KEYS and result["device"] == "cpu" for result in results.values())
    assert results["any_format"]["findings"][0]["cause"] == "formats"
    assert results["wrong_stream"]["reason"] == "Only a GPU can show stream-order."
    assert results["tuned"]["graph_seconds"] is None
    assert list(tmp_path.iterdir()) == []


def test_memcpy_is_shown_beside_a_case_even_when_not_selected():
    results = by_variant(plugbench("run", "tuned/.*/fp16/1x1x4096", "--json", "--quick"))
    assert list(results) == ["tuned"]
    assert results["tuned"]["metrics"]["memcpy_throughput"]["value"] > 0


def test_the_table_marks_a_faulty_time_on_its_own_row_at_any_width():
    done = plugbench("run", "any_format/direct/fp32/1x128x4096", "--quick", env={"COLUMNS": "40"})
    assert re.search(r"^any_format +fp32 +1x128x4096 +FAULTY +50% +[\d.]+ .s", done.stdout, re.M)
    assert "1 MiB of 2 MiB written" in done.stdout
    assert "not a GPU" in done.stdout


def test_an_ascii_terminal_gets_a_table_too():
    done = plugbench("run", "tuned.*fp16/1x1x4096", "--quick", env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0
    assert re.search(r"^tuned +fp16.* [um]s ", done.stdout, re.M)


def test_other_spellings_of_a_dtype_select_the_same_cases():
    wanted = ids("/fp16/")
    assert sum("/direct/" in name for name in wanted if "update_inputs" in name) == 150
    assert ids("/Half/") == ids("float16/[^/]+$") == ids("--dtype", "FLOAT16") == wanted
    assert ids("--dtype", "bfloat16,fp8") == ids("/(bf16|fp8)/")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "tunned"], "No case matches 'tunned'. Did you mean 'tuned'?"),
        (["list", "fp64"], "fp16 bf16 fp32 fp8 int8 int32 int64"),
        (["run", "*tuned*"], "not a regular expression"),
        (["run", "--dtype", "fp64"], "has dtype fp64. Use one of: fp16"),
        (["list", "1x5x4096", "--dtype", "int8"], "Use one of: fp16."),
        (["run", "--device", "tpu"], "Unknown device 'tpu'"),
        (["run", "--device", "-1"], "Unknown device '-1'"),
        (["run", "--device", "cpu:0"], "a count of host devices, from 1 to 16"),
        (["run", "--device", "0,cpu"], "Unknown device '0,cpu'"),
        (["profile", "--nsys", "/no/nsys"], "is not a working nsys"),
        (["profile", "--machine", "node7"], "Give both, or neither"),
        (["run", "--device", "0"], "No GPU can be used."),
        (["run", "--device", "all"], "`--device cpu` needs none"),
        (["run", "--timeout", "nan"], "--timeout"),
        (["report"], "There are no results"),
    ],
)
def test_bad_input_gets_one_clear_line(tmp_path, arguments, words):
    done = plugbench(*arguments, "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert done.stderr.count("\n") == 1


def test_a_run_of_nothing_but_skips_fails():
    done = plugbench("run", "tuned.*/fp32/1x128x4096", "--max-mib", 1)
    assert done.returncode == 1
    assert "A tensor of 2 MiB is over the limit of 1 MiB" in done.stdout
    assert "every case was skipped" in done.stdout


def test_doctor_tries_the_cpu_and_says_what_is_missing(tmp_path):
    done = plugbench("doctor", "--json", cwd=tmp_path)
    items = {item["name"]: item for item in json.loads(done.stdout)}
    assert done.returncode == 0
    assert items["cpu"]["found"]
    assert not items["GPU"]["found"]
    assert "git clone" in items["saving results"]["detail"]


@pytest.mark.parametrize("command", [[], *([name] for name in main.list_commands(None))])
def test_help_has_examples(command):
    assert re.search(r"Examples:\n +plugbench ", plugbench(*command, "--help").stdout)
