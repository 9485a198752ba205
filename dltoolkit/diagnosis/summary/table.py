"""Findings as rows of the SQL table `findings`."""

from dltoolkit.db.database import Row
from dltoolkit.diagnosis.summary.model import Summary
from dltoolkit.store.schema import FINDINGS


def finding_rows(summary: Summary) -> list[Row]:
    rows = []
    for finding in summary.findings:
        source = vars(finding.source) if finding.source else {}
        values = vars(finding) | {f"source_{key}": value for key, value in source.items()}
        values |= {"run_id": summary.run_id, "source": source or None}
        rows.append({name: values.get(name) for name in FINDINGS.columns})
    return rows
