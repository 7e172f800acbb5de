"""Imports TensorRT's Python bindings on a machine that lacks TensorRT's libraries.

The bindings' classes, enums and signatures are all in their own small wheel, so they can be checked
against. Empty libraries satisfy the loader, and anything that would call into TensorRT aborts.

    python scripts/bare_bindings.py FOLDER    # writes type stubs for `tensorrt` in FOLDER
"""

import ast
import ctypes
import importlib
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

_ENTRY_POINTS = (
    "createInferBuilder_INTERNAL",
    "createInferRefitter_INTERNAL",
    "createInferRuntime_INTERNAL",
    "createNvOnnxParserRefitter_INTERNAL",
    "createNvOnnxParser_INTERNAL",
    "getBuilderPluginRegistry",
    "getNvOnnxParserVersion",
    "getPluginRegistry",
    "initLibNvInferPlugins",
)


def import_as_tensorrt() -> ModuleType:
    """Raises ModuleNotFoundError if no tensorrt-*-bindings wheel is installed.

    If the lean runtime's libraries are installed, the bindings use their real plugin registry.
    """
    spec = importlib.util.find_spec("tensorrt_bindings")
    if not spec or not spec.origin:
        raise ModuleNotFoundError("No module named 'tensorrt_bindings'")
    extension = Path(spec.origin).with_name("tensorrt.so").read_bytes()
    if (lean := importlib.util.find_spec("tensorrt_lean_libs")) and lean.origin:
        ctypes.CDLL(str(next(Path(lean.origin).parent.glob("libnvinfer_lean.*"))), os.RTLD_GLOBAL)
    source = "".join(f"void {name}() {{ __builtin_abort(); }}\n" for name in _ENTRY_POINTS)
    with tempfile.TemporaryDirectory() as folder:
        for name in {found.decode() for found in re.findall(rb"libnv\w+\.so\.\d+", extension)}:
            path = Path(folder, name)
            compiler = [os.environ.get("CXX", "c++"), "-xc", "-", "-shared", "-fPIC"]
            command = [*compiler, f"-Wl,-soname,{name}", "-o", str(path)]
            subprocess.run(command, input=source, text=True, check=True)
            ctypes.CDLL(str(path))
    return sys.modules.setdefault("tensorrt", importlib.import_module("tensorrt_bindings"))


def _parses(line: str) -> bool:
    try:
        ast.parse(f"{line.strip()} ..." if line.lstrip().startswith("def ") else "")
    except SyntaxError:
        return False
    return True


def write_stubs(folder: Path) -> None:
    bindings = import_as_tensorrt()
    stubgen = importlib.import_module("pybind11_stubgen")
    stubgen.main(["tensorrt_bindings.tensorrt", "--ignore-all-errors", "-o", str(folder)])
    (stubs,) = (folder / "tensorrt_bindings").rglob("*.pyi")
    # Some signatures are not Python: a parameter named `in`, or a default before a required one.
    text = re.sub(r"(?<=, )in: ", "in_: ", stubs.read_text())
    # Two implicit conversions, which the signatures hide or overstate.
    text = text.replace("name: FallbackString", "name: str").replace("typing.SupportsInt", "int")
    lines = (line if _parses(line) else re.sub(r" = \w+", "", line) for line in text.splitlines())
    text = "\n".join(("# mypy: ignore-errors", *lines, "__version__: str\n"))
    (folder / "tensorrt.pyi").write_text(text)
    stubs.unlink()
    print(f"Wrote stubs of TensorRT {bindings.__version__}")


if __name__ == "__main__":
    write_stubs(Path(sys.argv[1]))
