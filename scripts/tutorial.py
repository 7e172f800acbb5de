"""Runs the commands of docs/tutorial.md in the current folder, with this Python's plugbench.

It uses the standard library alone, so that it can try any install.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs" / "tutorial.md"
_STATUS = {"FAULTY": 1, "INCOMPLETE": 2}


def steps() -> Iterator[tuple[str, str]]:
    """Each command, with the output that the page shows for it."""
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.M | re.S):
        lines = block.replace("\\\n", "").splitlines()
        if kind == "sh":
            yield from ((line, "") for line in lines)
        elif kind == "text":
            yield lines[0].removeprefix("$ "), "\n".join(lines[1:])


def has_verdict(printed: str, shown: str) -> bool:
    """Whether it begins with any verdict that is shown, up to the times and the device."""
    verdict = re.match(r".*?: (?:passed|FAULTY|INCOMPLETE)\. [^.(]*", shown)
    return not verdict or printed.startswith(verdict[0])


def run(folder: Path, *, on_gpu: bool) -> list[str]:
    """Gives the commands left out for lack of TensorRT's headers. Exits if one is not as shown."""
    has_headers = Path(os.environ.get("TENSORRT_ROOT", "/"), "include/NvInferRuntime.h").exists()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, **({} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""})}
    left_out = []
    for command, shown in steps():
        if command.startswith("c++" if on_gpu else "nvcc"):
            continue
        if not has_headers and re.search("libpass_through|checks/", command):
            left_out.append(command)
            continue
        done = subprocess.run(
            command, shell=True, cwd=folder, env=environment, text=True, capture_output=True
        )
        status = next((number for word, number in _STATUS.items() if word in shown), 0)
        is_by_time = "SLOWER" in done.stdout  # a busy machine is no fault of the tutorial's
        pages = [folder / name for name in re.findall(r"--html (\S+)", command)]
        is_shown = (is_by_time or has_verdict(done.stdout, shown)) and all(map(Path.exists, pages))
        if done.returncode != (status or is_by_time) or not is_shown:
            sys.exit(f"`{command}` exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return left_out


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="build with nvcc, and run on GPU 0")
    skipped = run(Path.cwd(), on_gpu=parser.parse_args().gpu)
    print(f"The tutorial ran. {len(skipped)} commands were SKIPPED for lack of TensorRT's headers.")
