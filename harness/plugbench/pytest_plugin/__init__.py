"""The hooks that make pytest run check files.

pytest imports this in every run, of any project. So it loads nothing else until there is a check.
"""

from __future__ import annotations

from pathlib import Path

import pytest

from plugbench.pytest_plugin import notes
from plugbench.storage import recognition


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("plugbench", "plugbench's checks, in checks/**/*.toml")
    device = "In place of each check's own device: cpu, a GPU's number, or all for the least used."
    group.addoption("--plugbench-device", metavar="DEVICE", help=device)
    parser.addini("plugbench_device", device)
    group.addoption(
        "--plugbench-require-gpu",
        action="store_true",
        help="Make it an error, and no skip, if a check lacks its GPU.",
    )
    group.addoption("--plugbench-strict", action="store_true", help="Make notes fail too.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "plugbench: a group of cases from a check file")


if hasattr(pytest, "version_tuple"):  # pytest 6 would refuse to start with a hook of this form

    def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        is_named, root = parent.session.isinitpath(file_path), parent.config.rootpath
        if not recognition.is_check(file_path, is_named=is_named, root=root):
            return None
        from plugbench.pytest_plugin.nodes import CheckFile

        return CheckFile.from_parent(parent, path=file_path)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    notes.print_section(terminalreporter)
