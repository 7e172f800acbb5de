"""A kernel's own function needs no wrapper: for its scalars, outputs, states or constructor."""

import pickle
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import plugbench
from arithmetic import QUICK, check
from doubling import doubled, kinds
from plugbench import cli
from plugbench.cases import sweep
from plugbench.checking import arguments
from plugbench.core.errors import ReferenceFailed, UsageError
from plugbench.core.ops import Scalar
from plugbench.oracle.reference_arguments import Binding

X, XW = "x:fp32:4x8", "x:fp32:4x8 w:fp32:4x8"


def scaled(x, w, scale):
    return x * scale - w


@pytest.mark.parametrize(
    "op",
    [
        lambda x, w, scale=1: x * scale - w,
        lambda a, scale, b: a * scale - b,
        lambda a, scale, b, /: a * scale - b,
        lambda w, x, scale: x * scale - w,
        lambda x, *, w, scale: x * scale - w,
        lambda x, bias=None, w=None, **more: x * more["scale"] - w,
        lambda x, w: x * 3 - w,
        lambda inputs, outputs, stream, scale: np.copyto(outputs[0], scaled(*inputs, scale)),
    ],
)
def test_a_field_fills_its_parameter_and_tensors_the_rest(op):
    check(op, XW, scaled, fields={"scale": "3"}).assert_ok()


def test_tensors_alone_go_by_position():
    check(lambda w, x: w - x, XW, lambda a, b: a - b).assert_ok()


def test_a_field_that_nothing_takes_is_bad_usage():
    with pytest.raises(UsageError, match=r"'epz'.*x, eps"):
        check(lambda x, eps=1: x, X, lambda x: x, fields={"epz": 1})


def test_text_becomes_the_value_that_is_meant(tmp_path):
    np.save(tmp_path / "t.npy", np.arange(8, dtype=np.float32))

    def op(x, window, on, off, to, mode, table):
        assert (window, on, off, to, mode) == ((-1, -1), True, None, np.float16, "12")
        return x + table

    fields = {"window": "-1,-1", "on": "true", "off": "None", "to": "torch.float16"}
    fields |= {"mode:string": "12", "table": f"{tmp_path}/t.npy"}
    check(op, X, op, fields=fields).assert_ok()


@pytest.mark.parametrize("shape", ["TxD", "T+1x2*D"])
def test_a_field_follows_the_sizes_of_each_case(shape):
    def op(x, rows, scale):
        assert rows == len(x) - ("+" in shape)
        return x * np.float32(scale)

    def reference(x):
        return x / np.sqrt(x.shape[1] // (2 if "*" in shape else 1))

    fields = {"rows": "T", "scale": "1/sqrt(D)"}
    sizes = {"T": [2, 5], "D": [4, 9]}
    report = check(op, f"x:fp32:{shape}", reference, fields=fields, sizes=sizes)
    assert (report.ok, report.notes) == (True, []), report
    options = arguments.options_of(op, [(f"x:fp32:{shape}",)], fields=fields | {"mode": "N"})
    assert options.sizes_in_fields == {"T", "D"}
    binding = pickle.loads(pickle.dumps(Binding.of(options, sweep.points(options)[0])))
    assert binding.call(lambda x, rows: rows, [np.zeros((7, 4))]) == 7 - ("+" in shape)


def affine(x, bias, factor, w):
    return x * factor + w + (0 if bias is None else bias)


def test_none_and_scalars_keep_their_places():
    x, w = XW.split()
    examples = [(x, None, 2, w), (x, "bias:none", Scalar("factor", 0.5), w)]
    plugbench.check(affine, examples, affine, skip=QUICK).assert_ok()
    report = plugbench.check(lambda x, b, f, w: x * 2 + w, examples, affine, skip=QUICK)
    assert [bool(case.findings) for case in report.cases] == [False, True]
    assert "'bias:none', 'factor:=0.5'" in report.failures[0].repeat


def test_a_repeat_has_the_fields_and_scalars(tmp_path):
    file = tmp_path / "ops.py"
    file.write_text(
        "def op(x, bias, n, axes, mask): return x * n\n"
        "def ref(x, bias, n, axes, mask): return x * n * len(axes) + (mask is not None)\n"
    )
    fields = {"axes": (0, 1), "mask": None}
    report = check(f"{file}:op", (X, None, 3), f"{file}:ref", fields=fields)
    words = shlex.split(report.failures[0].repeat)[1:]
    assert CliRunner().invoke(cli.main, words).exit_code == 1


def fill(out, value):
    out[...] = value


@pytest.mark.parametrize(
    "op",
    [
        lambda x, w, out: fill(out, x - w),
        lambda out, a, b: np.subtract(a, b, out=out),
        lambda a, b, c: fill(c, a - b),
        lambda x, difference, w: fill(difference, x - w),
        lambda a, out, b: fill(out, a - b),
        lambda a, b, *, out: fill(out, a - b),
    ],
)
@pytest.mark.parametrize("reference", [lambda x, w: x - w, "self"])
def test_an_op_may_take_its_output(op, reference):
    check(op, XW, reference).assert_ok()


def test_an_op_may_take_several_outputs():
    def op(x, least, most):
        least[...], most[...] = x.min(-1), x.max(-1)

    check(op, X, lambda x: (x.min(-1), x.max(-1))).assert_ok()
    outputs = ["most:fp32:4", "least:fp32:4"]
    check(op, X, lambda x: (x.max(-1), x.min(-1)), outputs=outputs).assert_ok()
    check(lambda x, out: fill(out, x), X, "identity").assert_ok()


def overruns(x, out):
    fill(out, 2 * x)
    np.lib.stride_tricks.as_strided(out, (5, 8))[4, 0] = 1


@pytest.mark.parametrize(
    ("op", "kind"),
    [(lambda x, out: fill(out[1:], 2 * x[1:]), "unwritten"), (overruns, "out-of-bounds")],
)
def test_an_output_that_it_takes_is_guarded(op, kind):
    assert kind in kinds(check(op, X, doubled))


@pytest.mark.parametrize(
    "op",
    [
        lambda x, factor: x * factor,
        lambda x, n: x * float(n),
        lambda x, n: fill(x, x * n + 1),
        lambda out, x, eps: fill(out, x + eps),
    ],
)
@pytest.mark.parametrize("reference", [doubled, "self"])
def test_a_forgotten_scalar_is_bad_usage(op, reference):
    with pytest.raises(UsageError, match="--field"):
        check(op, X, reference)


CACHES = "k:fp16:2x8 v:fp16:2x8 kc:fp16:6x8 vc:fp16:6x8 at:int32:2:0..5:distinct"


def append(k, v, kc, vc, at):
    kc[at], vc[at] = k, v


def appended(k, v, kc, vc, at):
    kc, vc = kc.copy(), vc.copy()
    append(k, v, kc, vc, at)
    return kc, vc


@pytest.mark.parametrize("reference", [append, appended])
@pytest.mark.parametrize(
    ("op", "found"),
    [
        (append, []),
        (lambda k, v, kc, vc, at: append(k, v, kc, vc.copy(), at), ["wrong-values"]),
        (lambda k, v, kc, vc, at: append(k, v, vc, kc, at), ["wrong-values"]),
        (lambda k, v, kc, vc, at: append(k, v, kc, vc, at) or fill(k, 0), ["input-modified"]),
    ],
)
def test_the_reference_shows_what_is_in_place(op, found, reference):
    report = check(op, CACHES, reference)
    assert (kinds(report), report.ok) == (found, not found), report


def step(x, state):
    state += x
    return 2 * state


@pytest.mark.parametrize("reference", [step, lambda x, state: (2 * (state + x), state + x)])
def test_an_op_may_give_a_result_and_change_a_state(reference):
    inputs = "x:fp32:4x8 state:fp32:4x8"
    check(step, inputs, reference).assert_ok()
    check(lambda x, state, out: fill(out, step(x, state)), inputs, reference).assert_ok()
    report = check(lambda x, state: 2 * (state + x), inputs, reference)
    if reference is step:  # it may only use its input as scratch space
        assert (report.status, [note.kind for note in report.notes]) == ("passed", ["in-place"])
    else:
        assert report.status == "faulty"


def test_a_reference_may_use_its_inputs_as_scratch_but_must_give_something():
    check(lambda x, w: 2 * (w + x), XW, step).assert_ok()
    with pytest.raises(ReferenceFailed, match="returned None"):
        check(doubled, X, lambda x: None)


def test_a_class_takes_fields_in_its_constructor_and_its_call():
    class Affine:
        def __init__(self, scale):
            self.scale = scale

        def __call__(self, x, shift):
            return x * self.scale + shift

    fields = {"scale": 2, "shift": 1}
    check(Affine, X, lambda x: 2 * x + 1, fields=fields).assert_ok()
    check(lambda x: 2 * x + 1, X, Affine, fields=fields).assert_ok()
    with pytest.raises(UsageError, match="Affine cannot be made"):
        check(Affine, X, doubled, fields={"shift": 1})


def test_a_constructor_may_decline_an_edge():
    class Pairs:
        def __init__(self, width):
            assert width % 2 == 0

        def __call__(self, x):
            return 2 * x

    report = check(Pairs, "x:fp32:4xH", doubled, fields={"width": "H"}, max_mib=1)
    assert (report.ok, [note.kind for note in report.notes]) == (True, ["declined"]), report


def test_a_module_gets_the_weights_of_the_reference(torch):
    class Mine(torch.nn.Module):
        def __init__(self, in_features, rows=3):
            super().__init__()
            self.w = torch.nn.Parameter(torch.zeros(rows, in_features))
            self.b = torch.nn.Parameter(torch.zeros(rows))
            self.drop = torch.nn.Dropout()

        def forward(self, x):
            return self.drop(torch.nn.functional.linear(x, self.w, self.b))

    fields, x = {"in_features": "H", "out_features": 3}, "x:bf16,fp32:4xH"
    check(Mine, x, torch.nn.Linear, fields=fields, sizes={"H": [8, 16]}).assert_ok()
    with pytest.raises(UsageError, match="same shapes"):
        check(Mine, x, torch.nn.Linear, fields=fields | {"rows": 2}, sizes={"H": [8]})


def test_weights_are_matched_by_their_seeded_values_and_buffers_may_differ(torch):
    class Theirs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.bias = torch.nn.Linear(8, 8), torch.nn.Parameter(torch.randn(8))
            self.register_buffer("unused", torch.ones(3))

        def forward(self, x):
            return self.linear(x).relu() + self.bias

    class Mine(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.bias = torch.nn.Linear(8, 8).parameters()
            self.last = torch.nn.Parameter(torch.randn(8))
            self.register_buffer("zero", torch.zeros(1))

        def forward(self, x):
            return (x @ self.weight.T + self.bias).maximum(self.zero) + self.last

    check(Mine, X, Theirs).assert_ok()


def test_a_random_reference_judges_nothing(torch):
    def sample(x):
        return torch.multinomial(x.softmax(-1), 1)

    with pytest.raises(UsageError, match="results are random"):
        check(sample, "x:fp32:64x8", sample)


def test_a_dict_is_matched_with_named_outputs_by_its_keys():
    def filling(x, a, b):
        a[:], b[:] = x + 1, x * 2

    def keyed(x):
        return {"b": x * 2, "a": x + 1}

    check(filling, X, keyed).assert_ok()
    outputs = ["a:fp32:4x8", "b:fp32:4x8"]
    check(keyed, X, lambda x: (x + 1, x * 2), outputs=outputs).assert_ok()


def test_lists_may_have_the_names_of_the_inputs():
    check(lambda x, w, s: np.copyto(w[0], x[0] - x[1]), XW, lambda x, w: x - w).assert_ok()


def test_torch_ops_are_read_from_their_schemas(torch):
    @torch.library.custom_op("plugbench_tests::scale_into", mutates_args=("result",))
    def scale_into(result: torch.Tensor, scale: float, a: torch.Tensor) -> None:
        result.copy_(a * scale)

    for op in (scale_into, torch.ops.plugbench_tests.scale_into):
        check(op, X, doubled, fields={"scale": 2}).assert_ok()
    check(torch.cumsum, X, lambda x, dim: np.cumsum(x, dim), fields={"dim": 1}).assert_ok()


def test_each_op_of_a_comparison_gets_the_fields_that_it_takes():
    old, new = lambda x, a: x * a, lambda x, b, out: fill(out, x * b)
    options = {"device": "cpu", "threshold": 1e4, "skip": QUICK[2:]}
    report = plugbench.compare(old, new, [(X,)], fields={"a": 2, "b": 2}, **options)
    assert report.status == "passed", report
    with pytest.raises(UsageError, match="Nothing takes the field 'c'"):
        plugbench.compare(old, new, [(X,)], fields={"a": 2, "b": 2, "c": 2}, **options)


def test_a_plugin_and_a_callable_each_get_what_they_take(foreign_library):
    plugin = plugbench.Plugin(foreign_library, "Foreign", namespace="IPluginV3")
    options = {"device": "cpu", "threshold": 1e9, "skip": QUICK[2:]}
    options["fields"] = {"fault": "none", "n": 1}
    old, reference = lambda x, bias, n: x * n, lambda x, bias, n: x * (n if bias is None else 0)
    report = plugbench.compare(old, plugin, [(X, "bias:none")], reference, **options)
    assert report.status == "passed", report


def test_a_reference_need_not_take_an_input_that_is_left_out():
    check(lambda x, bias, w: x * w, "x:fp32:4x8 bias:none w:fp32:8", lambda x, w: x * w).assert_ok()


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (1.02, "faulty")])
def test_the_rounding_of_a_modules_own_weights_is_allowed_for(factor, status, torch):
    """Unlike that of its inputs, it does not average out over the rows."""

    class Pooled(torch.nn.Conv2d):
        def __init__(self):
            super().__init__(64, 128, 1)

        def forward(self, x):
            return super().forward(x).mean((2, 3))

    class InTf32(Pooled):
        def forward(self, x):
            rounded = self.weight.half().float()
            return factor * torch.nn.functional.conv2d(x, rounded, self.bias).mean((2, 3))

    report = check(InTf32, "x:fp32:1x64x32x32:0..1", Pooled, precision="tf32")
    assert (report.status, report.cases[0].accuracy.share < 0.3) == (status, status == "passed")
