import contextlib
import functools
import os

import pytest
from hypothesis import HealthCheck, settings

import preloaded
from commands import make_checkout
from plugbench.core.errors import UsageError
from plugbench.device import discovery, locks
from plugbench.device.cpu import Cpu
from plugbench.profile import nsys
from plugbench.storage import git
from simulated_gpu import SimulatedGpu

git.forget_repository()  # the tests make repositories of their own, and a hook may run them

# A new OpenBLAS thread would spin for a tenth of a second, on a core that another test needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

pytest_plugins = ["tensorrt_parts"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--need-tools",
        action="store_true",
        help="Fail, and do not skip, without nsys, Chromium, Firefox or torch.",
    )


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """With a GPU the tests take turns on it, so other workers are there only if asked for."""
    return 0 if _has_gpu() else min(len(os.sched_getaffinity(0)), 8)


def _has_gpu():
    return discovery.gpus_or_cpu()[0][0].is_gpu


@pytest.fixture(scope="session", autouse=True)
def _preloaded_programs():
    """Not with a GPU, where what a process has done before it forks is itself under test."""
    with contextlib.nullcontext() if _has_gpu() else preloaded.forking():
        yield


@pytest.fixture(scope="session")
def lacking(pytestconfig):
    return pytest.fail if pytestconfig.getoption("--need-tools") else pytest.skip


@pytest.fixture(scope="session")
def real_nsys(lacking):
    try:
        return nsys.find()
    except UsageError as error:
        lacking(f"needs nsys: {error}")


@pytest.fixture(scope="session")
def torch(lacking):
    try:
        import torch
    except ImportError:
        lacking("needs torch")
    return torch


@pytest.fixture
def checkout(tmp_path):
    return make_checkout(tmp_path / "a checkout")


def _first_gpu():
    try:
        return discovery.gpus()[0]
    except UsageError as error:
        pytest.skip(f"needs a GPU: {error}")


@functools.cache
def _opened_gpu():
    with locks.turn(_first_gpu()):
        return _first_gpu().open()


@pytest.fixture(autouse=True)
def _turn_on_the_gpu(request, tmp_path_factory):
    """A test that is given the GPU has it alone. What it starts gets locks of its own."""
    given = getattr(getattr(request.node, "callspec", None), "params", {})
    is_given = "real_gpu" in request.fixturenames or "gpu" in map(given.get, ("device", "gpu"))
    if not (is_given and _has_gpu()):
        yield
        return
    with locks.turn(_first_gpu()), pytest.MonkeyPatch.context() as patch:
        patch.setenv(locks.FOLDER, str(tmp_path_factory.mktemp("locks")))
        yield


@pytest.fixture(scope="session")
def real_gpu():
    return _opened_gpu()


@pytest.fixture(scope="session")
def cpu():
    return Cpu()


@pytest.fixture(scope="session", params=["cpu", "gpu"])
def device(request):
    return Cpu() if request.param == "cpu" else _opened_gpu()


@pytest.fixture(params=["simulated", "gpu"])
def gpu(request):
    """A device with a queue: a real one, and a model of one that needs no hardware."""
    return SimulatedGpu() if request.param == "simulated" else _opened_gpu()


@pytest.fixture(params=["cpu", "gpu"])
def device_name(request):
    """A value for --device."""
    return "cpu" if request.param == "cpu" else str(_first_gpu().ordinal)
