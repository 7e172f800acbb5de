"""Any report as JUnit XML, with a test case for each case."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from plugbench.checking.phrases import labelled
from plugbench.checking.results import ReportData, checks_in
from plugbench.checking.tree import ReportTree
from plugbench.comparing.results import MEAN, ComparisonData, TimeRatio
from plugbench.models.results import ModelData, NodeCheck, NodeRun
from plugbench.properties.case_result import CheckResult
from plugbench.properties.table import PROPERTIES
from plugbench.report import document, known_findings, outline, own_folders
from plugbench.spec.acceptance import Accepted
from plugbench.whole.results import WholeData

_WHOLE = "the whole model"
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def of_report(report: ReportTree) -> str:
    name = f"check {report.label}"
    if isinstance(report, ComparisonData):
        name = f"compare {report.old} {report.new}"
    elif isinstance(report, WholeData):
        name = f"compare --whole {report.label}"
    suite = Element("testsuite", name=f"plugbench {name}")
    properties = SubElement(suite, "properties")
    for check in checks_in(report)[:1]:
        for key, value in vars(check.environment).items():
            if value is not None:
                SubElement(properties, "property", name=key, value=str(value))
    suite.extend(list(_tests(report, report.label)))
    if told := [*report.all_notes, *known_findings.to_drop(report)]:
        SubElement(suite, "system-out").text = "\n".join(told)
    return _document(suite, report.seconds, own_folders.node_names(report))


def of_error(why: str) -> str:
    """For a check that ended with no verdict."""
    suite = Element("testsuite", name="plugbench check")
    suite.append(_test("plugbench", "check", "error", why))
    return _document(suite, 0)


def _test(owner: str, name: str, result: str = "", message: str = "", **more: str) -> Element:
    """It has passed, unless `result` is `skipped`, `failure` or `error`."""
    test = Element("testcase", classname=owner, name=name)
    if result:
        SubElement(test, result, more, message=message)
    return test


def _of_accepted(owner: str, name: str, accepted: Sequence[Accepted]) -> Element:
    """As pytest writes an expected failure."""
    told = " ".join(known_findings.lines(accepted))
    return _test(owner, name, "skipped", f"Accepted: {told}", type="accepted")


def _objections(node: ReportTree, owner: str) -> Iterator[Element]:
    for number, one in enumerate((one for one in node.own_accepted if not one.case), 1):
        yield _of_accepted(owner, f"accepted {number}", [one])
    for number, found in enumerate(node.objections, 1):
        name = _WHOLE if found.kind == "wrong-values" else f"{found.kind} {number}"
        yield _test(owner, name, "failure", found.message, type=found.kind)
    if (
        isinstance(node, (ModelData, WholeData))
        and node.outputs
        and not any(one.kind == "wrong-values" for one in node.objections)
        and all(one.error <= one.allowed for one in node.outputs)
    ):
        yield _test(owner, _WHOLE)


def _of_run(run: NodeRun, owner: str) -> Element:
    report = run.report
    if report.ok and report.accepted:
        return _of_accepted(owner, run.name, report.accepted)
    if not report.findings:
        return _test(owner, run.name, "error" if report.gaps else "", " ".join(report.gaps))
    first = report.findings[0]
    test = _test(owner, run.name, "failure", first.message, type=first.kind)
    test[0].text = document.as_text(outline.faults(report))
    return test


def _tests(node: ReportTree, owner: str) -> Iterator[Element]:
    gaps: Sequence[str]
    owner = node.title if isinstance(node, NodeCheck) else owner
    yield from _objections(node, owner)
    match node:
        case ReportData():
            yield from _of_check(node, owner)
            gaps = [] if node.findings else node.gaps
        case ComparisonData():
            owner, gaps = node.new, node.incomplete
            yield from _of_comparison(node)
        case NodeCheck():
            yield from () if node.report is None else _tests(node.report, owner)
            yield from (_of_run(run, owner) for run in node.runs)
            gaps = []  # the model has them
        case _:
            if isinstance(node, WholeData) and node.times:
                yield _of_times(owner, "the engine's time", node.times)
            yield from (test for child in node.children for test in _tests(child, child.label))
            gaps = node.unchecked if isinstance(node, ModelData) else node.gaps
    for number, gap in enumerate(gaps, 1):
        yield _test(owner, f"incomplete {number}", "error", gap)
    if node.fails_on_notes:
        yield _test(owner, "notes", "failure", "\n".join(node.all_notes), type="note")


def _prefixes(cases: Sequence[CheckResult]) -> list[str]:
    """Two examples may have the same types and shape."""
    examples = [case.swept.point.example for case in cases]
    are_several = len(set(examples)) > 1
    return [f"example {number}: " if are_several else "" for number in examples]


def _of_check(report: ReportData, owner: str) -> Iterator[Element]:
    """It also has a skipped test case for each check that was not run."""
    repeats = {id(case): one.repeat for one in report.failures for case in one.cases}
    for prefix, case in zip(_prefixes(report.cases), report.cases, strict=True):
        name, verdict = prefix + case.id, case.outcome.verdict
        if verdict == "skipped":
            yield _test(owner, name, "skipped", str(case.outcome.reason))
        elif verdict == "unjudged":
            yield _test(owner, name, "skipped", "No reference judged its values.")
        elif case.findings:
            first = case.findings[0]
            test = _test(owner, name, "failure", first.message, type=first.kind)
            lines = [f"{finding.kind}: {finding.message}" for finding in case.findings]
            test[0].text = "\n".join([*lines, f"To repeat it: {repeats[id(case)]}"])
            yield test
        elif case.accepted:
            yield _of_accepted(owner, name, case.accepted)
        else:
            yield _test(owner, name)
    for name in dict.fromkeys([*PROPERTIES, *report.not_run]):
        if reasons := report.why_not_run(name):
            yield _test(owner, f"check {name}", "skipped", "; ".join(reasons))


def _of_comparison(report: ComparisonData) -> Iterator[Element]:
    for pair in report.checks:
        yield from _objections(pair, pair.name or report.new)
        if pair.is_unchanged:
            yield _test(report.new, pair.label, "skipped", "Nothing that it uses has changed.")
        for new in pair.children:
            word = "consistent" if new.judged_by == "self" else "right"
            name = labelled(pair.name, f"NEW is {word}")
            if new.status == "faulty":
                told = document.as_text([*outline.faults(new), *outline.faults(pair)])
                yield _test(report.new, name, "failure", told, type="faulty")
            elif new.ok and new.accepted:
                yield _of_accepted(report.new, name, new.accepted)
            elif new.ok and (pair.old_is_reference or pair.cases or pair.old is None):
                yield _test(report.new, name)
    prefixes = _prefixes([case.result for case in report.cases])
    for prefix, case in zip(prefixes, report.cases, strict=True):
        if case.times:
            yield _of_times(report.new, prefix + case.id, case.times)
        else:
            yield _test(report.new, prefix + case.id, "skipped", str(case.reason))
    if len(report.timed) > 1:
        yield _of_times(report.new, MEAN, report.geometric_means)


def _of_times(owner: str, name: str, times: Mapping[str, TimeRatio]) -> Element:
    told = "; ".join(
        f"{kind}: {t.verdict}, {t.ratio:.3f} ({t.interval[0]:.3f} to {t.interval[1]:.3f})"
        for kind, t in times.items()
    )
    if any(time.fails for time in times.values()):
        test = _test(owner, name, "failure", told, type="slower")
    else:
        is_unsure = any(time.verdict == "unsure" for time in times.values())
        test = _test(owner, name, "skipped" if is_unsure else "", told)
    SubElement(test, "system-out").text = told
    return test


def _document(suite: Element, seconds: float, node_names: Collection[str] = ()) -> str:
    for element in suite.iter():
        element.attrib = {key: own_folders.cut(one, node_names) for key, one in element.items()}
        if element.text and (text := own_folders.cut(element.text, node_names)) != element.text:
            element.text = f"{text}\n{own_folders.FILL_IN}"
    totals = {
        "tests": len(suite.findall("testcase")),
        "failures": len(suite.findall("*/failure")),
        "errors": len(suite.findall("*/error")),
        "skipped": len(suite.findall("*/skipped")),
        "time": seconds,
    }
    suite.attrib.update({name: str(total) for name, total in totals.items()})
    root = Element("testsuites", {name: str(total) for name, total in totals.items()})
    root.append(suite)
    ElementTree.indent(root)
    # With character references, it reads alike in whatever encoding it is saved.
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0"?>\n{text.encode("ascii", "xmlcharrefreplace").decode()}\n'
