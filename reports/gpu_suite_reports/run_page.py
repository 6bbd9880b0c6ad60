"""The page of one run."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpu_suite_reports import blame, findings, kernels, measures, page, regressions, units
from gpu_suite_reports.rows import (
    FINDINGS,
    VERDICTS,
    Comparison,
    Frames,
    Results,
    Row,
    column,
    of_run,
)
from gpu_suite_reports.text import cut, first_line, name

# A broken build fails every test. Past these limits a finding moves from the top of the page
# to the table, whose dialog tells it more briefly.
CAUSES_IN_FULL = 40
TESTS_PER_CAUSE = 3
REMARKS = 2_000


def render_run(
    frames: Frames,
    run_id: str,
    comparison: Comparison | None = None,
    *,
    recorded: bool = False,
    home: str | None = None,
) -> str:
    """One self-contained page.

    ``recorded`` marks it as a sample made on another machine; ``home`` links it to its site.
    """
    results = Results.of(frames, run_id)
    ids = column(results.tests, "nodeid")
    rank = {verdict: i for i, verdict in enumerate(VERDICTS)}
    executions = of_run(frames.executions, run_id)
    places = measures.positions(executions, results.tests)
    causes = findings.by_cause(results.findings)
    compared = regressions.shown(comparison)
    data: Row = {
        "ids": [name(nodeid) for nodeid in ids],
        "verdicts": VERDICTS,
        "findings": len(FINDINGS),
        "ranks": [rank.get(v, rank["not-run"]) for v in column(results.tests, "verdict")],
        "causes": {e["place"]: n for n, cause in enumerate(causes, 1) for e in cause.entries},
        "briefs": findings.briefs((entry["place"], entry) for entry in _not_in_full(causes)),
        "remarks": _remarks(results),
        "labels": {metric: units.heading(metric) for metric in measures.FIGURES},
        "figures": measures.figures(executions, places, len(ids)),
        "uncollected": measures.uncollected(executions, places, len(ids)),
        "outcomes": measures.outcomes(executions, places, len(ids), results.run),
        "memory": measures.memory(executions, places),
        "histories": [regressions.history_chart(each) for each in compared],
    }
    beyond = len(regressions.beyond_findings(comparison))
    return page.render(
        "run",
        data,
        run=results.run,
        results=results,
        headline=findings.headline(results, beyond),
        mood=findings.mood(results, beyond),
        causes=causes,
        causes_in_full=CAUSES_IN_FULL,
        tests_per_cause=TESTS_PER_CAUSE,
        comparison=comparison,
        compared=compared,
        histories=data["histories"],
        kernels=kernels.by_headroom(of_run(frames.kernels, run_id), results.run),
        outcomes=data["outcomes"],
        metrics={metric: data["labels"][metric] for metric in data["figures"]},
        memory=data["memory"],
        leaks=blame.leaks_by_state(results.tests),
        left_out=_left_out(results),
        recorded=recorded,
        home=home,
    )


def _not_in_full(causes: list[findings.Cause]) -> Iterator[Row]:
    for number, cause in enumerate(causes):
        yield from cause.entries[TESTS_PER_CAUSE if number < CAUSES_IN_FULL else 0 :]


def _remarks(results: Results) -> list[tuple[str, list[int]]]:
    """What is said of tests that are no finding, such as why one was skipped, with their places."""
    places: dict[str, list[int]] = {}
    fields = (column(results.tests, key) for key in ("verdict", "summary", "notes"))
    for place, (verdict, summary, notes) in enumerate(zip(*fields, strict=True)):
        if (summary or notes) and verdict not in FINDINGS:
            for text in filter(None, (summary, *(notes or ()))):
                places.setdefault(text, []).append(place)
    commonest = sorted(places, key=lambda text: -len(places[text]))[:REMARKS]
    return [(cut(text, 400), places[text]) for text in commonest]


def _left_out(results: Results) -> list[tuple[str, str, int]]:
    """The tests that did not run, as (verdict, reason, how many), the commonest first."""
    verdicts = np.array(column(results.tests, "verdict"), dtype=object)
    reasons = np.array(column(results.tests, "summary"), dtype=object)
    return [
        (verdict, first_line(reason or ""), tests)
        for verdict in ("not-run", "skipped")
        for reason, tests in Counter(reasons[verdicts == verdict].tolist()).most_common()
    ]
