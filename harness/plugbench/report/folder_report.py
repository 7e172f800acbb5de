"""The parts of a report that only several check files have."""

from plugbench.checking.folders import FolderData
from plugbench.checking.results import ReportData
from plugbench.checking.tree import ReportTree
from plugbench.report import check_report, model_report
from plugbench.report.document import Table, filled_table


def overview(report: FolderData) -> Table:
    return filled_table(list(map(_row, report.children)), elastic=("judged by", "time"))


def _row(check: ReportTree) -> dict[str, str]:
    row = {"check": check.label, "verdict": model_report.STATUSES[check.status]}
    if not isinstance(check, ReportData):
        return row
    return row | {
        "cases": str(len(check.ran)),
        "findings": check_report.kinds(check),
        "accepted": ", ".join(dict.fromkeys(one.finding.kind for one in check.accepted)),
        "judged by": check_report.judge_of(check),
        "time": "" if check.findings else model_report.time_of([check]),
    }
