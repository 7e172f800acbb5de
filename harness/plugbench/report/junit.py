"""A check as JUnit XML: a test case for each case, and a skipped one for each check not run."""

import re
from xml.etree import ElementTree

from plugbench.checking.outcomes import CHECKS, Checked

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def as_junit(checked: Checked) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=f"plugbench check {checked.op}")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in vars(checked.environment).items():
        if value is not None:
            ElementTree.SubElement(properties, "property", name=name, value=str(value))
    repeats = {id(case): one.repeat for one in checked.failures for case in one.cases}

    def add(name: str) -> ElementTree.Element:
        return ElementTree.SubElement(suite, "testcase", classname=checked.op, name=name)

    several = len({case.variation.point.example for case in checked.cases}) > 1
    for case in checked.cases:
        element = add(f"example {case.variation.point.example}: " * several + case.id)
        if case.outcome.verdict == "skipped":
            ElementTree.SubElement(element, "skipped", message=str(case.outcome.reason))
        elif case.findings:
            first = case.findings[0]
            failure = ElementTree.SubElement(
                element, "failure", type=first.kind, message=first.message
            )
            lines = [f"{finding.kind}: {finding.message}" for finding in case.findings]
            failure.text = "\n".join([*lines, f"To repeat it: {repeats[id(case)]}"])
    for name in dict.fromkeys([*CHECKS, *checked.not_run]):
        if reasons := checked.why_not_run(name):
            ElementTree.SubElement(add(f"check {name}"), "skipped", message="; ".join(reasons))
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
        element.set("time", str(checked.seconds))
    ElementTree.indent(root)
    # With character references, it reads alike in whatever encoding it is saved.
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0"?>\n{text.encode("ascii", "xmlcharrefreplace").decode()}\n'
