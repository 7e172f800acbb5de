"""An engine's allocator, called as C++ calls it, through TensorRT's real bindings."""

import ctypes
import importlib
import sys

import pytest

from plugbench.core.errors import OpError
from plugbench.device.memory import Memory
from plugbench.trt.driver.resources import GpuAllocator
from plugbench.trt.objects import CppObject

pytestmark = pytest.mark.tensorrt("Python plugin")
STREAM = 0x1000


@pytest.fixture
def parts(bindings, cpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", bindings)
    module, memory = importlib.import_module("plugbench.trt.engine_allocator"), Memory(cpu)
    allocator = module.EngineAllocator(GpuAllocator(memory, 10))
    address = ctypes.c_size_t.from_address(id(allocator) + object.__basicsize__).value
    yield CppObject(address, "IGpuAllocator", 10), allocator, memory
    memory.close()


def test_its_memory_is_guarded_and_aligned(parts):
    cpp, _, memory = parts
    first, second = cpp.allocate(100, 256, 0), cpp.allocateAsync(300, 4096, 0, STREAM)
    assert (first, second % 4096) == (memory.buffers[0].address, 0)
    assert cpp.deallocate(first)
    assert cpp.deallocateAsync(second, STREAM)
    assert len(memory.released_tasks()) == 2


def test_only_a_call_that_waits_is_refused_in_a_capture(parts, cpu, monkeypatch):
    cpp, allocator, _ = parts
    monkeypatch.setattr(type(cpu), "is_capturing", True)
    with allocator.lender:
        assert cpp.allocateAsync(100, 256, 0, STREAM)
    with pytest.raises(OpError, match="waits for the device"), allocator.lender:
        cpp.allocate(100, 256, 0)


def test_an_engine_that_outlives_the_memory_does_not_touch_it(parts):
    cpp, allocator, memory = parts
    address = cpp.allocate(100, 256, 0)
    allocator.lender = None
    assert cpp.deallocate(address)
    assert not memory.released_tasks()
