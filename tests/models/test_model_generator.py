"""A generator makes a node's inputs, from the sizes as the model names them."""

import numpy as np
import pytest

import plugbench
from arithmetic import QUICK
from onnx_models import checks_of, node


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ({"sizes": {"batch": 3}}, {3}),
        ({"shapes": (None, "x:3x4", None)}, {3}),
        ({"shapes": ("x:1x4", "x:6x4", "x:9x4")}, {1, 6, 9}),
    ],
)
def test_it_gets_the_sizes_of_every_shape_that_is_asked_for(model, options, asked):
    seen = set()

    def generator(rng, batch):
        seen.add(batch)
        return {"x": rng.random((batch, 4))}

    path = model([node("Norm", "x", "y")], {"x": ["batch", 4]})
    (check,) = checks_of(path, generator=generator, **options)
    own = {key: check.settings.get(key) for key in ("generator", "sizes")}
    inputs = [tuple(check.settings["inputs"])]
    plugbench.check(np.copy, inputs, "identity", "cpu", skip=QUICK, **own).assert_ok()
    assert asked <= seen
