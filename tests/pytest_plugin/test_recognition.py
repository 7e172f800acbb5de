"""Which TOML files the pytest plugin takes for checks, and what it costs a project with none."""

import subprocess
import sys

import pytest

from plugbench.storage import scaffold
from plugbench.storage.recognition import is_check

OURS = [
    'op = "ops.py:run"',
    'op = "package.ops:run"\ninputs = ["x:x.npy"]',
    'library = "../libmine.so"\nplugin = "Name"',
    'plugin = "ScatterND"\n[[inputs]]\nname = "x"\ndtype = "half"',
    'plugin = "ScatterND"\ninputs = ["x:half"]',
    'libary = "libmine.so"\ninput = [\n  "x:fp16,fp32:BxH",\n]',
    'op = "ops.py:run\ninputs = [',
]
OTHERS = [
    "",
    "not [ TOML",
    'plugin = "http"\nhost = "web"\ntimeout = 5\ninputs = ["url"]',
    'op = "eq"\ninputs = [1, 2]\nreference = "3"',
    'library = "libssl.so"\nleast = "3.0"',
    'options = ["port:int:8080", "debug:bool:true"]',
    'command = "plugbench check mine.toml"\n# op = "ops.py:run"',
]


def written(path, text, encoding="utf-8"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding)
    return path


@pytest.mark.parametrize("text", OURS + OTHERS)
def test_a_file_is_known_by_its_text_even_if_that_is_malformed(text, tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path = written(tmp_path / "checks/mine.toml", text, encoding)
        assert is_check(path, is_named=False) == (text in OURS)


def test_a_check_in_another_place_is_taken_only_by_name(tmp_path):
    for name in ("mine.toml", "checks/.mine.toml"):
        path = written(tmp_path / name, OURS[0])
        assert (is_check(path, is_named=False), is_check(path, is_named=True)) == (False, True)
    assert not is_check(written(tmp_path / "checks/pyproject.toml", OURS[0]), is_named=True)


def test_every_file_is_taken_in_a_folder_that_init_made(tmp_path):
    scaffold.write(tmp_path)
    assert is_check(written(tmp_path / "checks/mine.toml", "not [ TOML"), is_named=False)


def test_the_plugin_imports_next_to_nothing():
    script = (
        "import sys, pytest; before = set(sys.modules); import plugbench.pytest_plugin; "
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    own = (
        "",
        ".core",
        ".core.errors",
        ".pytest_plugin",
        ".pytest_plugin.notes",
        ".storage",
        ".storage.recognition",
    )
    assert set(loaded) - sys.stdlib_module_names == {f"plugbench{name}" for name in own}
