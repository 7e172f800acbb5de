"""The notes of checks that passed. They are no warnings, since `-W error` would make those fail."""

from __future__ import annotations

import pytest

NOTE = "plugbench_note"
"""The name of a test's property. Properties reach xdist's controller, and JUnit files."""


def print_section(reporter: pytest.TerminalReporter) -> None:
    lines = [
        f"{report.nodeid}: {value}"
        for report in reporter.stats.get("passed", ())
        for name, value in getattr(report, "user_properties", ())
        if name == NOTE
    ]
    if lines:
        reporter.section("plugbench notes", yellow=True)
        reporter.line("\n".join(lines))
