"""A model whose plugin takes packed weights and their scales."""

import numpy as np
import pytest

from onnx_models import checks_of, node, points_of
from plugbench.core.dtypes import E8M0, FP4, FP32, INT4


@pytest.mark.parametrize("rows", [3, 301])
@pytest.mark.parametrize("dtype", [INT4, FP4], ids=lambda dtype: dtype.name)
def test_a_node_gets_them_as_they_are_in_the_model(model, dtype, rows):
    w = (np.arange(rows * 33).reshape(rows, 33) % 4).astype(dtype.numpy)
    weights = {"w": w, "s": np.full((rows, 1), 0.25, E8M0.numpy)}
    (check,) = checks_of(model([node("Norm", "x w s", "y")], {"x": [2, 33]}, weights))
    point = points_of(check)[0]
    assert point.dtypes == (FP32, dtype, E8M0)
    assert [one.array.tolist() for one in point.inputs[1:]] == [
        one.tolist() for one in weights.values()
    ]
