"""Weights are read only where they are needed, damage is told, and a model's text stays text."""

import errno
import itertools
import re
import shlex
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import onnx_models
from commands import plugbench
from onnx_models import HALF, checks_of, creator, external, node, options_of, points_of
from plugbench.cases.case import SweepCase
from plugbench.checking import repro_command
from plugbench.cli import check, op_options
from plugbench.core.errors import UsageError
from plugbench.models import check_files, runner
from plugbench.spec import check_file
from plugbench.spec.shapes import Limits
from plugbench.trt import fields

X = {"x": [2, 8]}
WEIGHTS = np.arange(4096, dtype="f").reshape(-1, 8)
WITH_WEIGHTS = [node("Pair", "x w", "y")]


def weights_of(found):
    return options_of(found.settings).examples[0].inputs[1].array


@pytest.mark.parametrize("how", [{}, {"save_as_external_data": True, "location": "the data"}])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int32])
def test_initializers_are_the_real_inputs(model, how, dtype):
    (found,) = checks_of(model(WITH_WEIGHTS, X, {"w": WEIGHTS.astype(dtype)}, **how))
    np.testing.assert_array_equal(weights_of(found), WEIGHTS.astype(dtype), strict=True)


def test_weights_stay_real_through_constants_identities_and_casts(model):
    nodes = [
        node("Constant", "", "a", value=numpy_helper.from_array(WEIGHTS)),
        node("Identity", "a", "b"),
        node("Cast", "b", "w", to=HALF),
        *WITH_WEIGHTS,
    ]
    (found,) = checks_of(model(nodes, X))
    assert found.settings["inputs"][1].dtype.name == "fp16"
    np.testing.assert_array_equal(weights_of(found), WEIGHTS)


def test_other_weights_are_never_loaded(model):
    nodes = [node("Pair", [f"y{n}", f"w{n}"], [f"y{n + 1}"]) for n in range(100)]
    weights = {f"w{n}": external(f"w{n}", [1 << 18], "absent") for n in range(50, 100)}
    weights |= {f"w{n}": np.full(1 << 18, n, "f") for n in range(50)}
    path = model(nodes, {"y0": ["B", 8]}, weights)
    tracemalloc.start()
    (found,) = checks_of(path)
    assert (len(found.nodes), weights_of(found).sum()) == (100, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4


@pytest.mark.parametrize(
    ("location", "offset", "cause"),
    [
        ("absent", 0, "absent, which is missing"),
        ("data", 4, "data is cut short"),
        ("../data", 0, "outside the model's folder"),
        ("/etc/hostname", 0, "outside the model's folder"),
        ("data", -1, "is damaged"),
    ],
)
def test_external_data_that_is_not_there_is_an_error(model, tmp_path, location, offset, cause):
    (tmp_path / "data").write_bytes(bytes(8))
    path = model(WITH_WEIGHTS, X, {"w": external("w", [2], location, offset)})
    with pytest.raises(UsageError, match=cause):
        runner.unrun(onnx_models.asked_of(path))


def test_a_model_that_is_cut_short_anywhere_is_refused(model):
    path = model(WITH_WEIGHTS, X, {"w": WEIGHTS})
    whole = path.read_bytes()
    for size in (*range(120), *range(120, len(whole) - 150, 997), *range(-150, -19)):
        path.write_bytes(whole[:size])
        with pytest.raises(UsageError, match=r"is (empty|cut short|damaged)"):
            checks_of(path)


def test_any_damage_gives_a_plan_or_a_message(model, tmp_path):
    nodes = [
        node("Shape", "x", "s"),
        node("Reshape", "x s", "a"),
        node("Norm", "a w", "y", eps=0.1),
    ]
    whole = model(nodes, {"x": ["B", 8]}, {"w": np.ones(2, "f")}).read_bytes()

    @settings(max_examples=400)
    @given(st.integers(0, len(whole) - 1), st.integers(0, 255))
    def damage(place, byte):
        path = tmp_path / f"{place}-{byte}.onnx"
        path.write_bytes(whole[:place] + bytes([byte]) + whole[place + 1 :])
        try:
            found = runner.unrun(onnx_models.asked_of(path))
            told = found.checks or found.unchecked
        except UsageError as error:
            told = str(error)
        assert told

    damage()


@pytest.mark.parametrize(
    ("name", "start", "cause"),
    [
        ("m.engine", b"", "built engine.*model.onnx --library"),
        ("m.bin", b"ftrt", "built engine"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("m.ONNX", b"<html>", "no ONNX model"),
    ],
)
def test_a_file_that_is_no_model_gets_a_message_that_says_what_to_use(tmp_path, name, start, cause):
    (tmp_path / name).write_bytes(start)
    done = plugbench("check", name, "--library", "libmine.so", cwd=tmp_path)
    assert done.returncode == 2
    assert re.search(cause, done.stderr)


ODD = "a\"b'c $(d) `e` <f> #g\\ =h\n[i]:j.npy"


@pytest.fixture
def odd_check(model, creators):
    """With awkward text wherever a model can have it, and each kind of field."""
    declared = dict.fromkeys(("text", "name", "raw", "one", "none", "table", "big"), "fp32")
    creators.append(own := creator("a/../b", **declared))
    attributes = {"text": ODD.replace("\n", ""), "name": "w.npy", "raw": ODD, "one": [1]}
    attributes |= {"table": numpy_helper.from_array(WEIGHTS), "big": 1e30}
    last = node("a/../b", [f"x{ODD}", ODD, "size", "w.onnx"], "y", ODD, **attributes)
    last.attribute.add(name="none", type=last.attribute[0].INTS)
    nodes = [node("Shape", [ODD], "size"), last]
    weights = {ODD: WEIGHTS.astype(ml_dtypes.bfloat16), "w.onnx": [1.5]}
    (found,) = checks_of(model(nodes, {f"x{ODD}": ["max"]}, weights), seed="3")
    return found, own


def described(options, own):
    specs = options.examples[0].inputs
    inputs = [(s.name, s.dtypes, None if s.array is None else s.array.tolist()) for s in specs]
    values = {key: fields.in_python(key, value) for key, value in options.op.fields.items()}
    return options.op.name, fields.typed(options.op.fields, own), repr(values), inputs, options.seed


def test_a_written_check_is_the_same_check_without_the_model(odd_check, tmp_path):
    found, own = odd_check
    wanted = options_of(found.settings)
    told = described(wanted, own)
    folder = tmp_path / "new" / "checks"
    (path,) = check_files.write([found], folder)
    assert path == folder / "a_b.toml"
    assert check_files.write([found], folder) == [path]
    (built,) = check_files.write([found], folder / "built", "make -C ..")
    assert 'build = "make -C .."' in built.read_text().splitlines()
    path.write_text(edited := path.read_text() + "strict = true\n")
    with pytest.raises(UsageError, match="is in the way"):
        check_files.write([found], folder)
    assert path.read_text() == edited
    (tmp_path / "a model.onnx").unlink()
    read = options_of(check_file.read(path))
    assert described(read, own) == told
    assert read.examples[0].inputs[0].shapes == wanted.examples[0].inputs[0].shapes


@pytest.mark.parametrize("is_swept", [False, True])
def test_a_repeat_command_is_the_same_check(odd_check, is_swept):
    found, own = odd_check
    wanted, case = options_of(found.settings), SweepCase(point=points_of(found)[0])
    command = repro_command.command(wanted, case, "cpu", is_swept=is_swept)
    assert command.isprintable()
    typed = check.command.make_context("check", shlex.split(command)[2:]).params
    read = options_of(op_options.with_flags(op_options.of_target(typed["target"]), typed))
    assert described(read, own) == described(wanted, own)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("method", ["write_bytes", "rename"])
@pytest.mark.parametrize("failing", [0, 2])
def test_checks_that_cannot_all_be_written_leave_nothing_in_the_way(
    odd_check, tmp_path, monkeypatch, error, method, failing
):
    found, folder = odd_check[0], tmp_path / "new" / "checks"
    real, calls = getattr(Path, method), itertools.count()

    def fails(path, argument):
        if next(calls) == failing:
            real(path, argument[:9] if method == "write_bytes" else argument)
            raise error
        return real(path, argument)

    with monkeypatch.context() as patched:
        patched.setattr(Path, method, fails)
        with pytest.raises((UsageError, KeyboardInterrupt)):
            check_files.write([found], folder)
    assert not folder.parent.exists()
    (path,) = check_files.write([found], folder)
    assert options_of(check_file.read(path)).seed == 3


def test_a_failed_write_keeps_the_files_that_were_there(odd_check, tmp_path, monkeypatch):
    folder = tmp_path / "checks"
    (path,) = check_files.write([odd_check[0]], folder)
    path.unlink()
    before = sorted(folder.iterdir())
    monkeypatch.setattr(Path, "rename", Mock(side_effect=PermissionError(13, "Not allowed")))
    with pytest.raises(UsageError, match="Not allowed"):
        check_files.write([odd_check[0]], folder)
    assert sorted(folder.iterdir()) == before != []


def test_limits_are_stated_only_if_somebody_stated_them(model, tmp_path):
    nodes = [node("Flatten", "x", "tokens", axis=2), node("Norm", "tokens", "a")]
    path = model([*nodes, node("Widen", "x", "y")], {"x": ["B", "S", 8]})
    found = checks_of(path, shapes=("x:2x3x8", None, "x:5x10x8"), sizes={"S": "3..9"})
    wanted = [{"From_B_S": Limits(6, 45, is_stated=False)}, {"B": Limits(2, 5), "S": Limits(3, 9)}]
    assert [options_of(one.settings).limits for one in found] == wanted
    written = check_files.write(found, tmp_path / "checks")
    assert [options_of(check_file.read(one)).limits for one in written] == wanted
