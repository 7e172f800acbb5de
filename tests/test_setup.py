"""What `make` installs for each driver, and what is said when the parts do not fit."""

from importlib import metadata
from types import SimpleNamespace

import pytest

from bootstrap import requirements
from plugbench.core.errors import UsageError
from plugbench.device import abi, discovery


def wanted(driver, tensorrt="", new=True):
    return requirements(extras=[], driver=driver, new_environment=new, tensorrt=tensorrt)


@pytest.mark.parametrize(
    ("driver", "tensorrt", "expected"),
    [
        (None, "", ["."]),
        (11, "", ["."]),
        (12, "", [".[cu12]"]),
        (13, "", [".[cu13]"]),
        (14, "", [".[cu13]"]),
    ],
)
def test_a_new_environment_suits_the_driver(driver, tensorrt, expected):
    assert wanted(driver, tensorrt) == expected


@pytest.mark.parametrize(
    ("driver", "tensorrt", "cuda"),
    [(12, "10.3", 12), (13, "10.3", 12), (13, "10.13.0", 12), (13, "10.13", 13), (13, "10", 13)],
)
def test_a_chosen_tensorrt_is_named_with_its_parts(driver, tensorrt, cuda):
    parts = [f"tensorrt-cu{cuda}{part}=={tensorrt}.*" for part in ("", "-libs", "-bindings")]
    assert wanted(driver, tensorrt) == [f".[cu{cuda}]", *parts]


def test_a_jetson_keeps_the_systems_tensorrt():
    jetson = {"extras": [], "driver": 12, "new_environment": True, "is_jetson": True}
    assert requirements(tensorrt="", **jetson) == [".", "cuda-bindings<13"]
    with pytest.raises(ValueError, match="JetPack's is used"):
        requirements(tensorrt="10.3", **jetson)


def test_an_existing_environment_keeps_its_tensorrt_and_torch():
    assert wanted(12, new=False) == [".", "cuda-bindings<13"]
    assert wanted(13, new=False) == ["."]
    always = [line for line in metadata.requires("plugbench") if "extra ==" not in line]
    assert always
    assert not any(line.startswith(("torch", "tensorrt")) for line in always)


@pytest.mark.parametrize(
    ("tensorrt", "new", "words"),
    [
        ("latest", True, "like 10.3"),
        ("8.5", True, "from 10 on"),
        ("10.3", False, "or the other"),
    ],
)
def test_a_bad_tensorrt_choice_is_refused(tensorrt, new, words):
    with pytest.raises(ValueError, match=words):
        wanted(12, tensorrt, new)


@pytest.mark.parametrize(
    ("driver", "built", "bindings", "words"),
    [
        (11080, 12050, "12.9.4", "install driver 525"),
        (12050, 13000, "12.9.4", "Put a CUDA 12 nvcc on PATH"),
        (12050, 12050, "13.0.3", r"pip install 'cuda-bindings==12\.\*'"),
        (13000, None, "13.0.3", "built without a working nvcc"),
    ],
)
def test_a_stack_that_does_not_fit_names_the_fix(monkeypatch, driver, built, bindings, words):
    library = SimpleNamespace(pb_cuda_version=lambda: built)
    monkeypatch.setattr(discovery, "gpus", discovery.gpus.__wrapped__)
    monkeypatch.setattr(discovery, "driver_cuda_version", lambda: driver)
    monkeypatch.setattr(discovery.metadata, "version", lambda name: bindings)
    monkeypatch.setattr(abi, "library_path", lambda build: None)
    monkeypatch.setattr(abi, "library", (lambda _: library) if built else abi.library.__wrapped__)
    with pytest.raises(UsageError, match=words):
        discovery.select("0")
    devices, notice = discovery.gpus_or_cpu()
    assert devices == (discovery.CPU,)
    assert "not on a GPU" in notice


def test_gpus_are_chosen_by_cudas_number(monkeypatch):
    two = tuple(discovery.DeviceInfo(name="H100", ordinal=n, physical_index=n + 4) for n in (0, 1))
    monkeypatch.setattr(discovery, "gpus", lambda: two)
    assert discovery.select("all") == two
    assert discovery.select("1") == discovery.select("cuda:1") == two[1:]
    with pytest.raises(UsageError, match=r"no GPU 4.*0 \(H100\), 1 \(H100\)"):
        discovery.select("4")
