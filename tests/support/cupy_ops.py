"""CuPy kernels that double their input, or fail to, for a worker to load."""

import cupy

_DOUBLE = cupy.RawKernel(
    """
    extern "C" __global__ void twice(float const volatile* in, float* out, long long count,
                                     long long also_read, long long cycles) {
      long long const i = blockIdx.x * 256ll + threadIdx.x, began = clock64();
      while (clock64() - began < cycles) continue;
      float const other = in[also_read];
      if (i < count) out[i] = in[i] == in[i] ? 2 * in[i] : other;
    }
    """,
    "twice",
)
_DOUBLE.compile()


def right(inputs, outputs, stream, also_read=0, cycles=0):
    x, y = cupy.asarray(inputs[0]), cupy.from_dlpack(outputs[0])
    _DOUBLE((x.size // 256 + 1,), (256,), (x, y, x.size, also_read, cycles))


def reads_before(inputs, outputs, stream):
    right(inputs, outputs, stream, also_read=-1)


def reads_far_when_odd(inputs, outputs, stream):
    right(inputs, outputs, stream, also_read=inputs[0].size % 2 << 42)


def spins_when_odd(inputs, outputs, stream):
    right(inputs, outputs, stream, cycles=inputs[0].size % 2 * 2 * 10**10)


def returning(x, beyond=0):
    y = cupy.empty_like(x)
    _DOUBLE((x.size // 256 + 1,), (256,), (x, y, x.size + beyond, 0, 0))
    return y


def returning_one_more(x):
    return returning(x, beyond=1)
