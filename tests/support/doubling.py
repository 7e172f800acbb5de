"""A right op, its reference and an example, for the tests of plugbench.check."""

import numpy as np

import plugbench

X = np.random.default_rng(0).standard_normal((12, 20)).astype(np.float32)


def double(inputs, outputs, stream):
    outputs[0][...] = inputs[0] + inputs[0]


def doubled(x):
    return x + x


def check(op, examples=((X,),), reference=doubled, **options):
    return plugbench.check(op, list(examples), reference, **{"device": "cpu", **options})


def kinds(report):
    return list(dict.fromkeys(finding.kind for finding in report.findings))
