"""A check or a comparison as JUnit XML, with a test case for each case."""

import re
from collections.abc import Mapping
from xml.etree import ElementTree

from plugbench.checking.results import ReportData
from plugbench.comparing.results import ComparisonData, TimeRatio
from plugbench.core.result import Environment
from plugbench.models.results import ModelData
from plugbench.properties.table import PROPERTIES
from plugbench.report import compare_report

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _suite(name: str, environment: Environment | None) -> ElementTree.Element:
    suite = ElementTree.Element("testsuite", name=name)
    properties = ElementTree.SubElement(suite, "properties")
    for key, value in vars(environment).items() if environment else ():
        if value is not None:
            ElementTree.SubElement(properties, "property", name=key, value=str(value))
    return suite


def as_junit(report: ReportData) -> str:
    suite = _suite(f"plugbench check {report.op}", report.environment)
    _add_check(suite, report.op, report)
    return _document(suite, report.seconds)


def of_model(report: ModelData) -> str:
    environment = next((own.environment for _, own in report.reports), None)
    suite = _suite(f"plugbench check {report.model}", environment)
    for title, own in report.reports:
        _add_check(suite, title, own)
    problems = [(f"incomplete {n}", "error", gap) for n, gap in enumerate(report.unchecked, 1)]
    problems += [("notes", "failure", "\n".join(report.notes))] * report.fails_on_notes
    for name, kind, message in problems:
        case = ElementTree.SubElement(suite, "testcase", classname=report.model, name=name)
        ElementTree.SubElement(case, kind, message=message)
    return _document(suite, report.seconds)


def _add_check(suite: ElementTree.Element, title: str, report: ReportData) -> None:
    """It also has a skipped test case for each check that was not run."""
    repeats = {id(case): one.repeat for one in report.failures for case in one.cases}

    def add(name: str) -> ElementTree.Element:
        return ElementTree.SubElement(suite, "testcase", classname=title, name=name)

    several = len({case.swept.point.example for case in report.cases}) > 1
    for case in report.cases:
        element = add(f"example {case.swept.point.example}: " * several + case.id)
        if case.outcome.verdict == "skipped":
            ElementTree.SubElement(element, "skipped", message=str(case.outcome.reason))
        elif case.findings:
            first = case.findings[0]
            failure = ElementTree.SubElement(
                element, "failure", type=first.kind, message=first.message
            )
            lines = [f"{finding.kind}: {finding.message}" for finding in case.findings]
            failure.text = "\n".join([*lines, f"To repeat it: {repeats[id(case)]}"])
    for name in dict.fromkeys([*PROPERTIES, *report.not_run]):
        if reasons := report.why_not_run(name):
            ElementTree.SubElement(add(f"check {name}"), "skipped", message="; ".join(reasons))
    for number, gap in enumerate(report.incomplete if not report.findings else (), 1):
        ElementTree.SubElement(add(f"incomplete {number}"), "error", message=gap)
    if report.notes:
        text = "\n".join(f"{note.kind}: {note.message}" for note in report.notes)
        if report.strict:
            ElementTree.SubElement(add("notes"), "failure", type="note", message=text)
        ElementTree.SubElement(suite, "system-out").text = text


def of_comparison(report: ComparisonData) -> str:
    suite = _suite(
        f"plugbench compare {report.old} {report.new}", next(iter(report.environments), None)
    )

    def add(name: str, result: str | None = None, **details: str) -> ElementTree.Element:
        element = ElementTree.SubElement(suite, "testcase", classname=report.new, name=name)
        if result:
            ElementTree.SubElement(element, result, details)
        return element

    def add_times(name: str, times: Mapping[str, TimeRatio]) -> None:
        told = "; ".join(
            f"{n}: {t.verdict}, {compare_report.ratio_text(t)}" for n, t in times.items()
        )
        if any(time.fails for time in times.values()):
            element = add(name, "failure", type="slower", message=told)
        else:
            is_unsure = any(time.verdict == "unsure" for time in times.values())
            element = add(name, "skipped" if is_unsure else None, message=told)
        ElementTree.SubElement(element, "system-out").text = told

    for pair in report.checks:
        name = f"{compare_report.prefix(pair.name)}NEW is right"
        if faults := [text for text, _ in compare_report.fault_lines(pair)]:
            add(name, "failure", type="faulty", message="\n".join(faults))
        elif pair.new and pair.new.ok and (pair.old_is_reference or pair.cases or not pair.old):
            add(name)
    several = len({case.result.swept.point.example for case in report.cases}) > 1
    for case in report.cases:
        name = f"example {case.result.swept.point.example}: " * several + case.id
        if case.times:
            add_times(name, case.times)
        else:
            add(name, "skipped", message=str(case.reason))
    if sum(bool(case.times) for case in report.cases) > 1:
        add_times("geometric mean", report.geometric_means)
    for number, gap in enumerate(report.incomplete, 1):
        add(f"incomplete {number}", "error", message=gap)
    return _document(suite, report.seconds)


def of_error(why: str) -> str:
    """For a check that ended with no verdict."""
    suite = ElementTree.Element("testsuite", name="plugbench check")
    case = ElementTree.SubElement(suite, "testcase", classname="plugbench", name="check")
    ElementTree.SubElement(case, "error", message=why)
    return _document(suite, 0)


def _document(suite: ElementTree.Element, seconds: float) -> str:
    root = ElementTree.Element("testsuites")
    root.append(suite)
    counts = {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }
    for element in (root, suite):
        element.attrib.update(
            {name: str(len(suite.findall(path))) for name, path in counts.items()}
        )
        element.set("time", str(seconds))
    ElementTree.indent(root)
    # With character references, it reads alike in whatever encoding it is saved.
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0"?>\n{text.encode("ascii", "xmlcharrefreplace").decode()}\n'
