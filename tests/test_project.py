"""The package's own rules, and the examples in its docstrings."""

import ast
import doctest
import graphlib
import importlib
import pkgutil
import re
import subprocess
import sys
from collections import Counter

import pytest

import plugbench
from commands import ROOT

PACKAGE = ROOT / "harness" / "plugbench"
LAYERS = (
    "__main__ api cli asv_glue pytest_plugin",
    "report profile",
    "whole",
    "models",
    "comparing diagnose",
    "checking",
    "suite tasks",
    "properties",
    "subjects",
    "oracle",
    "cases",
    "spec",
    "execute",
    "verify measure",
    "hosts",
    "trt graphs",
    "storage",
    "device",
    "core",
)


def test_imports_point_down_only():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if path == PACKAGE / "__init__.py":
            continue  # it offers the top layer's names, and imports that on their first use
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("plugbench"):
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(path.name, name) for name in names if depth[name] < depth[own]]
    assert upward == []


def module_of(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def imported_by(path, modules):
    """Wherever the statement is: also in a function, or under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def test_no_modules_import_each_other_in_a_circle():
    modules = {module_of(path): path for path in PACKAGE.rglob("*.py")}
    del modules["plugbench"]  # it offers the top layer's names
    graph = {name: {*imported_by(path, modules)} for name, path in modules.items()}
    assert "plugbench.core.onnx_file" in graph["plugbench.core.array_files"]
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_folder_has_more_than_26_modules():
    counts = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > 26} == {}


def test_the_core_loads_neither_torch_nor_tensorrt():
    script = "import sys, plugbench.cli.check, plugbench.execute.fork_server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "plugbench.execute.pipeline" in loaded
    assert not {"torch", "tensorrt"} & set(loaded)


def test_docstring_examples():
    left_out = r"__main__|\.lib\b|\.trt\."
    names = [found.name for found in pkgutil.walk_packages(plugbench.__path__, "plugbench.")]
    modules = [importlib.import_module(n) for n in names if not re.search(left_out, n)]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_no_two_classes_share_a_name():
    """But for those that are only used with their module's name: the mirrors of native structures,
    and the asv classes' base, `benchmark.Family`."""
    paths = (path for path in PACKAGE.rglob("*.py") if path.name not in ("abi.py", "benchmark.py"))
    names = Counter(n for p in paths for n in re.findall(r"^class ([A-Z]\w*)", p.read_text(), re.M))
    assert {name for name, count in names.items() if count > 1} == set()
