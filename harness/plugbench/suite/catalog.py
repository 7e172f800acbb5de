"""The families' cases, the job of each, and how a pattern selects among cases."""

import contextlib
import functools
import importlib
import pkgutil
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from plugbench import suite
from plugbench.core import dtypes, setups
from plugbench.core.case import Case
from plugbench.core.errors import CannotRun, UsageError, did_you_mean
from plugbench.core.job import Job, Prediction, Settings, no_finding
from plugbench.core.ops import Variant
from plugbench.core.plan import Plan, Terms
from plugbench.properties import table
from plugbench.suite import baseline
from plugbench.suite.base import Family

CPU_MAX_TENSOR_BYTES = 384 << 20


@functools.cache
def all_families() -> dict[str, Family]:
    names = pkgutil.iter_modules(suite.__path__, f"{suite.__name__}.")
    modules = (importlib.import_module(found.name) for found in names)
    found = (module.FAMILY for module in modules if hasattr(module, "FAMILY"))
    return {f.name: f for f in sorted(found, key=lambda f: (f.needs_peer, not f.reported))}


def all_cases() -> list[Case]:
    """A worker keeps a second device open once it has needed one, so such cases go last."""
    cases = (case for family in all_families().values() for case in family.cases())
    return sorted(cases, key=needs_peer)


@functools.lru_cache(4)
def plan(case: Case, terms: Terms | None = None) -> Plan:
    """Without `terms`, on those of the case's set-up, and as if its host had every dtype."""
    family, terms = all_families()[case.family], terms or setups.of(case.host).terms
    arguments = (terms,) if family.reads_terms else ()
    own = family.plan(dtypes.parse(case.dtype), case.shape, *arguments)
    if case.variant == baseline.VARIANT:
        return baseline.plan_like(own)
    if terms == Terms():
        return own
    tensors = tuple(replace(tensor, noise=terms.noise) for tensor in own.tensors)
    return replace(own, tensors=tensors, terms=terms)


def predict(case: Case, given: Plan) -> Prediction:
    if case.variant == baseline.VARIANT:
        return no_finding(given)
    return all_families()[case.family].predict(case.variant, given)


def needs_peer(case: Case) -> bool:
    return all_families()[case.family].needs_peer or setups.of(case.host).peer_is_current


def job(case: Case, settings: Settings, *, on_gpu: bool) -> Job:
    own = plan(case, setups.of(case.host).terms)
    op = Variant(f"{case.family}/{case.variant}", all_families()[case.family].in_python(case))
    skip = {"repeats": "no variant has a fault that takes many launches to show"}
    if not _takes_fences(case, own):
        skip["fences"] = "they would only show what its other checks are predicted to"
    limit = None if on_gpu else own.cpu_max_tensor_bytes or CPU_MAX_TENSOR_BYTES
    return Job(
        case=case,
        op=baseline.OP if case.variant == baseline.VARIANT else op,
        plan=functools.partial(plan, case),
        predict=functools.partial(predict, case),
        skip=skip,
        probes=table.PROBES,
        needs_peer=needs_peer(case),
        max_tensor_bytes=settings.max_tensor_bytes or limit,
    )


def _takes_fences(case: Case, own: Plan) -> bool:
    if own.invalid or needs_peer(case):
        return False
    with contextlib.suppress(CannotRun):
        prediction = predict(case, own)
        return not (prediction.kinds & {"out-of-bounds", "crash"} or prediction.is_refused_by_cuda)
    return False


def baseline_of(case: Case) -> Case | None:
    """The `memcpy` case with the same traffic, if the family has one."""
    family = all_families()[case.family]
    copy = replace(case, variant=baseline.VARIANT, role="baseline", host="direct")
    return copy if baseline.VARIANT in family.variants and family.offers(copy) else None


def direct_twin_of(case: Case) -> Case | None:
    """The case that shows what an engine adds to the time of a variant that is right."""
    in_engine = setups.of(case.host).host == "engine" and len(plan(case).steps) == 1
    has_twin = in_engine and "direct" in all_families()[case.family].hosts
    return replace(case, host="direct") if has_twin and case.role != "faulty" else None


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(dtypes.respell(pattern))
    except re.error as error:
        raise UsageError(
            f"The pattern {pattern!r} is not a regular expression: {error}. "
            "Write `.*` for any text, as in 'tuned/.*/fp16'."
        ) from error


def select(cases: Sequence[Case], pattern: str = "", only_dtypes: Iterable[str] = ()) -> list[Case]:
    """The cases whose id the pattern is found in; UsageError if there are none."""
    regex = compile_pattern(pattern)
    wanted = {dtypes.parse(name).name for names in only_dtypes for name in names.split(",")}
    matched = [case for case in cases if regex.search(case.id)]
    if not matched:
        raise UsageError(no_match_message(pattern, cases))
    chosen = [case for case in matched if not wanted or case.dtype in wanted]
    if not chosen:
        present = " ".join(dict.fromkeys(case.dtype for case in matched))
        raise UsageError(
            f"No selected case has dtype {' or '.join(sorted(wanted))}. Use one of: {present}."
        )
    return chosen


def no_match_message(pattern: str, cases: Sequence[Case]) -> str:
    parts = {part for case in cases for part in case.id.split("/")}
    words = re.findall(r"[\w-]+", dtypes.respell(pattern))
    unknown = [word for word in words if not any(word in part for part in parts)]
    hint = next(filter(None, (did_you_mean(word, parts) for word in unknown)), "")
    known = " ".join(dict.fromkeys(case.dtype for case in cases))
    return (
        f"No case matches {pattern!r}.{hint} An id reads family/variant/host/dtype/shape, with "
        f"dtypes {known}; `plugbench list` shows them all."
    )
