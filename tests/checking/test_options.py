"""An option's one declaration gives it to the command line, check files, Python and printers."""

import inspect
import json
from dataclasses import replace
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

import plugbench
from plugbench import api, cli
from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.checking import arguments, repro_command
from plugbench.cli import check, op_options
from plugbench.comparing import sides
from plugbench.models.options import OF_A_MODEL
from plugbench.spec import check_file, printing
from plugbench.spec.declaration import ENGINES, GROUPS
from plugbench.spec.options import OF_A_PLUGIN, OPTIONS, SELF, settings_of

SAMPLES = {
    "library": "./libother.so",
    "plugin": "Other",
    "version": "2",
    "namespace": "mine",
    "init": "start",
    "fields": {"eps": "0.5", "table": "table.npy"},
    "tensorrt": "10.3",
    "shape_inputs": {"size": [2, 3], "one": [4], "none": []},
    "host_inputs": ["x"],
    "op": "ops.py:other",
    "build": "make",
    "inputs": [
        "x:fp16,bf16:[N,2*K]/[3,K/2]:-1..0.5",
        "ids:int32:N:0..N-1:distinct",
        "bias:none",
        "n:int8:2:=4,8",
        "eps:=1e-5",
    ],
    "reference": "ops.py:reference",
    "task": "task.json",
    "workloads": "other.jsonl",
    "generator": "ops.py:make",
    "keep_sizes": True,
    "canonical": "ops.py:first",
    "device": "cpu",
    "host": "engine",
    "only": "fp16.chw2,fp32",
    "tactic": 0,
    "rtol": 0.01,
    "atol": {"fp16": 0.5},
    "returns": True,
    "precision": "tf32",
    "values": "tiny+zeros",
    "in_place": {"0": "x"},
    "outputs": ["y:fp32:N"],
    "sizes": {"N": [1, 8], "K": "8..64/8", "L": "~2.."},
    "skip": ["leaks", "timing"],
    "seed": 3,
    "timeout": 2.5,
    "max_mib": 7,
    "strict": True,
    "accept": ["leak", {"kind": "unwritten", "types": ["fp16"], "edges": "odd", "reason": "a, b"}],
    "flops": "2*N",
}
"""A setting for each option, other than its default."""


def state(options):
    """Inputs do not compare by value, but their text does."""
    return repr(replace(options, skip=sorted(options.skip)))


def from_file(path, settings):
    path.write_text(printing.toml(settings, str))
    return check_file.read(path)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("ops.py", "libmine.so", "libother.so"):
        (tmp_path / name).touch()
    tensor = {"x": {"shape": ["N"], "dtype": "float32"}}
    task = {"axes": {"N": {"type": "var"}}, "inputs": tensor, "outputs": tensor, "reference": ""}
    for name in ("first.json", "task.json"):
        (tmp_path / name).write_text(json.dumps(task))
    (tmp_path / "other.jsonl").write_text('{"axes": {"N": 3}}')
    return tmp_path / "check.toml"


def base_for(key):
    is_plugin = OPTIONS[key].only_for == "plugin"
    op = {"library": "libmine.so", "plugin": "Mine"} if is_plugin else {"op": "ops.py:run"}
    if key in ("task", "workloads"):
        return {**op, "task": "first.json"}
    return {**op, "inputs": ["x:fp32:N"]}


@pytest.mark.parametrize("key", OPTIONS)
def test_an_option_is_taken_by_a_file_and_survives_its_printer(key, file):
    options = arguments.options_of(**from_file(file, base_for(key) | {key: SAMPLES[key]}))
    assert state(options) != state(arguments.options_of(**from_file(file, base_for(key))))
    assert state(arguments.options_of(**from_file(file, settings_of(options)))) == state(options)


@pytest.mark.parametrize("key", [key for key in OPTIONS if key != "build"])
def test_an_option_survives_the_command_line(key, file):
    options = arguments.options_of(**from_file(file, base_for(key) | {key: SAMPLES[key]}))
    words = list(printing.words(settings_of(options), str))
    typed = check.command.make_context("check", words).params
    settings = op_options.with_flags(op_options.of_target(typed["target"]), typed)
    assert state(arguments.options_of(**settings)) == state(options)


@pytest.mark.parametrize("key", [key for key in OPTIONS if key != "build"])
def test_an_option_is_taken_in_python(key, file, monkeypatch):
    monkeypatch.setattr(api.runner, "run", run := Mock(side_effect=InterruptedError))
    settings = from_file(file, {**base_for(key), "device": "cpu", key: SAMPLES[key]})
    wanted = arguments.options_of(**settings)
    naming = [one for one in OF_A_PLUGIN.values() if not one.is_keyword and one.key in settings]
    of_plugin = {one.name: settings.pop(one.key) for one in naming}
    op = plugbench.Plugin(**of_plugin) if of_plugin else settings.pop("op")
    with pytest.raises(InterruptedError):
        plugbench.check(op, [settings.pop("inputs")] if "inputs" in settings else None, **settings)
    assert state(run.call_args.args[0]) == state(wanted)
    if OPTIONS[key].is_keyword:
        assert key in inspect.signature(plugbench.check).parameters
        assert f"\n{key}: " in plugbench.check.__doc__


@pytest.mark.parametrize("command", ["check", "compare", "profile"])
def test_each_flag_is_in_the_help_under_its_heading(command):
    text = CliRunner().invoke(cli.main.get_command(None, command), ["--help"]).output
    groups = [group for group in GROUPS if command != "check" or group != ENGINES]
    under = {group: text.split(f"\n{group}:\n")[1].split("\n\n")[0] for group in groups}
    for option in (*OPTIONS.values(), *OF_A_MODEL.values()):
        assert all(flag in under[option.group].replace(",", " ").split() for flag in option.flags)
    assert "shrinking" in under[OPTIONS["skip"].group]


@pytest.mark.parametrize("name", ["sead", "build", "timeout_seconds", "must_exist"])
def test_an_unknown_name_is_a_type_error(name):
    for call in (
        lambda **more: plugbench.check(print, [("x:fp32:4",)], **more),
        lambda **more: plugbench.compare(print, print, [("x:fp32:4",)], **more),
        lambda **more: plugbench.check_model("absent.onnx", **more),
    ):
        with pytest.raises(TypeError, match=name):
            call(**{name: 1})


@pytest.mark.parametrize("key", [key for key, option in OPTIONS.items() if option.only_for])
def test_an_option_for_the_other_kind_of_op_is_refused_alone_and_dropped_in_a_comparison(key, file):
    own = base_for(key) | {key: SAMPLES[key]}
    other = base_for("returns" if OPTIONS[key].only_for == "plugin" else "plugin")
    with pytest.raises(plugbench.UsageError, match=f"is for a {OPTIONS[key].only_for}"):
        arguments.options_of(**other | {key: SAMPLES[key]})
    assert sides.each_its_own(own, other | {key: SAMPLES[key]}) == (own, other)


def test_self_is_a_reference_that_a_repeat_keeps(file):
    for op, said in (("ops.py:run", "--reference self"), (lambda x: x, "], 'self', ")):
        options = arguments.options_of(op, [("x:fp32:4",)], " Self")
        repeat = repro_command.command(options, SweepCase(point=sweep.points(options)[0]), "cpu")
        assert (options.reference, said in repeat) == (SELF, True)
