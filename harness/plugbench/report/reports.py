"""The reports that the Python API returns, each with its formats."""

import io
from collections.abc import Iterable

from rich.console import Console

from plugbench.checking.results import ReportData
from plugbench.comparing.results import ComparisonData
from plugbench.models.results import ModelData
from plugbench.report import check_report, compare_report, document, junit, model_report
from plugbench.report.dashboard import run_page


class Report(ReportData):
    """`status`, `ok`, `findings`, `notes`, `failures`, `cases` and `suspects`. It prints itself."""

    def assert_ok(self) -> None:
        __tracebackhide__ = True  # pytest then points at the caller
        if not self.ok:
            raise AssertionError(
                f"{check_report.summary(self)}\n\n{_as_text(check_report.failures(self))}"
            )

    def to_markdown(self) -> str:
        return document.as_markdown(check_report.write_up(self, verbose=True))

    def to_junit(self) -> str:
        return junit.as_junit(self)

    def to_html(self) -> str:
        return run_page.of_checks(self.op, [(self.op, self)])

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return _as_text(check_report.write_up(self))

    def __repr__(self) -> str:
        return f"<Report of {check_report.summary(self)}>"


class ModelReport(ModelData):
    """`status`, `ok`, `findings`, `incomplete`, `notes` and `checks`. It prints itself."""

    def assert_ok(self) -> None:
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(
                f"{model_report.summary(self)}\n\n{_as_text(model_report.failures(self))}"
            )

    def to_markdown(self) -> str:
        return document.as_markdown(model_report.write_up(self, verbose=True))

    def to_junit(self) -> str:
        return junit.of_model(self)

    def to_html(self) -> str:
        return run_page.of_checks(
            self.model, self.reports, self.unchecked, self.notes, fails_on_notes=self.fails_on_notes
        )

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return _as_text(model_report.write_up(self))

    def __repr__(self) -> str:
        return f"<ModelReport of {model_report.summary(self)}>"


class ComparisonReport(ComparisonData):
    """`status`, `ok`, `cases`, `geometric_means`, `incomplete` and `checks`. It prints itself."""

    def assert_ok(self) -> None:
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def to_markdown(self) -> str:
        return document.as_markdown(compare_report.write_up(self))

    def to_junit(self) -> str:
        return junit.of_comparison(self)

    def to_html(self) -> str:
        return run_page.of_comparison(self)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return _as_text(compare_report.write_up(self))

    def __repr__(self) -> str:
        return f"<ComparisonReport of {compare_report.summary(self)}>"


def _as_text(blocks: Iterable[document.Block]) -> str:
    text = io.StringIO()
    out = Console(
        file=text,
        width=100,
        markup=False,
        emoji=False,
        color_system=None,
        soft_wrap=True,
        force_jupyter=False,
    )
    document.print_blocks(out, blocks)
    return text.getvalue().rstrip()
