"""Installs this checkout into the Python that runs this file. The Makefile calls it.

It runs before anything is installed, so it uses the standard library alone.
"""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FIRST_TENSORRT_FOR_CUDA_13 = (10, 13, 2)
JETSON_FILE = Path("/etc/nv_tegra_release")


def driver_cuda_major() -> int | None:
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return None if failed else version.value // 1000


def requirements(
    *,
    extras: list[str],
    driver: int | None,
    new_environment: bool,
    tensorrt: str,
    is_jetson: bool = False,
) -> list[str]:
    """What to ask pip for. `driver` is the newest major version of CUDA that it runs."""
    if tensorrt and not re.fullmatch(r"[1-9]\d(\.\d+)*", tensorrt):
        raise ValueError(f"TENSORRT={tensorrt} is not a version from 10 on. Write it like 10.3.")
    if is_jetson and tensorrt:
        raise ValueError("pip has no TensorRT for Jetson, so JetPack's is used. Drop TENSORRT=.")
    if is_jetson or not new_environment:
        if tensorrt:
            raise ValueError(
                "TENSORRT= is for a new environment, and PYTHON= keeps the TensorRT that it has. "
                "Give one or the other."
            )
        # Without an extra, nothing asks for tensorrt or torch, so pip leaves them alone.
        return [_project(extras), *(["cuda-bindings<13"] if driver == 12 else [])]
    if driver is None or driver < 12:
        return [_project(extras)]

    major = min(driver, 13)
    if not tensorrt:
        return [_project([*extras, f"cu{major}"])]
    numbers = tuple(int(number) for number in tensorrt.split("."))
    if numbers < FIRST_TENSORRT_FOR_CUDA_13[: len(numbers)]:
        major = 12  # a newer driver runs it too
    # An early one installs its parts only while pip builds it, and so not from a cached wheel.
    parts = (f"tensorrt-cu{major}{part}=={tensorrt}.*" for part in ("", "-libs", "-bindings"))
    return [_project([*extras, f"cu{major}"]), *parts]


def _project(extras: list[str]) -> str:
    return f".[{','.join(extras)}]" if extras else "."


def _headers() -> list[object]:
    """Changes when TensorRT's headers, wherever the build looks for them, come, go or change."""
    chosen = os.environ.get("TENSORRT_ROOT")
    roots = [chosen] if chosen else ["/usr", "/usr/local", "/usr/local/tensorrt", "/opt/tensorrt"]
    places = (".", "include", "include/*")
    found = (p for r in roots for at in places for p in Path(r).glob(f"{at}/NvInferVersion.h"))
    return [chosen, *(path.read_bytes() for path in found)]


def _stamp(choices: object) -> Path:
    """A file named for all that went into the present install, and for the install itself.

    It lists the extras that were asked for, so that asking for fewer builds nothing.
    """
    importlib.invalidate_caches()
    installs = metadata.distributions(name="plugbench")
    records = [install.read_text("RECORD") for install in installs]
    compilers = shutil.which("nvcc"), os.environ.get("CUDACXX"), Path("/usr/local/cuda").resolve()
    digest = hashlib.sha256(repr((sys.prefix, choices, records, compilers, _headers())).encode())
    sources = [*(ROOT / "harness").rglob("*"), *(ROOT / "plugin_src").rglob("*")]
    for path in [ROOT / "pyproject.toml", *sorted(sources)]:
        if path.is_file() and path.parent.name != "__pycache__":
            digest.update(bytes(path) + path.read_bytes())
    return ROOT / "build" / "installed" / digest.hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extra", action="append", default=[])
    parser.add_argument("--existing", action="store_true", help="the environment is the user's")
    parser.add_argument("--tensorrt", default="")
    arguments = parser.parse_args()
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(
            "plugbench needs Python 3.10 or later. Name one: make bench PYTHON=/path/to/python"
        )

    driver = driver_cuda_major()
    if driver is None:
        left_out = " TENSORRT= has no effect." if arguments.tensorrt else ""
        print(f"No NVIDIA driver was found, so plugbench will run on cpu.{left_out}", flush=True)
    try:
        wanted = requirements(
            extras=arguments.extra,
            driver=driver,
            new_environment=not arguments.existing,
            tensorrt=arguments.tensorrt,
            is_jetson=JETSON_FILE.exists(),
        )
    except ValueError as error:
        sys.exit(str(error))

    choices = driver, arguments.existing, arguments.tensorrt
    stamp = _stamp(choices)
    if stamp.exists() and set(arguments.extra) <= set(stamp.read_text().split()):
        return
    print(f"Building and installing {' '.join(wanted)}", flush=True)
    # With the build backend at hand, this also works on a machine with no network.
    offline = ["--no-build-isolation"] if importlib.util.find_spec("scikit_build_core") else []
    pip = [sys.executable, "-m", "pip", "install", "--quiet", *offline, *wanted]
    if subprocess.run(pip, cwd=ROOT, check=False).returncode:
        lighter = f" PYTHON={sys.executable} leaves out TensorRT and torch." * ("cu1" in wanted[0])
        sys.exit(f"The install failed; pip's message is above.{lighter}")
    stamp = _stamp(choices)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.write_text(" ".join(arguments.extra))


if __name__ == "__main__":
    main()
