"""Which numbers to try, and whether rounding explains a result. It knows arrays, and no ops.

A rounding is that of the case's least precise float type (`precision`). A probe runs the reference
in fp64 with every float input moved by about three roundings (`expectation`). After the output's
own rounding, a float may be off by the sum of:

- the most that it moved under a probe, and the usual move in its row;
- three roundings of its own size;
- two roundings of the usual result, if check chose the inputs' range, since kernels often compute a
  small result with the absolute error of a large one;
- in fp32, about 1e-5 of the usual result, for fast versions of exp, erf and the like.

Three more tests look at all elements together. They fail a bias of over 1.5 roundings (`bias`), a
root mean square of over a quarter of what is allowed (`floats`), and results that are cut off and
not rounded (`truncation`).

A sum of n terms in fp32 may be off by root n roundings (`rule`), and a position by two roundings of
fp32 (`positions`). What is rounded inside an op is measured on the reference (`ensemble`). The
kinds of values that look for gross faults get four times the room or more. `integers` and `indices`
have the rules for integers.
"""
