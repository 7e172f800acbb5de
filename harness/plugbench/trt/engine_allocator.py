"""Gives an engine, and so its plugin, the allocator that the `plugin` host gives."""

from plugbench.trt import versions
from plugbench.trt.driver.resources import GpuAllocator


class EngineAllocator(versions.ALLOCATOR):
    """From TensorRT 10, the bindings turn a call that waits into one on the null stream."""

    def __init__(self, lender: GpuAllocator) -> None:
        versions.ALLOCATOR.__init__(self)
        self.lender: GpuAllocator | None = lender
        """None once its memory is gone, which an engine may outlive."""

    def allocate(self, nbytes: int, alignment: int, flags: int) -> int:
        return (self.lender and self.lender.allocate(nbytes, alignment, flags)) or 0

    def deallocate(self, address: int) -> bool:
        return not self.lender or self.lender.deallocate(address)

    free = deallocate

    def allocate_async(self, nbytes: int, alignment: int, *flags_and_stream: int) -> int:
        flags, stream = sorted(flags_and_stream)  # versions differ in their order; flags is 0 or 1
        if stream <= 1 or not self.lender:
            return self.allocate(nbytes, alignment, flags)
        return self.lender.allocateAsync(nbytes, alignment, flags, stream) or 0

    def deallocate_async(self, address: int, stream: int) -> bool:
        if not (stream and self.lender):
            return self.deallocate(address)
        return self.lender.deallocateAsync(address, stream)
