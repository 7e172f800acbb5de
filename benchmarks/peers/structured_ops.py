"""`plugbench check` on ops whose inputs belong together, each as it is published, with no wrapper.

Each has a faulty sibling. It needs the packages conch-triton-kernels and liger-kernel. The MXFP4
product is our own. In the environment, JOBS is how many checks run at once, ONLY lists the names
to run, as in `int4,moe.faulty`, and OUT is a folder for the reports.

The stored figures are of conch-triton-kernels 1.3 and liger-kernel 0.8.7, on a shared GPU. The
packages do not document all of the limits that the checks state for their sizes.
"""

import importlib.metadata
import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from common import Figure, at_least
from plugbench.core.errors import CannotRun, UsageError
from plugbench.device.discovery import DeviceInfo

_HERE = Path(__file__).parent
_CONCH = "conch-triton-kernels"


class Edit(NamedTuple):
    """Made in a scratch copy of an installed package."""

    file: str
    old: str
    new: str


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    """Also that of its reference, and of its sibling if it has no `edit`."""
    package: str
    op: str
    options: str
    fault: str
    edit: Edit | None = None


CHECKS = (
    Check(
        name="varlen",
        package="torch",
        op="torch.nn.attention.varlen:varlen_attn",
        # The sequences are on the grid's y axis.
        options="""--input query:fp16:Tx4xD --input key:fp16:Sx4xD --input value:fp16:Sx4xD
            --input cu_seq_q:int32:B+1:0..T:offsets --input cu_seq_k:int32:B+1:0..S:offsets
            --field max_q=T --field max_k=S
            --size T=1.. --size S=1.. --size D=8..256/8 --size B=1..65535""",
        fault="an empty sequence is taken for the end of the batch",
    ),
    Check(
        name="paged_decode",
        package=_CONCH,
        op="conch.third_party.vllm.unified_attention:unified_attention",
        # A sequence has up to 32,768 tokens.
        options="""--input q:fp16:Bx8xD --input k:fp16:B*Lx16x2xD --input v:fp16:B*Lx16x2xD
            --input cu_seqlens_q:int32:B+1 --input seqused_k:int32:B --input block_table:int32:BxL
            --input q_descale:none --input k_descale:none --input v_descale:none
            --output out:fp16:Bx8xD --generator generators.py:pages
            --field max_seqlen_q=1 --field max_seqlen_k=16*L --field softmax_scale=1/sqrt(D)
            --field causal=true --field window_size=-1,-1 --field softcap=0
            --size D=32..256/16 --size L=1..2048""",
        fault="a last page with one token is left out",
        edit=Edit(
            "conch/third_party/vllm/unified_attention.py",
            "cdiv_fn(seq_len,",
            "cdiv_fn(seq_len - 1,",
        ),
    ),
    Check(
        name="append",
        package=_CONCH,
        op="conch.ops.vllm.reshape_and_cache:reshape_and_cache",
        options="""--input key:fp16:Tx2xD --input value:fp16:Tx2xD
            --input key_cache:fp16:Px16x2xD --input value_cache:fp16:Px16x2xD
            --input slot_mapping:int64:T --generator generators.py:slots --size D=1..256""",
        fault="the first token of a page goes to the page before",
        edit=Edit(
            "conch/kernels/vllm/reshape_and_cache.py", "slot_index //", "(slot_index - 1) //"
        ),
    ),
    Check(
        name="moe",
        package="liger-kernel",
        op="liger_kernel.ops.fused_moe:LigerFusedMoEFunction.apply",
        # It compiles its kernels anew for each width and each number of experts.
        options="""--input x:fp16:Tx128 --input gate_up:fp16:Ex128x128 --input down:fp16:Ex128x64
            --input experts:int32:Tx2:0..E-1:distinct-rows --input weights:fp16:Tx2:0..1
            --size E=2..256""",
        fault="experts are numbered among those that have a token",
    ),
    Check(
        name="grouped",
        package="torch",
        op="torch.nn.functional:grouped_mm",
        options="""--input mat_a:bf16:TxK --input mat_b:bf16:ExKxN --input offs:int32:E
            --generator generators.py:ends
            --size T=1.. --size E=1..1023 --size K=8../8 --size N=8../8""",
        fault="an expert with no token takes one from the next",
    ),
    Check(
        name="int4",
        package=_CONCH,
        op="conch.ops.quantization.gemm:mixed_precision_gemm",
        # It masks neither N nor K, and its offsets have 32 bits.
        options="""--input x:fp16:MxK --input w_q_packed:int32:K/8xN:-2147483648..2147483647
            --input w_s:fp16:K/128xN --input w_zp:none
            --field weight_size_bits=4 --field weight_bias=8 --field group_size=128
            --size M=..131072 --size K=128..16384/128 --size N=64..16384/64""",
        fault="half of each later group has the scale of the group before",
        edit=Edit("conch/kernels/quantization/gemm.py", "* stride_mul)", "* stride_mul - 0.5)"),
    ),
    Check(
        name="mxfp4",
        package="triton",
        op="mxfp4.py:product",
        options="""--input x:fp16:MxK --input w:fp4:NxK --input scales:e8m0:NxK/32
            --output out:fp16:MxN""",
        fault="the high nibble is read first",
    ),
)


def _copy_edited(edit: Edit, folder: Path) -> None:
    package = Path(edit.file).parts[0]
    spec = importlib.util.find_spec(package)
    assert spec
    assert spec.origin
    shutil.copytree(Path(spec.origin).parent, folder / package, copy_function=shutil.copyfile)
    source = (folder / edit.file).read_text()
    if edit.old not in source:
        raise CannotRun(f"{edit.file} no longer has {edit.old!r}")
    (folder / edit.file).write_text(source.replace(edit.old, edit.new, 1))


def _run(check: Check, is_faulty: bool, device: str) -> subprocess.CompletedProcess[str]:
    op = f"siblings.py:{check.name}" if is_faulty and not check.edit else check.op
    words = [op, *shlex.split(check.options), "--reference", f"references.py:{check.name}"]
    with tempfile.TemporaryDirectory() as scratch:
        if is_faulty and check.edit:
            _copy_edited(check.edit, Path(scratch))
        paths = os.pathsep.join([scratch, *(str(Path(one).absolute()) for one in sys.path)])
        return subprocess.run(
            [sys.executable, "-m", "plugbench", "check", *words, "--device", device, "--json"],
            cwd=_HERE / "structured",
            env={**os.environ, "PYTHONPATH": paths, "LIGER_FUSED_MOE_AUTOTUNE": "0"},
            capture_output=True,
            text=True,
            check=False,
        )


def _outcome(name: str, check: Check, is_faulty: bool, device: str) -> tuple[bool, str]:
    """Whether it passed, or for a sibling was found to give wrong values; and what was seen."""
    began = time.perf_counter()
    try:
        package = f"{check.package} {importlib.metadata.version(check.package)}"
        done = _run(check, is_faulty, device)
    except (CannotRun, importlib.metadata.PackageNotFoundError) as error:
        return False, f"not run: {error}"
    seconds = time.perf_counter() - began
    if folder := os.environ.get("OUT"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{name}.json").write_text(done.stdout)
    try:
        report = json.loads(done.stdout)
        cases, findings = report["cases"], report["findings"]
    except (KeyError, ValueError):
        return False, f"{package}: not run: {(done.stdout + done.stderr).strip()[-600:]}"
    ran = sum(case["verdict"] != "skipped" for case in cases)
    kinds = sorted({finding["kind"] for finding in findings})
    notes = sorted({note["kind"] for note in report["notes"]})
    parts = [
        f"{package}: {report['status']}",
        f"{ran} of {len(cases)} cases ran",
        f"findings: {', '.join(kinds) or 'none'}",
        f"notes: {', '.join(notes) or 'none'}",
        f"{seconds:.0f} s",
    ]
    return "wrong-values" in kinds if is_faulty else report["ok"], "; ".join(parts)


def _figure(device: str, name: str, check: Check, is_faulty: bool) -> Figure:
    is_met, detail = _outcome(name, check, is_faulty, device)
    print(f"{name}: {detail}", file=sys.stderr, flush=True)
    title = f"{check.name} is found where {check.fault}" if is_faulty else f"{check.name} passes"
    return at_least(1, title, is_met, "of 1", detail)


def measure(info: DeviceInfo) -> Iterator[Figure]:
    runs = {check.name: (check, False) for check in CHECKS}
    runs |= {f"{check.name}.faulty": (check, True) for check in CHECKS}
    names = os.environ.get("ONLY", "").replace(",", " ").split() or list(runs)
    if unknown := [name for name in names if name not in runs]:
        raise UsageError(f"ONLY has {unknown[0]!r}. Give any of: {', '.join(runs)}.")
    figure = partial(_figure, str(info.ordinal) if info.is_gpu else "cpu")
    with ThreadPoolExecutor(int(os.environ.get("JOBS", "1"))) as pool:
        yield from pool.map(lambda name: figure(name, *runs[name]), names)
