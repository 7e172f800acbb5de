"""No folder of this machine is stored or published."""

from dataclasses import replace

import pytest

from plugbench.storage.paths import without_folders
from stored import page_data, publish, put, real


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


def test_the_page_leaves_out_a_path_that_an_earlier_release_stored(tmp_path):
    result = real("tuned")
    put(tmp_path, "m", "a", [replace(result, outcome=replace(result.outcome, reason="WHERE"))])
    (path,) = tmp_path.glob("results/m/*")
    path.write_text(path.read_text().replace("WHERE", "No library /srv/private/libmine.so"))
    publish(tmp_path, "--results", "results")
    assert page_data(tmp_path)["sources"][0]["cases"][0]["reason"] == "No library …/libmine.so"
