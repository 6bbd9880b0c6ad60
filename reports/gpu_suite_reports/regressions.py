"""Words and charts for the entries of a comparison."""

import math

from gpu_suite_reports.rows import FINDINGS, Comparison, Row
from gpu_suite_reports.text import name
from gpu_suite_reports.units import amount, growth, heading, label, moment

SHOWN = 200


def listed(comparison: Comparison | None) -> list[Row]:
    """All regressions: confirmed before suspected, and verdicts after measurements."""
    found = (comparison or {}).get("regressions") or []
    return sorted(found, key=lambda each: (not each["confirmed"], each["metric"] == "verdict"))


def shown(comparison: Comparison | None) -> list[Row]:
    """As many as a page has room for."""
    return listed(comparison)[:SHOWN]


def history_chart(regression: Row) -> Row | None:
    """A measurement's recent values for the browser to draw, with the step marked."""
    metric = regression["metric"]
    points = [p for p in regression.get("history") or [] if isinstance(p["value"], int | float)]
    points = [p for p in points if math.isfinite(p["value"])][-400:]
    if len(points) < 2:
        return None
    commits = [p.get("commit") for p in points]
    bad = (regression.get("since") or {}).get("bad")
    known = bad and commits.count(bad) < len(commits) and bad in commits
    return {
        "title": heading(metric),
        "metric": metric,
        "values": [p["value"] for p in points],
        "runs": [_point_name(p) for p in points],
        "marks": [{"at": commits.index(bad), "label": name(str(bad)[:8])}] if known else [],
    }


def _point_name(point: Row) -> str:
    words = [moment(point.get("started")), (point.get("commit") or "")[:8]]
    return name(" · ".join(filter(None, words)))


def beyond_findings(comparison: Comparison | None) -> list[Row]:
    """The confirmed regressions that are not already told as a finding."""
    return [
        each
        for each in listed(comparison)
        if each["confirmed"] and not (each["metric"] == "verdict" and each["after"] in FINDINGS)
    ]


def describe(regression: Row) -> str:
    """``time: 10 ms → 15 ms (+50%), since a1b2c3d..e4f5a6b``."""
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
