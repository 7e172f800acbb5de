"""`--task` reads KernelBench problems, and definitions with their workloads."""

import json
import shlex

import numpy as np
import pytest

import plugbench
from arithmetic import QUICK, notes
from commands import plugbench as run
from plugbench.cases import sweep
from plugbench.cases.case import SweepCase
from plugbench.checking import arguments
from plugbench.core.ops import Arguments, Function
from plugbench.hosts import instances
from plugbench.properties import other_values
from plugbench.spec import check_file
from plugbench.tasks import kernelbench

pytestmark = pytest.mark.usefixtures("torch")

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width, shift):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(width, 6), torch.nn.BatchNorm1d(6)
        self.shift, self.drop = shift, torch.nn.Dropout(0.5)

    def forward(self, x, scale):
        return self.drop(self.norm(self.linear(x))) * scale + self.shift

rows = 64
width = 8
shape = (rows, width)

def get_inputs():
    return [torch.rand(shape), 2.5]

def get_init_inputs():
    return [width, 1]
"""
SOLUTION = """
import math
import torch

class ModelNew(torch.nn.Module):
    def __init__(self, width, shift):
        super().__init__()
        torch.rand(3)
        self.product, self.norm = torch.nn.Linear(width, 6), torch.nn.BatchNorm1d(6)
        self.shift, self.extension = shift, math

    def forward(self, x, scale):
        y = self.product(x{})
        y = (y - y.mean(0)) / (y.var(0, False) + 1e-5).sqrt()
        return (y * self.norm.weight + self.norm.bias) * scale + self.shift
"""
RUN = "def run(x, w, eps):\n    return x * w / (x.square().mean(-1, keepdim=True) + eps).sqrt()\n"
DEFINITION = {
    "name": "norm",
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 8},
        "width": {"type": "expr", "expression": "half * 2"},
    },
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "w": {"shape": ["width"], "dtype": "float32"},
        "eps": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "width"], "dtype": "float32"}},
    "reference": f"import torch\n{RUN}",
}


def workload(rows, **sources):
    inputs = {"x": {"type": "random"}, "eps": {"type": "scalar", "value": 1e-5}, **sources}
    return {"uuid": "u", "axes": {"rows": rows}, "inputs": inputs}


@pytest.fixture
def define(tmp_path):
    def written(*workloads, **changes):
        (tmp_path / "workload.jsonl").write_text("\n".join(map(json.dumps, workloads)))
        (path := tmp_path / "definition.json").write_text(json.dumps(DEFINITION | changes))
        return path

    return written


@pytest.fixture
def problem(tmp_path):
    (path := tmp_path / "problem.py").write_text(PROBLEM)
    return path


def solution(folder, text):
    (path := folder / "solution.py").write_text(text)
    return str(path)


def asked(task, **options):
    found = arguments.options_of(print, task=task, **options)
    return found, [point.shapes[0] for point in sweep.points(found) if not point.edge]


def test_a_solution_gets_the_problems_weights_and_only_a_note_outside_its_floats(problem, tmp_path):
    op = solution(tmp_path, SOLUTION.format(".clamp(0, 9)"))
    report = plugbench.check(op, task=problem, device="cpu", skip=QUICK)
    assert (report.status, notes(report)) == ("passed", {"scale"}), report
    assert "atol 0.0001 and rtol 0.0001, allows the values in 1 of 1" in " ".join(
        report.to_text().split()
    )


def test_a_problem_over_the_limit_runs_smaller_and_its_failure_repeats(problem, tmp_path):
    problem.write_text(PROBLEM.replace("rows = 64", "rows = 2**32"))
    solution(tmp_path, SOLUTION.format(".flip(0)"))
    words = ["--task", "problem.py", "--max-mib", "1", "--skip", ",".join(QUICK), "--json"]
    told = json.loads(run("check", "solution.py", *words, cwd=tmp_path).stdout)
    assert (told["status"], told["cases"][0]["shape"]) == ("faulty", "32768x8")
    assert "ran with `--size rows=32768`" in told["incomplete"][0]
    solution(tmp_path, SOLUTION.format(""))
    again = run(*shlex.split(told["failures"][0]["repeat"])[1:], cwd=tmp_path)
    assert again.returncode == 0, again.stdout + again.stderr


@pytest.mark.parametrize(
    ("sizes", "halved"),
    [
        ("rows, width = 2**20, 8", {"rows": 2**15}),
        ("rows, width = 2, 2**32", {"width": 2**15}),
        ("rows, width = 2**20, 2**30", {"rows": 2, "width": 2**15}),
    ],
)
def test_a_large_problem_is_read_without_memory_and_its_weights_shrink_last(sizes, halved, problem):
    problem.write_text(PROBLEM.replace("rows = 64\nwidth = 8", sizes))
    (found,), _ = kernelbench._survey(problem, [()], 2**20, None)
    assert dict(found.values) == halved


def test_no_size_is_halved_to_where_the_problem_fails(problem):
    text = PROBLEM.replace("rows = 64", "rows = 2**20").replace("(x)))", "(x)))[2**20 - 1]")
    problem.write_text(text)
    (found,), _ = kernelbench._survey(problem, [()], 2**20, None)
    assert "rows" not in dict(found.values)


def test_an_instance_runs_in_the_problems_mode_and_may_hold_an_extension(problem, torch):
    op, x = kernelbench._problem(problem, ()).Model(8, 1), torch.rand(64, 8)
    op.extension = json
    model = kernelbench._load_class(problem, (), Function(str(problem), "Model"))
    ours, _ = instances.ready(op, Arguments(fits_weights=True), {}, [x], model)
    assert ours(x, 2).equal(instances.build(model)(x, 2))


def test_a_check_file_finds_a_bare_solution_beside_it(define, tmp_path):
    define(workload(7))
    path = solution(tmp_path, RUN)
    (tmp_path / "c.toml").write_text('op = "solution.py"\ntask = "definition.json"')
    op = arguments.options_of(**check_file.read(tmp_path / "c.toml")).op
    assert (op.place, op.name) == (path, "run")


def test_sorted_keys_random_scalars_and_an_axis_of_an_output_alone_are_read(define):
    inputs = DEFINITION["inputs"] | {"w": {"shape": [], "dtype": "float32"}}
    own = workload(7, eps={"type": "random"}, w={"type": "scalar", "value": 2})
    task = define(
        own | {"axes": {"rows": 7, "kept": 3}},
        axes=DEFINITION["axes"] | {"kept": {"type": "var"}},
        inputs=dict(sorted(inputs.items())),
        outputs={"y": {"shape": ["kept"], "dtype": "float32"}},
    )
    options, shapes = asked(task)
    scalars = {n: (one.name, one.value) for n, one in options.examples[0].scalars.items()}
    assert (shapes[0], scalars) == ((7, 16), {1: ("w", 2), 2: ("eps", 0.75)})


def test_a_plugin_gets_a_problems_weights_as_further_inputs(problem):
    plugin = plugbench.Plugin("libnone.so", "Name")
    options = arguments.options_of(plugin, task=problem, sizes={"rows": 5}, must_exist=False)
    assert sweep.points(options)[0].shapes == ((5, 8), (6, 8), (6,), (6,), (6,))
    made = options.generator.loader(options.generator)(None, Rows=5)
    x, *weights = made.values()
    result = options.reference.loader(options.reference)(x, 2.5, *weights)
    assert np.allclose(result.detach().mean(0), 1, atol=1e-4)


def test_workloads_run_and_variable_axes_are_swept_with_our_tolerance(define, tmp_path):
    task, options = define(workload(7), workload(7), workload(9)), {"skip": QUICK, "max_mib": 1}
    filling = RUN.replace("eps):\n    return", "eps, y):\n    y[:] =")
    report = plugbench.check(solution(tmp_path, filling), task=task, device="cpu", **options)
    assert report.status == "passed", report
    assert [case.swept.point.shapes[0][0] for case in report.ran[:5]] == [7, 9, 256, 1, 3]

    def op(x, w, eps):
        return 1.003 * x * w / (x.square().mean(-1, keepdim=True) + eps).sqrt()

    report = plugbench.check(op, task=task, device="cpu", sizes={"rows": 9}, **options)
    (case,) = report.to_json()["cases"]
    assert (report.status, case["within_task_tolerance"]) == ("faulty", True)


def test_a_large_workload_gets_other_values_unless_a_sweep_stands_in(define):
    def tried(**options):
        found = arguments.options_of(print, task=task, **options)
        asked = (point for point in sweep.points(found) if not point.edge)
        return [other_values.apply_to(SweepCase(point=point), found) for point in asked]

    task = define(workload(2**18), workload(2**18, eps={"type": "scalar", "value": 0.5}))
    assert (tried(), tried(sizes={"rows": 2**18})) == ([False, False, True], [True, True])


def test_the_tasks_reference_is_old_in_a_comparison(define, tmp_path):
    define(workload(7))
    solution(tmp_path, RUN)
    words = ["--task", "definition.json", "--size", "rows=7", "--threshold", "1e9", "--json"]
    done = run("compare", "solution.py", *words, "--skip", ",".join(QUICK[2:]), cwd=tmp_path)
    told = json.loads(done.stdout)
    assert (told["status"], told["old"], told["new"]) == (
        "passed",
        "definition.json",
        "solution.py",
    )


def test_custom_inputs_and_scalars_come_from_the_definitions_function(define):
    maker = (
        "def make(axes, device):\n    return {'w': torch.full((axes['width'],), 3.), 'eps': 0.5}"
    )
    changes = {"custom_inputs_entrypoint": "make", "reference": f"import torch\n{RUN}{maker}"}
    task = define(workload(4, w={"type": "custom"}, eps={"type": "custom"}), **changes)

    def op(x, w, eps):
        return x * 3 / (x.square().mean(-1, keepdim=True) + 0.5).sqrt()

    report = plugbench.check(op, task=task, device="cpu", sizes={"rows": 4}, skip=QUICK)
    assert (report.status, "scale" in notes(report)) == ("passed", True), report


def test_constraints_tie_axes_and_make_offsets(define, tmp_path):
    axes = {name: {"type": "var"} for name in ("rows", "batch", "ends")}
    ragged = {
        "axes": axes,
        "constraints": ["ends == batch + 1", "rows == cu[-1].item()", "batch <= rows"],
        "inputs": {
            "x": {"shape": ["rows"], "dtype": "float32"},
            "cu": {"shape": ["ends"], "dtype": "int32"},
        },
        "outputs": {"y": {"shape": ["batch"], "dtype": "float32"}},
        "reference": "def run(x, cu):\n    assert cu[-1] == len(x) >= len(cu) - 1\n"
        "    return x[cu[:-1] % len(x)]",
    }
    absent = {"type": "safetensors", "path": "blob/absent.safetensors", "tensor_key": "cu"}
    task = define({"axes": {"rows": 9, "batch": 2, "ends": 3}, "inputs": {"cu": absent}}, **ragged)
    op = solution(tmp_path, ragged["reference"])
    report = plugbench.check(
        op, task=task, device="cpu", skip=QUICK, max_mib=1, sizes={"rows": "1.."}
    )
    assert (report.findings, len(report.ran) > 5) == ([], True)
    assert report.incomplete == [
        "The workload in line 1 did not run: there is no file blob/absent.safetensors for 'cu'."
    ]


def test_a_trace_is_found_beside_its_definition_and_recorded_floats_fix_the_sizes(tmp_path):
    saving = pytest.importorskip("safetensors.numpy")
    for folder in ("definitions/norms", "workloads/norms", "blob"):
        (tmp_path / folder).mkdir(parents=True)
    (task := tmp_path / "definitions/norms/norm.json").write_text(json.dumps(DEFINITION))
    saving.save_file({"x": np.ones((5, 16), np.float32)}, tmp_path / "blob/x.safetensors")
    own = workload(5, x={"type": "safetensors", "path": "./blob/x.safetensors", "tensor_key": "x"})
    lines = [{"definition": name, "workload": own} for name in ("other", "norm")]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines))
    (tmp_path / "workloads/norms/norm.jsonl").write_text(text)
    options, shapes = asked(task)
    assert (shapes, len(sweep.points(options))) == ([(5, 16)], 1)
    assert options.examples[0].inputs[0].array.sum() == 80


@pytest.mark.parametrize(
    ("own", "changes", "said"),
    [
        ({"axes": {}}, {}, "Line 1 of .* gives the axis 'rows' no size"),
        ({"axes": {"rows": "many"}}, {}, r"Line 1 of .* is no workload: Expected `int`.*axes"),
        ({"axes": {"rows": 3, "half": 9}}, {}, "rows=3, half=9 do not fit"),
        (workload(3, z={"type": "random"}), {}, "'z' is no input. They are: x, w, eps"),
        ({"axes": {"rows": 3}}, {}, "scalar 'eps' has no value"),
        (workload(3), {"op_type": "sampling"}, "Its results are random"),
        (workload(3), {"axes": {"rows": {"type": "var"}}}, "'x' has the axis 'width'"),
        (workload(3), {"axes": {"rows": {"type": "expr", "expression": "rows+1"}}}, "by itself"),
        (workload(3), {"inputs": {"x": {"shape": [], "dtype": "complex64"}}}, "'eps' is no input"),
        (workload(3), {"outputs": {"y": {"shape": [], "dtype": "complex64"}}}, "'y' has the dtype"),
        (workload(3), {"reference": None}, r"not a definition in JSON: Expected `str`.*reference"),
    ],
)
def test_a_malformed_definition_is_refused_with_the_cause(own, changes, said, define):
    with pytest.raises(plugbench.UsageError, match=said):
        asked(define(own, **changes))


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ("def (", {}, "is not valid Python"),
        ("rows = 1", {}, "has no Model"),
        (PROBLEM, {"sizes": {"columns": 3}}, "no size 'columns' to set. It has: rows, width"),
        (PROBLEM, {"reference": "identity"}, "The task says what --reference would"),
    ],
)
def test_a_malformed_problem_is_refused_with_the_cause(text, options, said, problem):
    problem.write_text(text)
    with pytest.raises(plugbench.UsageError, match=said):
        asked(problem, **options)
