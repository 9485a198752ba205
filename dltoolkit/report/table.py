"""Findings as the SQL table `findings`."""

import json
from collections.abc import Sequence

from dltoolkit.database import empty, literal
from dltoolkit.report.model import Summary
from dltoolkit.schema import FINDINGS


def findings_select(summaries: Sequence[Summary]) -> str:
    selects = [empty(FINDINGS.types)]
    for summary in summaries:
        for finding in summary.findings:
            source = vars(finding.source) if finding.source else {}
            values = vars(finding) | {f"source_{key}": value for key, value in source.items()}
            values |= {"run_id": summary.run_id, "evidence": json.dumps(finding.evidence)}
            values["source"] = json.dumps(source) if source else None
            row = (
                f"{literal(values.get(name))}::{type_}" for name, type_ in FINDINGS.types.items()
            )
            selects.append(f"SELECT {', '.join(row)}")
    return " UNION ALL ".join(selects)
