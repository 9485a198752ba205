"""Rules turn measurements into findings. A rule is one module here, found by its `@rule`."""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache, partial

from dltoolkit.common.errors import QueryError, suggest
from dltoolkit.diagnosis.findings import Finding, Outlook, Skipped
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import MissingEvidenceError, Rule
from dltoolkit.diagnosis.rules.shared.gains import replayed
from dltoolkit.diagnosis.rules.shared.overlap import told_once, without_moot


@cache
def all_rules() -> dict[str, Rule]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    found = (value for module in modules for value in vars(module).values())
    return {value.id: value for value in found if isinstance(value, Rule)}


def get(rule_id: str) -> Rule:
    rules = all_rules()
    if rule_id not in rules:
        hint = suggest(rule_id, rules)
        raise QueryError(f"There is no rule {rule_id!r}.{hint} The rules: {', '.join(rules)}.")
    return rules[rule_id]


def apply(run: MeasuredRun) -> tuple[list[Finding], list[Skipped], Outlook | None]:
    """The findings, largest saving first; the rules that lacked evidence; and all fixes' gain."""
    proposed, skipped = propose(run)
    findings, outlook = replayed(run, proposed, partial(told_once, run, all_rules()))
    findings.sort(key=lambda f: (-(f.saving_ns or 0), -(f.saving_bytes or 0), f.rule))
    return findings, skipped, outlook


def propose(run: MeasuredRun) -> tuple[list[Finding], list[Skipped]]:
    """Every rule's findings with its own estimates, and the rules that lacked evidence."""
    said = run.catalog.each(partial(_judge, run), all_rules().values())
    findings = [finding for found in said if isinstance(found, list) for finding in found]
    return without_moot(findings), [rule for rule in said if isinstance(rule, Skipped)]


def _judge(run: MeasuredRun, rule: Rule) -> list[Finding] | Skipped:
    try:
        return [replace(f, rule=rule.id, code=run.code_at(f.source)) for f in rule.judge(run)]
    except MissingEvidenceError as missing:
        return Skipped(rule.id, missing.reason, missing.how_to_record, rule.topic)
