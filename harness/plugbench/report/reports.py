"""The reports that the Python API returns, each with its formats."""

from typing import Any

from plugbench.checking.folders import FolderData
from plugbench.checking.results import ReportData
from plugbench.checking.tree import ReportTree
from plugbench.comparing.results import ComparisonData
from plugbench.models.results import ModelData
from plugbench.report import document, json_form, junit, outline, own_folders
from plugbench.report.dashboard import run_page
from plugbench.whole.results import WholeData


class WithFormats(ReportTree):
    def assert_ok(self) -> None:
        __tracebackhide__ = True  # pytest then points at the caller
        if not self.ok:
            raise AssertionError(str(self))

    def to_text(self, *, verbose: bool = False) -> str:
        return document.as_text(outline.write_up(self, verbose=verbose))

    def to_markdown(self, *, verbose: bool = False) -> str:
        blocks = outline.write_up(self, verbose=verbose)
        return document.as_markdown(own_folders.cut_in(blocks, own_folders.node_names(self)))

    def to_json(self) -> dict[str, Any]:
        return dict(json_form.of(self))

    def to_junit(self) -> str:
        return junit.of_report(self)

    def to_html(self) -> str:
        return run_page.of_report(self)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {outline.summary(self)}>"


class Report(ReportData, WithFormats):
    """`status`, `ok`, `findings`, `notes`, `failures`, `cases` and `suspects`. It prints itself."""


class ModelReport(ModelData, WithFormats):
    """`status`, `ok`, `findings`, `incomplete`, `notes` and `checks`. It prints itself."""


class FolderReport(FolderData, WithFormats):
    """`status`, `ok`, `findings`, `incomplete`, and a child for each file. It prints itself."""


class WholeReport(WholeData, WithFormats):
    """`status`, `ok`, `findings`, `times`, `costs`, `ceilings`, `old`, `new`. It prints itself."""


class ComparisonReport(ComparisonData, WithFormats):
    """`status`, `ok`, `cases`, `geometric_means`, `incomplete` and `checks`. It prints itself."""
