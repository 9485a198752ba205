"""Rules turn measurements into findings. A rule is one module here, found by its `@rule`."""

import contextlib
import importlib
import pkgutil
from dataclasses import replace
from functools import cache, partial

from dltoolkit.analyses import all_analyses
from dltoolkit.common import plugins
from dltoolkit.common.errors import QueryError, suggest
from dltoolkit.common.plugins import PluginError, Plugins
from dltoolkit.diagnosis.edits import with_diffs
from dltoolkit.diagnosis.findings import Finding, Outlook, Skipped
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import failed_in_set_up, unseen_work
from dltoolkit.diagnosis.rules.base import MissingEvidenceError, Rule
from dltoolkit.diagnosis.rules.shared.explained import without_explained
from dltoolkit.diagnosis.rules.shared.gains import replayed
from dltoolkit.diagnosis.rules.shared.lowering import with_batch_limit
from dltoolkit.diagnosis.rules.shared.overlap import told_once, without_moot
from dltoolkit.diagnosis.rules.shared.settings import where_set
from dltoolkit.diagnosis.system_profilers import suited_fix, suited_step
from dltoolkit.store.catalog import Catalog


def all_rules() -> dict[str, Rule]:
    """Ours and those of plug-ins, by their ids."""
    return _rules(plugins.current())


@cache
def own_rules() -> dict[str, Rule]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    found = (value for module in modules for value in vars(module).values())
    return {value.id: value for value in found if isinstance(value, Rule)}


@cache
def _rules(added: Plugins) -> dict[str, Rule]:
    rules = dict(own_rules())
    for rule in plugins.declared(added, Rule):
        if rules.setdefault(rule.id, rule) is not rule:
            place = plugins.place(rule.judge)
            raise PluginError(f"{place}: another rule has the id {rule.id!r}. Choose another.")
    return rules


def checked_plugins() -> Plugins:
    """The current plug-ins, all loaded, so that a broken one stops a batch before it begins."""
    with contextlib.closing(Catalog([], all_analyses())) as catalog:
        _rules(catalog.plugins)
    return catalog.plugins


def get(rule_id: str) -> Rule:
    rules = all_rules()
    if rule_id not in rules:
        hint = suggest(rule_id, rules)
        raise QueryError(f"There is no rule {rule_id!r}.{hint} The rules: {', '.join(rules)}.")
    return rules[rule_id]


def apply(run: MeasuredRun) -> tuple[list[Finding], list[Skipped], Outlook | None]:
    """The findings, largest saving first; the rules that lacked evidence; and all fixes' gain."""
    proposed, skipped = propose(run)
    findings, outlook = replayed(
        run, proposed, partial(told_once, run, _rules(run.catalog.plugins))
    )
    findings = with_diffs(run, [where_set(run, with_batch_limit(run, f)) for f in findings])
    findings.sort(key=lambda f: (f.rule != "out-of-memory", -(f.saving_bytes or 0), f.rule))
    findings.sort(key=lambda f: -(f.saving_ns or 0))
    return findings, skipped, outlook


def propose(run: MeasuredRun) -> tuple[list[Finding], list[Skipped]]:
    """Every rule's findings with its own estimates, and the rules that lacked evidence."""
    said = run.catalog.each(partial(_judge, run), _rules(run.catalog.plugins).values())
    findings = [finding for found in said if isinstance(found, list) for finding in found]
    if unseen_work(run) or failed_in_set_up(run):
        findings = [finding for finding in findings if _is_of_job(finding)]
    findings = without_moot(without_explained(findings))
    return findings, [rule for rule in said if isinstance(rule, Skipped)]


def _is_of_job(finding: Finding) -> bool:
    """It holds whichever part of the job the trace has."""
    return finding.rule in ("out-of-memory", "gpu-unused") or "compiling_ns" in finding.evidence


def _judge(run: MeasuredRun, rule: Rule) -> list[Finding] | Skipped:
    with plugins.blaming(rule.judge):
        try:
            found = [replace(f, rule=rule.id, code=run.code_at(f.source)) for f in rule.judge(run)]
            return [suited_fix(run, finding) for finding in found]
        except MissingEvidenceError as missing:
            skipped = Skipped(rule.id, missing.reason, missing.how_to_record, rule.topic)
            return suited_step(run, skipped)
