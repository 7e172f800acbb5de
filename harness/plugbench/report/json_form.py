"""Any report as JSON."""

import math
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from plugbench.checking.folders import FolderData
from plugbench.checking.results import Failure, ReportData, checks_in
from plugbench.checking.tree import ReportTree
from plugbench.comparing.results import CheckedPair, ComparedCase, ComparisonData, TimeRatio
from plugbench.core.records import set_fields
from plugbench.core.result import Environment
from plugbench.models.results import ModelData, NodeCheck, NodeRun, OutputError
from plugbench.properties.case_result import State
from plugbench.properties.table import PROPERTIES
from plugbench.report import engine_report
from plugbench.whole.attribution import PARTS, LayerChange
from plugbench.whole.results import Ceiling, EngineProfile, PluginCost, WholeData

_ATTRIBUTES = {
    ReportTree: "ok status incomplete notes accepted no_longer_found",
    ReportData: "op host interface tensorrt judged_by failures suspects not_run cases seconds "
    "environment",
    FolderData: "seconds",
    Failure: "smallest repeat",
    ModelData: "model checks runs outputs seconds",
    NodeRun: "node op_type inputs report",
    OutputError: "name",
    NodeCheck: "name op_type nodes report",
    ComparisonData: "old new cases geometric_means checks seconds",
    CheckedPair: "name old_is_reference old new objections known fixed is_unchanged",
    ComparedCase: "id check verdict fails reason times apart",
    TimeRatio: "ratio interval",
    WholeData: "old new shapes judged_by outputs times threshold_percent builder_noise costs "
    "other_changes difference_seconds rest_seconds ceilings seconds build_seconds environment",
    EngineProfile: "name seconds memory_bytes",
    PluginCost: "op_type changes",
    LayerChange: "node was_fused",
    Ceiling: "place time gain_seconds formats conversions_saved format_seconds",
}
"""Those that are keys under their own names."""
_STATES: tuple[State, ...] = ("passed", "failed", "not run")


def of(value: Any) -> Any:
    if names := " ".join(own for kind, own in _ATTRIBUTES.items() if isinstance(value, kind)):
        return of({name: getattr(value, name) for name in names.split()} | _derived(value))
    if hasattr(value, "to_json"):
        return value.to_json()
    if is_dataclass(value):
        return of(set_fields(value) if isinstance(value, Environment) else vars(value))
    if isinstance(value, Mapping):
        return {key: of(one) for key, one in value.items()}
    return list(map(of, value)) if isinstance(value, (list, tuple)) else value


def _derived(value: object) -> dict[str, Any]:
    match value:
        case ReportData():
            checks = {name: _tally(value, name) for name in PROPERTIES}
            device = value.environment.device
            return {"device": device, "findings": _findings(value), "checks": checks}
        case Failure(finding=finding, cases=cases):
            return {**of(finding), "cases": [c.id for c in cases], "shrunk": value.is_shrunk}
        case FolderData(children=files):
            reports = [{"name": own.label, "findings": [], **of(own)} for own in files]
            found = [{**one, "check": own.label} for own in files for one in _findings(own)]
            return {"checks": reports, "findings": found}
        case ModelData():
            swept = ((own.nodes[0], replace(own, runs=())) for own in value.checks)
            named = (*swept, *((run.node, run.report) for run in value.runs))
            each = ({**one, "node": name} for name, own in named for one in _findings(own))
            whole = ({**of(one), "case": None, "node": one.node} for one in value.objections)
            return {"findings": [*whole, *each]}
        case NodeCheck():
            return {"reason": value.gap}
        case NodeRun():
            return {"status": value.report.status, **_errors(value, "error error_so_far allowed")}
        case OutputError():
            return {"ok": value.error <= value.allowed, **_errors(value, "error allowed")}
        case ComparisonData():
            return {
                "threshold_percent": min(value.thresholds_percent, default=value.threshold),
                "environment": next(iter(value.environments), None),
            }
        case ComparedCase(result=result):
            return {
                "example": result.swept.point.example,
                "types": result.types,
                "shape": result.shape,
                "host_seconds": dict(zip(("old", "new"), value.host_seconds, strict=False)) or None,
                "busy": value.was_busy,
            }
        case WholeData():
            return {"findings": _findings(value), "checks": value.children}
        case EngineProfile():
            return {"layers": engine_report.layer_records(value)}
        case PluginCost() | LayerChange():
            parts = {"seconds": {part: value.seconds(part) for part in PARTS}, "total": value.total}
            return parts | ({"cause": value.cause} if isinstance(value, PluginCost) else {})
        case TimeRatio():
            return {name: one for name, one in set_fields(value).items() if name != "estimate"}
    return {}


def _findings(report: ReportTree) -> list[dict[str, Any]]:
    found = [{**of(one), "case": None} for node in report.walk() for one in node.objections]
    cases = (case for check in checks_in(report) for case in check.cases)
    return found + [{**of(one), "case": case.id} for case in cases for one in case.findings]


def _errors(value: object, names: str) -> dict[str, float | None]:
    """JSON has no infinity."""
    return {n: None if getattr(value, n) == math.inf else getattr(value, n) for n in names.split()}


def _tally(report: ReportData, check: str) -> dict[str, Any]:
    counts = {state.replace(" ", "_"): report.tally(check)[state] for state in _STATES}
    return {**counts, "reasons": report.why_not_run(check)}
