"""No folder of this machine is stored or published."""

import shlex
from dataclasses import replace

import pytest

from plugbench.report.dashboard import run_page
from plugbench.storage.paths import without_folders
from stored import data_in, page_data, publish, put, real


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (
            "it raised KeyError (/srv/ci/checks/op.py, line 3)",
            "it raised KeyError (…/op.py, line 3)",
        ),
        ("No such file: '/mnt/my data/w.npy'", "No such file: '…/w.npy'"),
        ("/opt/a/libx.so: cannot open", "…/libx.so: cannot open"),
        ("PATH=/usr/bin:/opt/x/bin", "PATH=…/bin:…/bin"),
        ("at file:///srv/models/m.onnx", "at …/m.onnx"),
        ("No library /mnt/my data/new build/lib/x.so.", "No library …/x.so."),
        ("/srv/a/x.so and /srv/b c/y.so, at 3 GB/s", "…/x.so and …/y.so, at 3 GB/s"),
        ("/srv/a/x.so needs lib/y.so", "…/x.so needs lib/y.so"),
        ("/bin/sh ran lib/y.sh", "…/sh ran lib/y.sh"),
        ("in ~/secret/project/op.py", "in …/op.py"),
    ],
)
def test_only_a_files_name_is_kept(text, kept):
    assert without_folders(text) == kept == without_folders(kept)


@pytest.mark.parametrize(
    "text",
    [
        "update_inputs/tuned/direct/fp16/1x128x4096 at 451 GB/s, and/or 1 / 2",
        "a checkout of github.com/NVIDIA/TensorRT, or https://example.com/a/b",
        "'x' (fp32 [4, 6]) and ../build/libmine.so",
    ],
)
def test_other_text_stays(text):
    assert without_folders(text) == text


def test_spaces_in_the_working_folder_hide_nothing(tmp_path, monkeypatch):
    folder = tmp_path / "Ada Lovelace" / "my bench"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    assert without_folders(f"({folder.parent}/src/op.py, line 1)") == "(…/op.py, line 1)"


@pytest.mark.parametrize(
    "name", ["my data", "Q3 plans, v2.1 (do not share)/a b", "Ada's work", "a: b", "bench 2"]
)
def test_no_part_of_a_folders_name_is_kept_whatever_it_holds(tmp_path, monkeypatch, name):
    for folder in (name, "bench"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "bench")
    path = tmp_path / name / "op"
    text = f"{path}:f at 3 GB/s ({path}, line 1), {shlex.quote(f'x={path}')} {path.parent}/no/x"
    assert without_folders(text) == "…/op:f at 3 GB/s (…/op, line 1), 'x=…/op' …/x"
    assert data_in(run_page.of_error(text))["problems"][0]["text"] == without_folders(text)


def test_the_page_leaves_out_a_path_that_an_earlier_release_stored(tmp_path):
    result = real("tuned")
    put(tmp_path, "m", "a", [replace(result, outcome=replace(result.outcome, reason="WHERE"))])
    (path,) = tmp_path.glob("results/m/*")
    path.write_text(path.read_text().replace("WHERE", "No library /srv/private/libmine.so"))
    publish(tmp_path, "--results", "results")
    assert page_data(tmp_path)["sources"][0]["cases"][0]["reason"] == "No library …/libmine.so"
