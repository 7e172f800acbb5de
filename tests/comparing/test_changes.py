"""Which changes make `compare --revisions` run a check."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from plugbench.comparing.changes import Changes

CHECK = Path("checks/mine.toml")
FILES = {
    "checks/mine.toml": 'op = "../op.py:run"\nreference = "ref.py:f"\ninputs = ["x:../x.npy"]\n',
    "checks/ref.py": "",
    "op.py": "def run(x):\n    from mine import kernels\n",
    "mine/__init__.py": "",
    "mine/kernels.py": "from . import tiles\n",
    "mine/tiles.py": "",
    "other.py": "",
    "table.json": "",
    "README.md": "",
}


def is_run(tmp_path, files, changed, build="true"):
    tops = tmp_path / "old", tmp_path / "new"
    for top in tops:
        for name, text in (files | changed if top.name == "new" else files).items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(text)
        if not (top / "x.npy").exists():
            np.save(top / "x.npy", np.zeros(1))
        subprocess.run(build, shell=True, cwd=top, check=True)
    return Changes(*tops, [*changed], [CHECK]).may_affect(CHECK, CHECK)


@pytest.mark.parametrize("name", [*FILES, "x.npy"])
def test_a_callable_uses_what_it_names_and_imports(tmp_path, name):
    changed = {name: FILES.get(name, "") + "seed = 1\n"}
    assert is_run(tmp_path, FILES, changed) == (name not in ("other.py", "table.json", "README.md"))


@pytest.mark.parametrize(("name", "runs"), [("table.json", True), ("README.md", False)])
def test_code_that_can_find_other_files_uses_all_but_prose(tmp_path, name, runs):
    assert is_run(tmp_path, FILES | {"mine/tiles.py": "HERE = __file__"}, {name: "1"}) == runs


@pytest.mark.parametrize(
    ("changed", "runs"),
    [
        ({"other.c": "int other = 2;"}, False),
        ({"mine.c": "// A comment\nint k(); char const* run() { k(); return __FILE__; }"}, False),
        ({"mine.c": "int k(); char const* run() { k(); k(); return __FILE__; }"}, True),
        ({"k.c": "int k() { return 2; }"}, True),
        ({"k.cubin": ""}, True),
    ],
)
def test_a_library_is_held_by_its_code_wherever_it_was_built(tmp_path, changed, runs):
    files = {
        "checks/mine.toml": 'library = "../libmine.so"',
        "mine.c": "int k(); char const* run() { k(); return __FILE__; }",
        "k.c": "int k() { return 1; }",
        "other.c": "int other = 1;",
    }
    cc = "cc -w -g -shared -fPIC"
    build = (
        f"{cc} k.c -o libk.so && {cc} other.c -o libother.so && "
        f'{cc} "$PWD/mine.c" -L. -lk -Wl,-rpath,"$PWD" -o libmine.so'
    )
    assert is_run(tmp_path, files, changed, build) == runs
