"""From measurements to findings, verdicts, predictions and comparisons."""
