"""Formats, and outputs that reach the caller through a conversion, as in an engine."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugbench.core import formats
from plugbench.core.dtypes import BF16, FP16, FP32
from plugbench.core.errors import CannotRun
from plugbench.core.job import Prediction
from plugbench.core.ops import Variant
from plugbench.core.plan import Region
from plugbench.device import tasks
from plugbench.suite import copies
from scripted import Scripted, copy_plan, run_op, run_variant

NUMBERS = {name: number for number, name in enumerate(formats.NAMES) if "dla" not in name}


def stored(array, name):
    """By padding and transposing, as TensorRT's headers describe each format."""
    if name == "linear":
        return array.ravel()
    axis = 4 if "d" in name else 3
    width = int("".join(filter(str.isdigit, name)) or 1)
    dims = (1,) * axis + array.shape
    cube = array.reshape(math.prod(dims[:-axis]), dims[-axis], -1)
    cube = np.pad(cube, ((0, 0), (0, -cube.shape[1] % width), (0, 0)))
    if name.startswith("c"):
        return cube.reshape(len(cube), -1, width, cube.shape[2]).swapaxes(2, 3).ravel()
    return cube.swapaxes(1, 2).ravel()


@given(st.sampled_from(list(NUMBERS)[1:]), st.lists(st.integers(1, 9), min_size=2, max_size=5))
def test_each_format_puts_elements_where_the_headers_say(name, dims):
    shape, number = tuple(dims), NUMBERS[name]
    flat = np.arange(math.prod(shape))
    storage, offsets = stored(flat.reshape(shape) + 1, name), formats.offsets(number, shape, flat)
    assert len(storage) == formats.stored_elements(number, shape)
    assert np.array_equal(storage[offsets], flat + 1)
    middle = len(flat) // 2
    assert formats.index_at(number, shape, offsets[middle]) == [*np.unravel_index(middle, shape)]


@pytest.mark.parametrize("dtype", [FP16, BF16, FP32])
@pytest.mark.parametrize("noise", ["convertible", "positive"])
def test_convertible_noise_survives_fp16_and_fp32(device, dtype, noise):
    address = device.allocate(4096)
    device.fill([tasks.task(address, Region(4096), tasks.noise(3, dtype, noise))])
    values = device.download(address, 4096).view(dtype.numpy).astype(np.float32)
    device.release(address)
    assert np.array_equal(values.astype(np.float16).astype(np.float32), values)
    assert 2**-7 <= abs(values).min() < abs(values).max() < 2
    assert (values.min() > 0) == (noise == "positive")
    assert len(set(values)) > 500


def converted(cpu, outer, shape, source, target, nbytes):
    """Converts in numpy, as an engine's reformats do, around a flat copy. Gives the outcome."""
    plan = copy_plan(shape, outer)
    plan = replace(plan, tensors=tuple(replace(t, noise="convertible") for t in plan.tensors))
    staged = tuple(
        replace(tensor, dtype=dtype, format=NUMBERS[name])
        for tensor, (dtype, name) in zip(plan.tensors, (source, target), strict=True)
    )

    def script(v):
        x = v.read(v.x, math.prod(shape), outer.numpy).reshape(shape).astype(np.float32)
        raw = stored(x, source[1]).astype(source[0].numpy).view(np.uint8)
        cpu.upload(v.workspace, raw[:nbytes].copy())
        inner = v.read(v.workspace, staged[1].nbytes // target[0].itemsize, target[0].numpy)
        places = formats.offsets(staged[1].format, shape, np.arange(x.size))
        with np.errstate(all="ignore"):
            cpu.upload(v.y, inner[places].astype(np.float32).astype(outer.numpy))

    def host(plan, device, memory):
        host = Scripted(script, device, memory, staged[1].nbytes)
        host.tensors_staged = lambda: staged
        return host

    def predict(plan):
        return (
            copies.predict_flat(plan, "x", "y", nbytes)
            if plan.staged
            else Prediction(bytes_correct=0)
        )

    return run_op(cpu, Variant("", host), plan, predict=predict)


@given(
    types=st.sampled_from([(FP16, FP16), (FP16, FP32), (FP32, FP16), (FP32, FP32), (BF16, FP32)]),
    other=st.booleans(),
    names=st.tuples(*[st.sampled_from(["linear", "linear", "chw2", "hwc8", "chw32"])] * 2),
    shape=st.tuples(st.integers(1, 4), st.integers(2, 9), st.integers(30, 41)),
)
def test_a_copy_sized_for_fp16_is_predicted_through_any_conversion(cpu, types, other, names, shape):
    outer, inner = types
    source, target = (inner, names[0]), (outer if other else inner, names[1])
    outcome = converted(cpu, outer, shape, source, target, 2 * math.prod(shape))
    assert outcome.as_predicted, (outcome.reason, outcome.findings)


def test_poison_that_was_converted_still_reads_as_never_written(cpu):
    fp32 = FP32, "linear"
    (finding,) = converted(cpu, FP16, (3, 5, 7), fp32, fp32, 2 * 105).findings
    assert (finding.kind, finding.cause, finding.first_index) == ("unwritten", "formats", [1, 2, 3])
    assert "the builder gave it fp32" in finding.message


def test_raw_bytes_between_two_types_are_blamed_on_formats(cpu):
    outcome = converted(cpu, FP16, (1, 64, 4096), (FP32, "linear"), (FP16, "linear"), 1 << 19)
    assert [(f.kind, f.cause) for f in outcome.findings] == [("wrong-values", "formats")]
    assert outcome.as_predicted
    assert outcome.bytes_correct > 0  # by luck


def test_luck_allows_for_no_more_than_chance_brings():
    plan = copy_plan((1, 128, 4096))
    staged = replace(plan, staged=(replace(plan.tensors[0], dtype=FP32),))
    assert copies.predict_flat(plan, "x", "y", 1 << 19).lucky_bytes == 0
    prediction = copies.predict_flat(staged, "x", "y", 1 << 20)
    assert prediction.allows(frozenset({"wrong-values"}), 16)
    assert not prediction.allows(frozenset({"wrong-values"}), 100)


def test_an_overrun_inside_an_engine_has_no_prediction():
    plan = copy_plan()
    with pytest.raises(CannotRun, match="inside the engine"):
        copies.predict_flat(replace(plan, staged=plan.tensors), "x", "y", 1 << 20)


def test_a_padded_format_gives_the_reported_symptom_too(device):
    (finding,) = run_variant(device, "any_format", "fp16", "1x128x4096", "direct.chw2").findings
    assert (finding.kind, finding.cause, finding.first_index) == (
        "unwritten",
        "formats",
        [0, 64, 0],
    )
    assert "chw2 pads the tensor to 2 MiB" in finding.message
