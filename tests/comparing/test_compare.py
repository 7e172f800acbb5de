"""`compare` of callables on cpu: what is verified, what gets a ratio, and the exit status."""

import json
from xml.etree import ElementTree

import pytest

import commands
import plugbench
import rivals
from commands import SUPPORT
from plugbench.comparing import timing
from plugbench.execute import pairing
from plugbench.measure.turns import Pairs
from plugbench.properties.table import TRIALS

X = [("x:fp32:4x64",)]


def compare(old, new, examples=X, reference=None, **options):
    return plugbench.compare(old, new, examples, reference, "cpu", **{"skip": TRIALS, **options})


def command(old, new, *more, cwd=SUPPORT):
    ops = f"rivals.py:{old}", f"rivals.py:{new}"
    return commands.plugbench("compare", *ops, "--input", "x:fp32:4x64", *more, cwd=cwd)


def test_a_slower_op_fails_with_its_ratio_in_every_form(tmp_path):
    done = command("quick", "slow", "--json", "--junit", tmp_path / "out.xml")
    report = json.loads(done.stdout)
    (case,) = report["cases"]
    cold = case["times"]["cold"]
    assert (done.returncode, report["status"], case["verdict"]) == (1, "slower", "slower")
    assert report["threshold_percent"] == 10
    assert not case["apart"] or "another time" in case["apart"]  # a core may wake up slowly
    assert 2 < cold["interval"][0] <= cold["ratio"] <= cold["interval"][1]
    assert cold["old_seconds"] < 0.002 < cold["new_seconds"]
    assert report["geometric_means"]["cold"]["ratio"] == pytest.approx(cold["ratio"])
    failures = ElementTree.parse(tmp_path / "out.xml").findall(".//failure")
    assert [one.get("type") for one in failures] == ["slower"]


def test_a_faster_op_passes_and_its_markdown_has_a_table():
    done = command("slow", "returns", "--markdown", "--reference", "rivals.py:doubled")
    assert done.returncode == 0, done.stderr
    assert "| fp32 at 4x64 | cold |" in done.stdout
    assert "| faster |" in done.stdout


def test_a_slowdown_within_the_threshold_is_named_and_passes():
    report = compare(rivals.quick, rivals.slow, threshold=1e9)
    assert (report.status, report.cases[0].verdict) == ("passed", "slower")


def test_each_case_has_a_ratio_and_they_have_a_geometric_mean():
    report = compare(rivals.slow, rivals.quick, [("x:fp16,fp32:Bx8",)], sizes={"B": [1, 2]})
    assert [case.verdict for case in report.cases] == ["faster"] * 4
    assert "geometric mean" in str(report)
    report.assert_ok()


@pytest.mark.parametrize("reference", [rivals.doubled, None])
@pytest.mark.parametrize("new", [rivals.half_written, rivals.two_percent_high])
def test_a_wrong_new_op_is_faulty_and_gets_no_ratio(new, reference):
    report = compare(rivals.quick, new, reference=reference)
    assert (report.status, report.cases, report.geometric_means) == ("faulty", [], {})
    assert 'type="faulty"' in report.to_junit()


@pytest.mark.parametrize("reference", [rivals.doubled, None])
def test_a_fault_at_a_shape_that_is_not_timed_is_found_too(reference):
    report = compare(rivals.quick, rivals.wrong_at_odd_sizes, [("x:fp32:N",)], reference, max_mib=1)
    assert (report.status, report.cases) == ("faulty", [])


def test_a_wrong_old_op_loses_the_ratio_of_its_case_and_leaves_it_incomplete():
    report = compare(
        rivals.wrong_in_fp16, rivals.quick, [("x:fp16,fp32:64",)], rivals.doubled, threshold=1e9
    )
    assert (report.status, [bool(case.times) for case in report.cases]) == (
        "incomplete",
        [False, True],
    )
    assert "OLD is faulty. unwritten" in report.incomplete[0]


def test_a_wrong_old_op_is_no_reference():
    report = compare(rivals.half_written, rivals.quick)
    assert (report.status, report.cases) == ("incomplete", [])
    assert "Give --reference" in report.incomplete[0]


@pytest.mark.parametrize("dtypes", ["fp16", "fp16,fp32", "bf16,fp16"])
def test_ops_that_round_differently_agree(dtypes):
    wide = lambda x: x.astype("float32").sum(-1).astype(x.dtype)  # noqa: E731
    report = compare(wide, rivals.summed_backwards, [(f"x:{dtypes}:16x512",)], threshold=1e9)
    assert report.status == "passed", report


def test_outputs_of_another_shape_are_named():
    report = compare(rivals.returns, rivals.row_sums)
    assert report.status == "faulty"
    told = " ".join(str(report).split())
    assert "it returned the shape [4] for" in told
    assert "OLD's outputs are fp32 4x64." in told


def test_an_op_that_returns_and_one_that_fills_share_the_stated_outputs():
    def fills(inputs, outputs, stream):
        outputs[0][...] = inputs[0].sum(-1)

    assert compare(fills, rivals.row_sums, outputs=["y:fp32:4"], threshold=1e9).status == "passed"


def test_outputs_of_another_type_are_named():
    report = compare(rivals.returns, rivals.widened, [("x:fp16:4x64",)], rivals.doubled)
    assert report.status == "incomplete"
    assert "OLD gives fp16 4x64, and NEW fp32 4x64" in report.incomplete[0]


def test_an_op_that_remembers_its_result_gets_no_ratio():
    kept = {}

    def remembers(inputs, outputs, stream):
        if (key := inputs[0].tobytes()) not in kept:
            rivals.slow(inputs, outputs, stream)
            kept[key] = outputs[0].copy()
        outputs[0][...] = kept[key]

    report = compare(rivals.slow, remembers, reference=rivals.doubled)
    assert (report.status, report.cases[0].times) == ("incomplete", {})
    assert "remember" in report.incomplete[0]


def test_both_ops_are_given_the_same_buffers():
    seen = {"old": [], "new": []}

    def recording(name):
        def op(inputs, outputs, stream):
            seen[name][:] = inputs[0].ctypes.data, outputs[0].ctypes.data
            rivals.slow(inputs, outputs, stream)

        return op

    compare(recording("old"), recording("new"))
    assert seen["old"] == seen["new"] != []


def test_a_busy_gpu_gives_unsure_and_never_same(monkeypatch):
    in_turns = pairing.in_turns
    monkeypatch.setattr(pairing, "in_turns", lambda *a: in_turns(*a)._replace(was_busy=True))
    report = compare(rivals.quick, rivals.quick)
    assert (report.status, report.cases[0].verdict) == ("incomplete", "unsure")
    assert report.geometric_means["cold"].verdict == "unsure"
    assert "Another process had work on the GPU" in report.incomplete[0]


@pytest.mark.parametrize(
    ("ratio", "noise", "seconds", "status", "samples_on"),
    [
        (1.0, 1.01, 15, "passed", False),
        (1.0, 1.5, 15, "passed", True),
        (1.3, 1.5, 15, "slower", True),
        (1.3, 1.5, 0, "incomplete", False),
    ],
)
def test_sampling_goes_on_until_a_slowdown_is_shown_or_ruled_out(
    monkeypatch, ratio, noise, seconds, status, samples_on
):
    turns = [(1.0, ratio * noise), (1.0, ratio / noise)] * 4
    monkeypatch.setattr(pairing, "in_turns", lambda *_: pairing.PairTimes({"cold": Pairs(turns)}))
    monkeypatch.setattr(timing, "_MORE_SECONDS_A_CASE", seconds)
    report = compare(lambda x: x + x, lambda x: 2 * x)
    assert (report.status, report.cases[0].times["cold"].pairs > 8) == (status, samples_on)
    assert ("10% cannot be ruled out" in report.to_junit()) == (status == "incomplete")


def test_two_torch_functions(torch):
    report = compare(
        lambda x: torch.softmax(x, -1), lambda x: torch.log_softmax(x, -1).exp(), threshold=1e9
    )
    assert (report.status, len(report.cases)) == ("passed", 1)


def test_two_check_files_keep_their_own_ops_and_share_new_s_inputs(tmp_path):
    for name, shape in (("slow", "9"), ("quick", "2x8")):
        text = f'op = "{SUPPORT}/rivals.py:{name}"\ninputs = ["x:fp32:{shape}"]\nbuild = "false"\n'
        (tmp_path / f"{name}.toml").write_text(text)
    done = commands.plugbench("compare", "slow.toml", "quick.toml", "--json", cwd=tmp_path)
    assert [(c["shape"], c["verdict"]) for c in json.loads(done.stdout)["cases"]] == [
        ("2x8", "faster")
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("rivals.py:quick", "rivals.py:slow"), "There is no input"),
        (("rivals.py:absent", "rivals.py:slow", "--input", "x:fp32:4"), "OLD: "),
        (
            ("rivals.py:quick", "rivals.py:slow", "--input", "x:fp32:4", "--threshold", "-1"),
            "threshold",
        ),
        (
            ("rivals.py:quick", "rivals.py:slow", "--input", "x:fp32:4", "--skip", "timing"),
            "needs `timing`",
        ),
        (("main", "HEAD"), "--revisions"),
        (("liba.so", "libb.so", "--input", "x:fp32:4"), "Give --plugin"),
    ],
)
def test_bad_usage_says_why(words, message):
    done = commands.plugbench("compare", *words, cwd=SUPPORT)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_function_that_now_declines_a_shape_has_dropped_it(tmp_path):
    for name, guard in {"old": "False", "new": "not x.size"}.items():
        (tmp_path / f"{name}.py").write_text(
            f"def run(x):\n    if {guard}:\n        raise ValueError('empty')\n    return x + 0\n"
        )
    ops = (f"{tmp_path}/{name}.py:run" for name in ("old", "new"))
    report = compare(*ops, [("x:fp32:N",)], "identity", max_mib=1)
    assert [one.kind for one in report.findings] == ["dropped"]
