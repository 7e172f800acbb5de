"""What users type for a check: shapes, inputs, files and options; and the sweep made of them."""

import json
import shlex
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plugbench
from commands import plugbench as run
from plugbench import api
from plugbench.cases import profiles, sweep
from plugbench.cases.case_arrays import CaseArrays
from plugbench.checking import arguments
from plugbench.core import formats
from plugbench.core.dtypes import FP16, INT32
from plugbench.core.plan import Profile, Tensor
from plugbench.spec import check_file, combinations, shapes
from plugbench.spec.combinations import TensorFormat
from plugbench.trt import release

EVERY_FORM = [TensorFormat(FP16, formats.NAMES.index(name)) for name in release.FORMATS]

OPS = """
import numpy as np

def double(inputs, outputs, stream):
    outputs[0][...] = 2 * inputs[0]

def short(inputs, outputs, stream):
    print("from the op")
    outputs[0][..., :5] = 2 * inputs[0][..., :5]

def rude(inputs, outputs, stream):
    raise ValueError("<b>|[red]x[/red] \\x00 ]]> ```")

sizes = []

def remembers(inputs, outputs, stream):
    sizes.append(inputs[0].size)
    outputs[0][: sizes[0]] = 2 * inputs[0][: sizes[0]]

def reference(x):
    print("from the reference")
    return 2 * x

def broken(x):
    return x.no_such_thing
"""
TOML = 'op = "my ops.py:short"\nreference = "my ops.py:reference"\ninputs = ["x:fp16:3x8"]\n'


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my ops.py").write_text(OPS)
    (tmp_path / "check.toml").write_text(TOML)
    return tmp_path


def points(*inputs, **options):
    return sweep.points(arguments.options_of(print, [inputs], **options))


@pytest.mark.parametrize(
    "text",
    [
        "1x128x4096",
        "1,128,4096",
        "[1, 128, 4096]",
        "(1, 128, 4096,)",
        " 1 × 128 × 4096 ",
        "1X128X4096",
        (1, "128", 4096),
    ],
)
def test_a_shape_is_read_as_people_type_it(text):
    assert shapes.parse(text) == (1, 128, 4096)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1xx4",
        "1x",
        "1x-3",
        "1.5x2",
        "1xfoo",
        "[1, 2",
        "1 2",
        "1x2,3",
        "9" * 30,
        "1x" * 8 + "1",
        "1x²",
    ],
)
def test_a_malformed_shape_is_refused(text):
    with pytest.raises(plugbench.UsageError, match="The shape"):
        shapes.parse(text)


def test_a_sweep_has_the_edges():
    found = {point.shapes[0] for point in points("x:fp32:RxC")}
    assert {(1, 1), (3, 5), (0, 5), (3, 0), (1025, 5), (3, 1025), (65537, 5), (3, 65537)} <= found
    assert min(r * c for r, c in found if r * c > 2**21) == 2**21 + 1
    assert any(2**31 < 4 * r * c < 2**31 + 2048 for r, c in found)


def test_symbols_and_equal_dtype_lists_vary_together():
    found = points(
        "a:fp16,fp32:Nx2*K", "b:fp16,fp32:K+1", "c:int32,int64:N", sizes={"N": 4, "K": "1,3"}
    )
    assert {str(point) for point in found} == {"4x2, 2, 4", "4x6, 4, 4"}
    assert len(found) == 8
    assert all(point.dtypes[0] == point.dtypes[1] for point in found)


@pytest.mark.parametrize(
    ("examples", "options", "said"),
    [
        ([("x:fp32:AxBxC",)], {"sizes": dict.fromkeys("ABC", range(1000))}, "limit of 2,000 cases"),
        ([("x:fp32:99999x99999x99999",)], {}, "over the limit of 1 GiB"),
        ([("x:int8:Nx1000000",)], {"sizes": {"N": range(900, 1000)}}, "over the limit of 64 GiB"),
        ([("x:fp32:4",)], {"sizes": {"N": 3}}, "No shape has the size N"),
        ([("x:fp33:4",)], {}, "Unknown dtype 'fp33'. Use one of: fp16"),
        ([("x:fp32",)], {}, "NAME:DTYPE:SHAPE"),
        ([("x:fp32:4", "x:fp32:4")], {}, "'x' is taken"),
        ([("x:int8:4:0..999",)], {}, "does not suit int8"),
        ([("x:int8:4:9..1",)], {}, "range is empty"),
        ([("x:int8:4:0..M",)], {}, "M, which is in no shape"),
        ([("x:int8:4:some",)], {}, "neither a range"),
        ([("x:gone.npy",)], {}, "Cannot read"),
        ([(plugbench.Input("i", ["int32", "int64"], values=np.arange(3)),)], {}, "never swept"),
        ([(plugbench.Input("i", shape=2, values=np.arange(3)),)], {}, "never swept"),
        ([(plugbench.Input("i", "int8", values=np.array([300])),)], {}, "cannot hold"),
        ([(np.zeros(2, complex),)], {}, "complex128"),
        ([(3,)], {}, "Give a numpy or torch array"),
        ([], {}, "no examples"),
        (np.zeros(2), {}, "list of tuples"),
        ((np.zeros(2), np.zeros(2)), {}, "list of tuples"),
        ([("x:fp32:4",)], {"rtol": float("nan")}, "rtol is nan"),
        ([("x:fp32:4",)], {"atol": {"int32": 1}}, "compared exactly"),
        ([("x:fp32:4",)], {"in_place": {0: "y"}}, "Use one of: x 0"),
        ([("x:fp32:4",)], {"in_place": {3: "x"}}, "names output 3"),
        ([("x:fp32:4",)], {"skip": ["values"]}, "cannot be skipped"),
        ([("x:fp32:4",)], {"timeout": -1}, "timeout"),
        ([("x:fp32:4",)], {"device": "tpu"}, "Unknown device"),
    ],
)
def test_bad_input_is_refused_before_the_op_runs(examples, options, said):
    calls = []
    with pytest.raises(plugbench.UsageError, match=said):
        plugbench.check(lambda *_: calls.append(1), examples, "identity", **options)
    assert not calls


@given(
    st.lists(st.integers(1, 9), min_size=4, max_size=5).map(tuple),
    st.sampled_from(EVERY_FORM),
)
def test_a_format_is_packed_as_its_offsets_say_and_its_writes_leave_out_the_padding(shape, form):
    array = np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)
    stored = formats.pack(form.format, array)
    assert (
        stored[formats.offsets(form.format, shape, np.arange(array.size))] == array.ravel()
    ).all()
    assert (formats.unpack(form.format, shape, stored) == array).all()
    tensor = Tensor(name="y", dtype=INT32, shape=shape, format=form.format, direction="out")
    arrays = CaseArrays(inputs=(), outputs=(tensor,), values=(), expected=(array,))
    covered = np.zeros(stored.size, int)
    for region in (write.region for write in arrays.plan().writes):
        for index in np.ndindex(region.counts):
            start = region.layout.offset + int(np.dot(index, region.layout.strides))
            covered[start // 4 : (start + region.run_bytes) // 4] += 1
    assert (covered == (stored != 0)).all()


def test_of_too_many_combinations_each_tensors_every_form_is_kept():
    options = [EVERY_FORM] * 4
    found, are_all = combinations.accepted(options, lambda chosen: True)
    assert not are_all
    assert len(found) < 200
    assert [set(column) for column in zip(*found, strict=True)] == [set(own) for own in options]
    found, are_all = combinations.accepted(options, lambda chosen: chosen[-1] == chosen[0])
    assert (found, are_all) == ([(form,) * 4 for form in options[0]], True)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + TOML.encode(),
        TOML.replace("\n", "\r\n").encode(),
        TOML.replace("fp16", "Float16").encode(),
        TOML.replace('"x:fp16:3x8"', '{ name = "x", dtype = ["HALF"], shape = [3, 8] }').encode(),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(folder, content):
    def findings():
        settings = check_file.read(folder / "check.toml")
        return api.check_settings({**settings, "skip": ["shrinking"]}).findings

    usual = findings()
    (folder / "check.toml").write_bytes(content)
    assert findings() == usual != []


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (TOML + "referense = 1", "Did you mean 'reference'"),
        (TOML + "seed = 'a'", "Give a whole number"),
        (TOML + "[", "not valid TOML"),
        (TOML + "plugin = 'P'", "is for a plugin"),
        (TOML.replace('"x:fp16:3x8"', "{ name = 'x', shap = 3 }"), "Did you mean 'shape'"),
        ("", "names nothing to check"),
    ],
)
def test_a_bad_file_is_refused(folder, content, said):
    (folder / "check.toml").write_text(content)
    with pytest.raises(plugbench.UsageError, match=said):
        arguments.options_of(**check_file.read(folder / "check.toml"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "nothing to check"),
        (["./libgone.so"], "There is no library"),
        (["libgone.so", "--plugin", "P", "--input", "x:fp16:4"], "There is no library libgone.so"),
        (["libm.so.6"], "no symbol getCreators"),
        (
            ["libm.so.6", "--plugin", "P", "--init", "initP", "--input", "x:fp16:4"],
            "no symbol 'initP'",
        ),
        (["libm.so.6", "--plugin", "P", "--input", "x:fp16:1xx4"], "1x128x4096"),
        (["--plugin", "P", "--init", "initP", "--input", "x:fp16:4"], "Give that library"),
        (["gone.toml"], "Its folder has: check.toml"),
        (["my ops.py:gone", "--input", "x:fp16:4"], "It has: double, short"),
        (["my ops.py:double"], "There is no input"),
        (["check.toml", "--reference", "my ops.py:broken"], "The reference, not the op"),
        (["check.toml", "--reference", "same"], "Use identity"),
        (["check.toml", "--junit", "no/folder.xml"], "Cannot write"),
        (["check.toml", "--json", "--markdown"], "Give one"),
        (["check.toml", "--size", "N"], "B=1,8"),
    ],
)
def test_bad_usage_exits_2(folder, words, said):
    done = run("check", *words, cwd=folder)
    assert (done.returncode, done.stdout, said in done.stderr) == (2, "", True), done.stderr
    assert "Traceback" not in done.stderr


def test_json_stands_alone_and_its_command_repeats_the_failure(folder):
    np.save(folder / "x.npy", np.random.default_rng(0).random((4, 9)))
    done = run(
        "check",
        "check.toml",
        "--input",
        "x:x.npy",
        "--json",
        "--junit",
        "out.xml",
        "--rtol",
        "1e-3",
        cwd=folder,
    )
    (failure,) = json.loads(done.stdout)["failures"]
    assert (done.returncode, failure["kind"], failure["smallest"]["id"]) == (
        1,
        "unwritten",
        "fp64 at 1x6",
    )
    assert ElementTree.parse(folder / "out.xml").getroot().get("failures") == "1"
    again = run(*shlex.split(failure["repeat"])[1:], "--json", cwd=folder)
    assert [one["case"] for one in json.loads(again.stdout)["findings"]] == ["fp64 at 1x6"]


def test_the_command_includes_the_first_call_that_an_op_remembers(folder):
    words = ("my ops.py:remembers", "--input", "x:fp32:4/9", "--reference", "my ops.py:reference")
    (failure,) = json.loads(run("check", *words, "--json", cwd=folder).stdout)["failures"]
    assert "x:fp32:4/5" in failure["repeat"]
    assert run(*shlex.split(failure["repeat"])[1:], cwd=folder).returncode == 1


def test_a_passing_check_exits_0_and_is_timed(folder):
    done = run(
        "check",
        "my ops.py:double",
        "--input",
        "x:half:[3, 8]",
        "--reference=self",
        "-v",
        cwd=folder,
    )
    assert (done.returncode, "memcpy" in done.stdout) == (0, True)
    assert "values: there is no reference" in done.stdout


def test_an_ops_text_stays_text(folder):
    report = plugbench.check(f"{folder}/my ops.py:rude", [("x:fp16:4",)], "identity")
    assert "[red]x[/red]" in str(report)
    assert "\\<b>\\|" in report.to_markdown()
    suite = ElementTree.fromstring(report.to_junit())[0]
    assert "<b>|[red]x[/red] \ufffd ]]>" in suite.find("*/failure").get("message")
    assert int(suite.get("tests")) == len(suite.findall("testcase"))


def test_shapes_share_profiles_unless_they_are_first_empty_or_too_large():
    typed = "x:fp32:2x3/5x1/4x9/0x3/3000000x1/7"
    points = [p for p in sweep.points(arguments.options_of(print, [(typed,)])) if not p.edge]
    found = {point.shapes[0]: own for point, (own,) in profiles.shared(points).items()}
    assert found == dict.fromkeys([(5, 1), (4, 9)], Profile((2, 1), (2, 3), (5, 9)))
