"""Score the reports of public GPU runs against their model-labelled answers.

Needs the folder that DLTOOLKIT_CORPUS names. Prints the tables of docs/validation.md.
"""

import json
import os
import re
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dltoolkit
from dltoolkit.diagnosis.summary.model import Summary

STEP_TOLERANCE = 0.10

# The labels' word for what each rule finds.
CAUSES = {
    "launch-bound": "launch",
    "gpu-underused": "launch",
    "blocking-copy": "copy",
    "host-sync": "sync",
    "slow-precision": "precision",
    "fusion-opportunity": "fuse",
    "unfused-attention": "fuse",
    "unfused-optimizer": "fuse",
    "warm-up": "first-call",
    "input-stall": "input",
    "exposed-communication": "communication",
}
# The rule that would advise a pair's change, by the words that describe the change.
CHANGES = {r"\.item\(\)": "host-sync", r"\.cpu\(\)|copy": "blocking-copy", "": "launch-bound"}


@dataclass(frozen=True)
class Score:
    name: str
    label: dict[str, Any]
    report: Summary

    @property
    def cause(self) -> str:
        """A report without findings counts as the label `healthy`."""
        findings = self.report.findings
        return CAUSES.get(findings[0].rule, findings[0].rule) if findings else "healthy"

    @property
    def has_cause(self) -> bool:
        return self.cause in (self.label["cause"], *self.label["also"])

    @property
    def has_step(self) -> bool:
        if self.label["step_ms"] is None:
            return self.report.steps <= 1
        return bool(abs(self.report.step_ns / 1e6 / self.label["step_ms"] - 1) <= STEP_TOLERANCE)


@dataclass(frozen=True)
class Gain:
    pair: dict[str, Any]
    report: Summary  # Of the slow side.

    @property
    def rule(self) -> str:
        return next(r for words, r in CHANGES.items() if re.search(words, self.pair["change"]))

    @property
    def predicted_ms(self) -> float:
        savings = (f.saving_ns or 0 for f in self.report.findings if f.rule == self.rule)
        return next(savings, 0) / 1e6

    @property
    def real_ms(self) -> float:
        return float(self.pair["before_ms"] - self.pair["after_ms"])

    @property
    def error(self) -> float:
        return float((self.predicted_ms - self.real_ms) / self.pair["before_ms"])

    @property
    def share_error(self) -> float:
        """The percentage that the report prints, which is of the step without the profiler."""
        replay = self.report.replay
        base_ns = (replay and replay.step_ns) or self.report.mean_step_ns
        return float(self.predicted_ms * 1e6 / base_ns - self.real_ms / self.pair["before_ms"])


def measure(folder: Path) -> tuple[list[Score], list[Gain]]:
    labels = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    reports = {}
    for name in labels["runs"]:
        with dltoolkit.open(folder / f"{name}.json.gz") as run:
            reports[name] = run.analyze()
    scores = [Score(name, label, reports[name]) for name, label in labels["runs"].items()]
    return scores, [Gain(p, reports[p["before"]]) for p in labels["pairs"] if p["clean"]]


def table(header: str, rows: list[list[str]]) -> None:
    names = header.split(", ")
    for row in (names, ["---"] * len(names), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def main() -> None:
    if not (corpus := os.getenv("DLTOOLKIT_CORPUS")):
        sys.exit("DLTOOLKIT_CORPUS does not name the folder of public traces.")
    scores, gains = measure(Path(corpus, "gpu_runs"))
    table(
        "Run, Label, First finding, Step",
        [
            [
                f"`{s.name}`",
                " or ".join([s.label["cause"], *s.label["also"]]),
                s.cause if s.has_cause else f"**{s.cause}**",
                "right" if s.has_step else "**wrong**",
            ]
            for s in scores
        ],
    )
    table(
        "Before, After, Rule, Step (ms), Predicted (ms), Real gain (ms), Error, Of the share",
        [
            [
                *(f"`{text}`" for text in (g.pair["before"], g.pair["after"], g.rule)),
                *(f"{ms:.3g}" for ms in (g.pair["before_ms"], g.predicted_ms, g.real_ms)),
                *(f"{error:+.0%}" for error in (g.error, g.share_error)),
            ]
            for g in gains
        ],
    )
    right = sum(s.has_cause and s.has_step for s in scores)
    exact = sum(s.cause == s.label["cause"] for s in scores)
    too_large = sum(
        (f.saving_ns or 0) > s.report.mean_step_ns for s in scores for f in s.report.findings
    )
    print(f"An accepted cause first, and the step: {right} of {len(scores)}")
    print(f"The label's own first choice: {exact}")
    print(f"Median error: {statistics.median(abs(g.error) for g in gains):.1%}")
    print(f"Of the share: {statistics.median(abs(g.share_error) for g in gains):.1%}")
    print(f"Savings larger than the step: {too_large}")


if __name__ == "__main__":
    main()
