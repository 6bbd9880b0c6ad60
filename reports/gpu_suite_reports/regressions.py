"""Words for the entries of a comparison."""

from gpu_suite_reports.rows import FINDINGS, Comparison, Row
from gpu_suite_reports.units import amount, growth, label


def listed(comparison: Comparison | None) -> list[Row]:
    """All regressions: confirmed before suspected, and verdicts after measurements."""
    found = (comparison or {}).get("regressions") or []
    return sorted(found, key=lambda each: (not each["confirmed"], each["metric"] == "verdict"))


def beyond_findings(comparison: Comparison | None) -> list[Row]:
    """The confirmed regressions that are not already told as a finding."""
    return [
        each
        for each in listed(comparison)
        if each["confirmed"] and not (each["metric"] == "verdict" and each["after"] in FINDINGS)
    ]


def describe(regression: Row) -> str:
    """``time: 10 ms → 15 ms (1.50 ×), since a1b2c3d..e4f5a6b``."""
    metric, before, after = (regression[key] for key in ("metric", "before", "after"))
    words = label(metric)
    if regression.get("kernel"):
        words += f" of {regression['kernel']}"
    if regression.get("state"):
        words += f" under {regression['state']}"
    words += f": {amount(before, metric)} → {amount(after, metric)}"
    if change := growth(before, after, metric):
        words += f" ({change})"
    since = regression.get("since") or {}
    if commits := commit_range(since.get("good"), since.get("bad")):
        words += f", since {commits}"
    return words


def commit_range(good: str | None, bad: str | None) -> str:
    """As git reads it. Empty when no commit can be the cause."""
    return f"{good[:8]}..{bad[:8]}" if good and bad and good != bad else ""
