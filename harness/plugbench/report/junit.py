"""A check as JUnit XML: a test case for each case, and a skipped one for each check not run."""

import re
from xml.etree import ElementTree

from plugbench.checking.results import ReportData
from plugbench.core.finding import CHECKS

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def as_junit(report: ReportData) -> str:
    suite = ElementTree.Element("testsuite", name=f"plugbench check {report.op}")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in vars(report.environment).items():
        if value is not None:
            ElementTree.SubElement(properties, "property", name=name, value=str(value))
    repeats = {id(case): one.repeat for one in report.failures for case in one.cases}

    def add(name: str) -> ElementTree.Element:
        return ElementTree.SubElement(suite, "testcase", classname=report.op, name=name)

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
    for name in dict.fromkeys([*CHECKS, *report.not_run]):
        if reasons := report.why_not_run(name):
            ElementTree.SubElement(add(f"check {name}"), "skipped", message="; ".join(reasons))
    for number, gap in enumerate(report.incomplete if not report.findings else (), 1):
        ElementTree.SubElement(add(f"incomplete {number}"), "error", message=gap)
    if report.notes:
        text = "\n".join(f"{note.kind}: {note.message}" for note in report.notes)
        if report.strict:
            ElementTree.SubElement(add("notes"), "failure", type="note", message=text)
        ElementTree.SubElement(suite, "system-out").text = text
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
