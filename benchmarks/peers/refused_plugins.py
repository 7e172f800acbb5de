"""Does plugbench give the cause, for public reports of plugins that would not load or build?

It needs TensorRT's headers in TENSORRT_ROOT, and a full or lean runtime of the same major version.

A cause is right if the report has the kind and the words that refused/catalogue.py fixes. Unseen,
plugbench had that for 12 of the 19 that need no GPU. The one that it still lacks, a plugin that
takes only int8 in a float model, gets the right words but is `incomplete`. TensorRT itself refused
19 and took their twins: 17 with 8.5.3, and two with the lean runtime of 10.16. The other needs a
whole TensorRT 10.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from refused import recipes
from refused.catalogue import REFUSALS, Refusal
from refused.recipes import Recipe

Said = list[tuple[str, str]]
"""A report's sentences, each after a finding's kind, `incomplete` or `told`."""


def _sentences(value: Any, label: str = "told") -> Iterator[tuple[str, str]]:
    """At any depth, since a model's report holds one for each node."""
    if isinstance(value, str) and " " in value:
        yield label, value
    elif isinstance(value, list):
        for item in value:
            yield from _sentences(item, label)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "findings":
                yield from ((finding["kind"], finding["message"]) for finding in item)
            elif key == "incomplete" or (key == "reason" and value.get("status") == "incomplete"):
                yield from _sentences(item, "incomplete")
            else:
                yield from _sentences(item, label)


def _arguments(command: str, recipe: Recipe) -> list[str]:
    if command == "doctor":
        return ["doctor", "./libmine.so"]
    profile = recipes.PROFILE.items() if recipe.is_dynamic else ()
    shapes = [f"--{name}Shapes=x:{'x'.join(map(str, shape))}" for name, shape in profile]
    model = ["model.onnx", "--library", "./libmine.so", "--reference", "Copy=identity", *shapes]
    return ["check", *model, "--device", "cpu", "--skip", "timing"]


def ask_plugbench(command: str, recipe: Recipe, folder: Path) -> tuple[str, Said]:
    """The status and the sentences. An error of usage gives no verdict, so it is `incomplete`."""
    words = [sys.executable, "-m", "plugbench", *_arguments(command, recipe), "--json"]
    done = subprocess.run(words, cwd=folder, capture_output=True, errors="replace", check=False)
    try:
        report = json.loads(done.stdout)
    except json.JSONDecodeError:
        status = "incomplete" if done.returncode == 2 else "broke"
        return status, [(status, done.stderr.strip())]
    said = [(kind, text.replace(str(folder), ".")) for kind, text in _sentences(report)]
    return report["status"], said


def _accuses(said: Said) -> Said:
    return [(kind, text) for kind, text in said if kind not in ("told", "incomplete")]


def _verdict(refusal: Refusal, status: str, said: Said, of_twin: Said) -> tuple[str, Said]:
    """And the sentences that it rests on."""
    right: Said = [
        (kind, text)
        for kind, text in said
        if kind in refusal.answers and (kind, text) not in of_twin
        if all(re.search(word, text, re.IGNORECASE | re.DOTALL) for word in refusal.words)
    ]
    if right:
        return "right cause", right
    if status == "passed":
        return "missed", []
    return "another cause", _accuses(said) or [one for one in said if one[0] == "incomplete"]


def _with_plugbench(refusal: Refusal, folder: Path) -> tuple[str, str, list[str]]:
    status, said = ask_plugbench(refusal.command, refusal.faulty, folder / "faulty")
    twin, of_twin = ask_plugbench(refusal.command, refusal.twin, folder / "twin")
    verdict, grounds = _verdict(refusal, status, said, of_twin)
    details = [f"{kind}: {text}" for kind, text in grounds[:1]]
    if twin == "passed":
        return verdict, "twin passed", details
    details += [f"twin, {kind}: {text}" for kind, text in of_twin if kind != "told"][:1]
    return verdict, "twin accused" if twin == "faulty" else "twin not passed", details


def _ask_tensorrt(refusal: Refusal, recipe: Recipe, folder: Path) -> tuple[bool, str]:
    """Whether it was refused, and the last of what was printed."""
    job = {
        "by_load_library": refusal.by_load_library,
        "profile": list(recipes.PROFILE.values()) if recipe.is_dynamic else [],
        "is_quantized": "QuantizeLinear" in recipe.ops,
    }
    script = Path(recipes.__file__).with_name("tensorrt_itself.py")
    done = subprocess.run(
        [sys.executable, "-u", str(script), str(folder), json.dumps(job)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    lines = done.stdout.replace(str(folder), ".").splitlines() or [f"exit {done.returncode}"]
    errors = [line for line in lines[:-1] if "[E]" in line]
    return done.returncode != 0, " | ".join([*errors[:1], lines[-1]])


def _with_tensorrt(refusal: Refusal, folder: Path) -> tuple[str, str, list[str]]:
    is_refused, said = _ask_tensorrt(refusal, refusal.faulty, folder / "faulty")
    is_twin_refused, of_twin = _ask_tensorrt(refusal, refusal.twin, folder / "twin")
    verdict = "refused" if is_refused else "not refused"
    if is_twin_refused:
        return verdict, "twin refused", [said, f"twin: {of_twin}"]
    return verdict, "twin taken", [said]


def _lacking(refusal: Refusal) -> str:
    if recipes.headers_major() < refusal.least_major:
        return f"TensorRT {refusal.least_major}"
    if refusal.faulty.gencode and not all(map(shutil.which, ("nvcc", "nvidia-smi"))):
        return "nvcc and a GPU"
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only those whose name has one of these")
    parser.add_argument(
        "--tensorrt-itself", action="store_true", help="ask TensorRT, in place of plugbench"
    )
    options = parser.parse_args()
    ask = _with_tensorrt if options.tensorrt_itself else _with_plugbench
    totals: Counter[str] = Counter()
    for refusal in REFUSALS:
        if not any(name in refusal.name for name in options.names or [""]):
            continue
        if lacking := _lacking(refusal):
            totals["not run"] += 1
            print(f"{refusal.name:32}{'not run':16}needs {lacking}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            for side, recipe in (("faulty", refusal.faulty), ("twin", refusal.twin)):
                recipe.make(Path(folder, side), for_builder=options.tensorrt_itself)
            verdict, twin, details = ask(refusal, Path(folder))
        totals.update([verdict, twin])
        print(f"{refusal.name:32}{verdict:16}{twin}", *details, sep="\n    ", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in sorted(totals.items())))


if __name__ == "__main__":
    main()
