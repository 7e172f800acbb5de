"""Finds a write just outside a tensor that a callable allocates with PyTorch or CuPy.

These launches are made for that alone. They follow the usual ones, so the op's caches and its
autotuner's choices stay as they are. Its results are not judged, and an exception accuses nobody.
"""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace

from plugbench.core.errors import CannotRun, OpError, OpOutOfMemory
from plugbench.core.finding import Finding
from plugbench.device import library_pools
from plugbench.device.cpu import Cpu
from plugbench.hosts.callables import CallableHost
from plugbench.verify import cupy_margins, findings, torch_margins
from plugbench.verify.buffers import FIRST_POISON, SECOND_POISON
from plugbench.verify.margins import Margins
from plugbench.verify.verifier import Verifier

NAME = "allocations"
_MOST_CACHED_BYTES = 256 << 20
_MOST_FINDINGS = 4


def probe(verifier: Verifier) -> None:
    if not isinstance(host := verifier.host, CallableHost):
        raise CannotRun("it is for a callable")
    if not sys.modules.keys() & {"torch", "cupy"}:
        return
    device, worst = verifier.buffers.device, dict[object, Finding]()
    try:
        for mask in (FIRST_POISON, SECOND_POISON):  # a stray byte can equal only one pattern
            with contextlib.closing(Margins(device, mask)) as margins, host.keeping_results():
                for band, found in _launch(verifier, host, margins):
                    worst[band] = max(worst.get(band, found), found, key=_size)
            if margins.held_bytes > _MOST_CACHED_BYTES:
                library_pools.release_spare(device)
            if margins.is_full:
                raise CannotRun("it allocates too much in one launch for all of it to be guarded")
            if not margins.held_bytes:
                break
    except CannotRun:
        if not worst:
            raise
    verifier.findings += list(worst.values())[:_MOST_FINDINGS]


def _size(finding: Finding) -> int:
    return finding.bytes_affected or 0


def _launch(
    verifier: Verifier, host: CallableHost, margins: Margins
) -> Iterator[tuple[object, Finding]]:
    """Each damaged band, by a key that is the same in every launch."""
    verifier.arm()
    try:
        with _guarding(margins):
            host.enqueue()
    except (OpError, OpOutOfMemory) as error:
        raise CannotRun(f"it does not run with guards around its tensors: {error}") from error
    results = host.results_by_address()
    for address, what, side, damage in margins.overruns():
        result = results.get(address)
        label = f"The result {result!r} ({what})" if result else f"A temporary ({what})"
        found = findings.in_guard(result or "temporary", label, side, damage)
        yield (label, side), replace(found, check=NAME)


@contextlib.contextmanager
def _guarding(margins: Margins) -> Iterator[None]:
    with contextlib.ExitStack() as around:
        if torch := sys.modules.get("torch"):
            around.enter_context(torch_margins.guarding(torch, margins))
        if (cupy := sys.modules.get("cupy")) and not isinstance(margins.device, Cpu):
            around.enter_context(cupy_margins.guarding(cupy, margins))
        yield
