"""Leaks, threads, alignment and the added widths, for callables on cpu."""

import collections
import threading
import time

import numpy as np
import pytest

import plugbench
from doubling import X, check, double, kinds
from plugbench.cases import edges, sweep
from plugbench.checking import arguments
from plugbench.properties import alignment
from plugbench.properties.sanitizer_report import Hazard, Place


def shapes_of(*inputs, edges=edges.WIDTHS, **options):
    request = arguments.options_of(op=double, examples=[inputs], reference=None, **options)
    return [point.shapes[0] for point in sweep.points(request) if point.edge in edges]


@pytest.mark.parametrize("nbytes", [4096, 1 << 20])
def test_memory_that_is_kept_is_a_leak_with_its_rate(nbytes):
    kept = []

    def op(inputs, outputs, stream):
        kept.append(np.empty(nbytes, np.uint8))
        double(inputs, outputs, stream)

    report = check(op, skip=["timing"])
    (finding,) = report.findings
    assert (finding.kind, report.cases[0].checks["leaks"]) == ("leak", "failed")
    assert finding.bytes_affected == pytest.approx(nbytes, rel=0.05)
    assert len(kept) < 100  # a forked copy of this process took the trial
    assert check(op, skip=["leak", "timing"]).ok


@pytest.mark.parametrize("entries", [3, 1000, 10_000])
def test_a_cache_that_levels_off_is_no_leak(entries):
    cache = collections.deque(maxlen=entries)

    def op(inputs, outputs, stream):
        cache.append(inputs[0].copy())
        double(inputs, outputs, stream)

    assert check(op).tally("leaks") == {"passed": 1}


def test_memory_that_another_thread_takes_is_not_blamed_on_the_op():
    taken, stop = [], threading.Event()

    def take():
        while not stop.wait(0.001):
            taken.append(np.empty(50_000, np.uint8))

    def op(inputs, outputs, stream):
        time.sleep(0.002)
        double(inputs, outputs, stream)

    thread = threading.Thread(target=take)
    thread.start()
    try:
        report = check(op, skip=["fences", "timing"])
    finally:
        stop.set()
        thread.join()
    assert report.ok
    assert "while the op rests" in report.cases[0].reasons["leaks"]


def test_scratch_that_threads_share_is_a_note():
    scratch = np.empty_like(X)

    def op(inputs, outputs, stream):
        scratch[...] = inputs[0]
        time.sleep(0.001)
        outputs[0][...] = scratch + scratch

    report = check(op, skip=["timing"])
    assert (report.status, [note.kind for note in report.notes]) == ("passed", ["contexts"])
    assert "another thread" in report.notes[0].message
    assert not check(op, skip=["timing", "contexts"]).notes


@pytest.mark.parametrize("start", [1, 3, 8])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_given_view_keeps_its_offset(request, library, start):
    whole = np.arange(100, dtype=np.float32)
    whole = request.getfixturevalue("torch").tensor(whole) if library == "torch" else whole
    offsets = set()

    def op(inputs, outputs, stream):
        offsets.add((inputs[0].ctypes.data % 256, outputs[0].ctypes.data % 256))
        double(inputs, outputs, stream)

    check(op, [(whole[start:],)], skip=["alignment"]).assert_ok()
    assert offsets == {(4 * start, 0)}


def rounds_down(array):
    """What vector loads see on hardware that ignores an address's low bits."""
    return np.roll(array, array.ctypes.data % 16 // array.itemsize)


def test_an_op_that_needs_alignment_is_faulty_unless_it_declines():
    def op(inputs, outputs, stream):
        outputs[0][...] = 2 * rounds_down(inputs[0])

    def declines(inputs, outputs, stream):
        if inputs[0].ctypes.data % 16:
            raise ValueError("not aligned")
        op(inputs, outputs, stream)

    report = check(op)
    assert (kinds(report), report.tally("alignment")) == (["wrong-values"], {"failed": 1})
    assert check(op, skip=["alignment"]).ok
    declined = check(declines)
    assert (declined.status, [note.kind for note in declined.notes]) == ("passed", ["alignment"])
    view = np.arange(101, dtype=np.float32)[1:]
    assert "4 B past an aligned address" in check(op, [(view,)]).findings[0].message


def test_an_op_that_looks_at_one_pointer_only():
    def op(inputs, outputs, stream):
        double(inputs, outputs, stream)
        if not inputs[0].ctypes.data % 16:
            outputs[0][...] = rounds_down(outputs[0])

    assert "all its tensors but 'input0'" in check(op).findings[0].message


CUDNN, PLAIN, OWN = "cudnn_generated_sdpa_fprop", "_ZN2at6native11elementwiseEv", "_Z4ropePf"


@pytest.mark.parametrize(
    ("kernels", "is_crash", "placed_in", "words"),
    [
        ({CUDNN, PLAIN}, False, None, "is a library's"),
        ({CUDNN, OWN}, False, None, "may be a library's"),
        ({PLAIN, OWN}, False, None, ""),
        ({PLAIN}, False, None, ""),
        ({PLAIN}, True, None, "is a library's"),
        ({CUDNN, OWN}, True, None, "may be a library's"),
        ({CUDNN, OWN}, True, CUDNN, "is a library's"),
        ({CUDNN, OWN}, True, OWN, ""),
        (set(), True, None, ""),
    ],
)
def test_a_librarys_need_of_alignment_is_not_the_ops_fault(kernels, is_crash, placed_in, words):
    report = placed_in and Hazard("", Place(placed_in, None), placed_in == CUDNN)
    said = alignment.blame_on_library(frozenset(kernels), report, is_crash=is_crash)
    assert said == (words and f"The kernel at fault {words}.")


def test_the_widths_are_a_rows_length_and_keep_to_their_budget():
    lengths = [80, 768, 1024, 4096, 5120, 11008, 12288, 12296]
    assert shapes_of("x:fp32:BxH") == [(3, n) for n in lengths]
    assert shapes_of("x:fp16:BxH")[-2:] == [(3, 24576), (3, 24584)]
    assert [shape[-1] for shape in shapes_of("x:fp32:Bx2*H")] == lengths
    assert [shape[-1] for shape in shapes_of("a:fp32:MxK", "b:fp32:KxN")] == lengths
    assert len(shapes_of("x:fp32:BxH", sizes={"B": [1, 2, 3]})) == len(lengths)
    assert shapes_of("x:fp32:BxH", sizes={"H": "256..5000/256"}) == [(3, 768), (3, 1024), (3, 4096)]
    assert not shapes_of("x:fp32:BxH", skip=["widths"])


def test_a_row_that_just_fills_shared_memory():
    def op(x):
        return 2 * x * (x[0].nbytes != 48 << 10 if len(x) else 1)

    report = plugbench.check(op, [("x:fp32:BxH",)], lambda x: 2 * x, skip=["shrinking"])
    assert [case.shape for case in report.failures[0].cases] == ["3x12288"]
    assert report.tally("widths") == {"passed": 7, "failed": 1}


def test_the_leading_size_is_grown_as_well_as_the_last():
    shapes = shapes_of("x:fp16:BxH", edges=[edges.PAST_ELEMENTS])
    assert shapes == [(2**23 + 1, 256), (4, 2**29 + 1)]
