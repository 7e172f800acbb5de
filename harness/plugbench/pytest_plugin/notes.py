"""The notes of checks that do not fail. They are no warnings, which `-W error` would make fail."""

from __future__ import annotations

import pytest

NOTE = "plugbench_note"
"""The name of a test's property. Properties reach xdist's controller, and JUnit files."""


def print_section(reporter: pytest.TerminalReporter) -> None:
    lines = [
        f"{report.nodeid}: {value}"
        for outcome in ("passed", "xfailed", "skipped")
        for report in reporter.stats.get(outcome, ())
        for name, value in getattr(report, "user_properties", ())
        if name == NOTE
    ]
    if lines:
        reporter.section("plugbench notes", yellow=True)
        reporter.line("\n".join(lines))
