"""A torch module of the caller's, with a copy in a worker. On cpu, it is treated as on a GPU."""

import ctypes
import os
import pickle
import sys
import threading

import pytest

import plugbench
from arithmetic import QUICK
from doubling import doubled, kinds
from plugbench.core import functions
from plugbench.core.errors import CannotRun
from plugbench.core.job import Settings
from plugbench.device.discovery import CPU, DeviceInfo
from plugbench.execute import rehearsing
from plugbench.execute.packing import Parcel
from plugbench.properties import sanitizer

GPU = DeviceInfo(name="", ordinal=0)
SKIP = [*QUICK, "other-values", "reshape"]


@pytest.fixture
def check(torch, device_name, monkeypatch):
    if device_name == "cpu":
        suits = rehearsing.suits
        monkeypatch.setattr(rehearsing, "suits", lambda op, _: suits(op, GPU))

    def check(op, shapes="64", reference=doubled, **options):
        examples = [(f"x:fp32:{shapes}",)]
        return plugbench.check(op, examples, reference, device_name, **{"skip": SKIP, **options})

    return check


@pytest.fixture
def doubling(torch):
    """Makes a module that calls a function of its input, and then doubles that."""

    def doubling(before):
        class Doubling(torch.nn.Module):
            def forward(self, x):
                before(x)
                return 2 * x

        return Doubling()

    return doubling


def fences_of(report):
    assert report.ok, report
    return report.cases[0].checks["fences"]


def test_only_a_module_on_a_gpu_gets_a_copy(torch):
    assert rehearsing.suits(torch.nn.ReLU(), GPU)
    assert rehearsing.suits(torch.nn.ReLU, GPU)
    assert not rehearsing.suits(torch.nn.ReLU(), CPU)
    assert not rehearsing.suits(torch.relu, GPU)


def test_a_right_module_passes_the_fences_and_still_records_in_the_caller(check, doubling):
    seen = []
    assert fences_of(check(doubling(lambda x: seen.append(x.shape)))) == "passed"
    assert set(seen) == {(64,)}


def test_a_class_gets_the_weights_of_a_reference_that_is_the_callers_too(check, torch):
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.rand(64))

        def forward(self, x):
            return x * self.weight

    assert fences_of(check(Scale, reference=Scale())) == "passed"


def test_a_stray_read_is_found(check, doubling, torch):
    def reads_past(x):
        if x.is_cuda:
            at = (x.data_ptr(), False)
            described = {"shape": (len(x) + 1,), "typestr": "<f4", "data": at, "version": 2}
            torch.as_tensor(type("Stray", (), {"__cuda_array_interface__": described})()).sum()
        else:
            ctypes.string_at(x.data_ptr() + x.nbytes, 1)

    (finding,) = check(doubling(reads_past)).findings
    assert (finding.check, finding.tensor) == ("fences", "x")


@pytest.mark.parametrize(
    ("shapes", "expected"), [("3/4", [["crash"], []]), ("4/3", [[], ["crash"]])]
)
def test_a_crash_is_a_finding_and_spares_the_caller(check, doubling, shapes, expected):
    report = check(doubling(lambda x: len(x) % 2 and os.abort()), shapes)
    assert [[finding.kind for finding in case.findings] for case in report.cases] == expected


def test_a_hang_is_a_finding(check, doubling):
    op = doubling(lambda x: len(x) % 2 and threading.Event().wait())
    assert kinds(check(op, "4/3", timeout=3)) == ["timeout"]


def test_the_callers_settings_decide_the_values(check, torch, monkeypatch):
    class Scaled(torch.nn.Module):
        def forward(self, x):
            return getattr(torch, "factor_for_a_test", 3) * x

    monkeypatch.setattr(torch, "factor_for_a_test", 2, raising=False)
    assert fences_of(check(Scaled())) == "passed"


def test_what_cannot_be_pickled_runs_in_the_caller_alone(check, doubling):
    lock = threading.Lock()
    assert fences_of(check(doubling(lambda x: lock.locked()))) == "not run"


def test_a_copy_that_crashes_as_it_is_loaded_is_no_finding(check, doubling):
    class Fatal:
        def __reduce__(self):
            return os.abort, ()

    op = doubling(len)
    op.part = Fatal()
    assert fences_of(check(op)) == "not run"


def test_an_operator_that_only_the_caller_has_is_no_finding(check, doubling, torch):
    library = torch.library.Library("plugbench_callers", "FRAGMENT")
    library.define("look(Tensor x) -> ()")
    library.impl("look", lambda x: None, "CompositeExplicitAutograd")
    assert fences_of(check(doubling(lambda x: torch.ops.plugbench_callers.look(x)))) == "not run"
    library._destroy()


def test_a_library_that_only_the_caller_has_set_up_is_no_finding(
    check, doubling, tmp_path, monkeypatch
):
    text = "import os\nis_ready = False\ndef use(x):\n    is_ready or os.abort()\n"
    (tmp_path / "needs_setting_up.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "needs_setting_up", raising=False)
    library = __import__("needs_setting_up")
    library.is_ready = True
    assert fences_of(check(doubling(library.use))) == "not run"


@pytest.mark.parametrize("as_tensor", [False, True])
def test_a_module_that_holds_an_address_is_not_copied(torch, tmp_path, as_tensor):
    op = torch.nn.Linear(4, 4)
    Parcel([op], tmp_path / "op")
    op.address = torch.tensor([op.weight.data_ptr()]) if as_tensor else op.weight.data_ptr()
    with pytest.raises(CannotRun, match="holds an address"):
        Parcel([op], tmp_path / "op")


def test_a_module_that_checks_itself_on_import_is_not_imported_again(torch, tmp_path, monkeypatch):
    (tmp_path / "checks_itself.py").write_text(
        "import pathlib, torch\nfrom plugbench.execute.packing import Parcel\n"
        "class Op(torch.nn.Module): pass\n"
        "Parcel([Op()], pathlib.Path(__file__).with_name('op'))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CannotRun, match="still being imported"):
        __import__("checks_itself")


def test_the_sanitizer_is_given_the_copy(torch, monkeypatch):
    monkeypatch.setattr(sanitizer, "program", lambda: "compute-sanitizer")
    with rehearsing.RehearsingWorker(CPU, Settings()) as worker:
        worker.engage(torch.nn.ReLU(), None)
        worker.device = GPU
        assert sanitizer.require(worker) is worker.understudy


def test_a_triton_kernel_is_copied_by_its_source(doubling, tmp_path):
    kernel = pytest.importorskip("triton_ops", reason="needs Triton")._twice
    op = doubling(len)
    op.kernel = kernel
    sent = pickle.loads(pickle.dumps(Parcel([op], tmp_path / "op").name(op)))
    copy = functions.load(sent).kernel
    assert (copy is kernel, copy.src) == (False, kernel.src)
