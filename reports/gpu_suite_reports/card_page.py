"""The nightly page of one kind of card."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from gpu_suite_reports import findings, page, regressions, trends, units
from gpu_suite_reports.news import RECENT, News, by_trouble, flakiest, read_news, untried
from gpu_suite_reports.nights import Nights
from gpu_suite_reports.rows import FINDINGS, VERDICTS, Comparison, Results, Row
from gpu_suite_reports.text import name, plural

SHIFTS_SHOWN = 30
_SET_BY_BISECT = ("--gpu-suite", "--gpu-mode=", "--gpu-order=", "--gpu-bisect-time=")


@dataclass
class CardPage:
    card: str
    path: str
    nights: Nights
    latest: Results  # the last night, with the whole of each finding
    comparison: Comparison | None  # of that night with the ones before
    steps: list[Row]  # as `find_steps` gives them, each with its "night"

    @cached_property
    def news(self) -> News:
        return read_news(self.nights)

    @cached_property
    def broke(self) -> list[Row]:
        new = {spell.nodeid for spell in self.news.broke}
        return [e for e in self.latest.findings if e["nodeid"] in new and "quarantined" not in e]

    @cached_property
    def regressed(self) -> list[Row]:
        return regressions.beyond_findings(self.comparison)

    @property
    def mood(self) -> str:
        return findings.mood(self.latest, len(self.regressed))

    @property
    def headline(self) -> str:
        if len(self.nights.runs) == 1 or self.mood != "failed":
            return findings.headline(self.latest, len(self.regressed))
        old = len(self.latest.findings) - self.latest.quarantined - len(self.broke)
        words = [f"{plural(len(self.broke), 'test')} broke" if self.broke else "Nothing new broke"]
        words += [f"{old:,} still failing"] if old else []
        words += [plural(len(self.regressed), "regression")] if self.regressed else []
        return ", ".join(words)

    def _shifts(self) -> list[Row]:
        """The last night's regressions, then the other lasting steps up, the newest first."""
        place = {nodeid: i for i, nodeid in enumerate(self.nights.nodeids)}
        told = {(each["nodeid"], each["metric"]) for each in self.regressed}
        rises = [s for s in self.steps if s["after"] > s["before"] and s["nodeid"] in place]
        rises = [s for s in rises if (s["nodeid"], s["metric"]) not in told]
        rises.sort(key=lambda step: -step["night"])
        return self.regressed + [
            {
                **step,
                "confirmed": True,
                "since": {"good": step.get("good_commit"), "bad": step.get("bad_commit")},
                "history": trends.step_history(self.nights, place[step["nodeid"]], step)
                if rank < SHIFTS_SHOWN
                else [],
            }
            for rank, step in enumerate(rises)
        ]

    def render(
        self, cards: list["CardPage"], run_pages: Mapping[str, str], recorded: bool
    ) -> dict[str, str]:
        """The page and its data files, by path."""
        nights, shifts = self.nights, self._shifts()
        order, troubled = by_trouble(nights, {each["nodeid"] for each in shifts})
        place = {nights.nodeids[test]: i for i, test in enumerate(order)}
        paths, files = trends.series_files(nights, order)
        entries: dict[str, Row] = {}
        for entry in self.latest.findings:
            entries[entry["nodeid"]] = min(entries.get(entry["nodeid"], entry), entry, key=_rank)
        letters = nights.verdicts[order] + ord("a")
        data: Row = {
            "ids": [name(nodeid) for nodeid in place],
            "troubled": troubled,
            "verdicts": [*VERDICTS, "absent"],
            "findings": len(FINDINGS),
            "grid": [row.tobytes().decode() for row in letters],
            "nights": [_night(run, run_pages) for run in nights.runs],
            "steps": [
                [place[s["nodeid"]], s["night"], s["metric"], s["after"] > s["before"]]
                for s in self.steps
                if s["nodeid"] in place
            ],
            "briefs": findings.briefs((place[nodeid], e) for nodeid, e in entries.items()),
            "totals": trends.totals(nights, self.steps),
            "histories": [regressions.history_chart(each) for each in shifts[:SHIFTS_SHOWN]],
            "labels": {metric: units.heading(metric) for metric in nights.figures},
            "files": paths,
            "perFile": trends.TESTS_PER_FILE,
        }
        files[self.path] = page.render(
            "site",
            data,
            card=self,
            cards=cards,
            run=self.latest.run,
            run_page=run_pages[self.latest.run["run_id"]],
            headline=self.headline,
            causes=findings.by_cause(self.broke),
            spells={spell.nodeid: spell for spell in self.news.broke},
            still=self.news.still
            + [s for s in self.news.broke if "quarantined" in entries[s.nodeid]],
            entries=entries,
            shifts=shifts,
            histories=data["histories"],
            has_totals=bool(data["totals"]),
            flakiest=flakiest(nights),
            recent=min(RECENT, len(nights.runs)),
            bisect_command=_bisect_command,
            untried=untried,
            recorded=recorded,
        )
        return files


def _rank(finding: Row) -> tuple[bool, int]:
    return "quarantined" in finding, FINDINGS.index(finding["verdict"])


def _night(run: Row, run_pages: Mapping[str, str]) -> Row:
    return {
        "at": run["started"].isoformat() if "started" in run else "",
        "when": units.moment(run.get("started")),
        "commit": trends.commit_label(run),
        "page": run_pages.get(run["run_id"]),
        "partial": not run.get("complete", True) or bool(run.get("shard")),
    }


def _bisect_command(entry: Row, good: str) -> str:
    """Its reader lacks the night's store, so the tests, order and state come from `reproduce`."""
    words = ["gpu-suite", "bisect", entry["nodeid"], "--good", good[:12]]
    try:
        shown = shlex.split(findings.command(entry), comments=True)
        arguments = shown[shown.index("pytest") + 1 :]
    except ValueError:
        arguments = []
    words += [f"--order={w.partition('@')[2]}" for w in arguments if w.startswith("--gpu-order=@")]
    kept = [word for word in arguments if not word.startswith(_SET_BY_BISECT)]
    return findings.command({"reproduce": shlex.join([*words, "--", *kept] if kept else words)})
