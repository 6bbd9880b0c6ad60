"""Groups a run's findings by cause, and words them the same for pages and for GitHub."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from gpu_suite_reports import blame
from gpu_suite_reports.rows import FINDINGS, Results, Row
from gpu_suite_reports.text import clean, cut, first_line, listing, name, plural

LONGEST_COMMAND = 16_000
LONGEST_TITLE = 100
BRIEF_CHARACTERS = 3_000_000
_MEANINGS = {
    "victim": "Passes alone, fails after other tests.",
    "brittle": "Fails alone, passes after other tests.",
    "state-sensitive": "Passes normally, fails under a GPU state.",
    "failed": "Fails.",
    "flaky": "Varies with order and state held fixed.",
    "unresolved": "Outcomes differed, and replays could not tell order from chance.",
}
_ARMS = {
    "victim": {"with": "After the cause", "without": "Without it"},
    "brittle": {"with": "After what it needs", "without": "Without it"},
    "unresolved": {"with": "After the suspects", "without": "Without them"},
    "state-sensitive": {"with": "Under the state", "without": "Without it"},
}


@dataclass
class Cause:
    """The findings that one fix would probably clear. Its title is ``lead``, then ``names``."""

    verdict: str
    quarantined: bool
    lead: str
    names: tuple[str, ...]
    entries: list[Row] = field(default_factory=list)

    @property
    def is_old(self) -> bool:
        """The baseline has it too."""
        return self.entries[0].get("new") is False

    @property
    def title(self) -> str:
        return f"{self.lead} {listing([name(each) for each in self.names])}".strip()


def _title(entry: Row) -> tuple[str, tuple[str, ...]]:
    verdict, cause = entry["verdict"], entry.get("cause")
    culprits = tuple(entry.get("culprits", ()))
    if verdict == "state-sensitive":
        return "Fails under", tuple(entry.get("states", ()))
    if verdict == "brittle":
        return ("Passes only after", culprits) if culprits else ("Needs an earlier test", ())
    if verdict == "victim":
        if cause == "amount":
            return "Earlier tests together hold too much", ()
        if cause == "neighbour":
            return "Broken by a neighbour on the card", ()
        if not culprits:
            return "Broken by an earlier test, not yet named", ()
        return ("Broken by importing" if cause == "import" else "Broken by"), culprits
    if verdict == "unresolved":
        return "Order or chance: not settled", ()
    error = entry.get("error") or {}
    lead = "Sometimes fails" if verdict == "flaky" else "Fails"
    if error.get("kernel"):
        return f"{lead} with {error['kind']} {'at' if error.get('witness') else 'in'}", (
            error["kernel"],
        )
    message = first_line(error.get("message") or "", 400)
    if len(message) > LONGEST_TITLE:  # the finding below the title has the rest
        message = message[:LONGEST_TITLE].rstrip() + "…"
    return (f"{lead} with", (message,)) if message else (lead, ())


def by_cause(findings: list[Row]) -> list[Cause]:
    """Named causes first, and among them the one that breaks most tests; old and known last."""
    causes: dict[Hashable, Cause] = {}
    first_lines: dict[Hashable, Hashable] = {}
    # A cause is told by its first test, so that is one with a patch or a line, if any has.
    for entry in sorted(findings, key=lambda each: (not each.get("why"), not each.get("fix"))):
        lead, names = _title(entry)
        quarantined = "quarantined" in entry
        # Messages that differ only in a number or an address tell of the same fault.
        alike = entry["verdict"] in ("failed", "flaky")
        shape = tuple(re.sub(r"\b\d\w*", "0", each) for each in names) if alike else names
        key: Hashable = (entry["verdict"], quarantined, entry.get("new"), lead, shape)
        line = (why := entry.get("why")) and (why["file"], why["line"])
        usual = first_lines.setdefault(key, line)
        key = key, line or usual  # one culprit may do harm in several lines
        causes.setdefault(key, Cause(entry["verdict"], quarantined, lead, names))
        causes[key].entries.append(entry)
    return sorted(causes.values(), key=_prominence)


def _prominence(cause: Cause) -> tuple[int, ...]:
    names_kernel = bool((cause.entries[0].get("error") or {}).get("kernel"))
    return (
        cause.quarantined,
        cause.is_old,
        FINDINGS.index(cause.verdict),
        -len(cause.entries),
        not names_kernel,
    )


def sentence(entry: Row) -> str:
    return str(entry.get("summary") or _MEANINGS.get(entry["verdict"], ""))


def command(entry: Row, field: str = "reproduce", longest: int = LONGEST_COMMAND) -> str:
    """The command, unless it is huge: half a command would run something else."""
    whole: str = entry.get(field, "")
    if len(whole) <= longest:
        return whole
    return f"# Cut: this command has {len(whole):,} characters. `gpu-suite export` gives it whole."


def plain_error(error: Row) -> str:
    """The error in plain words where the catalogue knows it, else its own first line."""
    words = first_line(error.get("meaning") or error.get("message") or error["kind"], 400)
    code = error.get("code")
    return words if code is None else f"{words.rstrip('.')} (CUDA error {int(code)})"


def tallies(entry: Row) -> list[tuple[str, int, int]]:
    """The evidence as (condition, failures, runs)."""
    arms = {"alone": "Alone", "suite": "In the suite", **_ARMS.get(entry["verdict"], {})}
    return [
        (arms.get(arm, arm.capitalize()), tally["failed"], tally["runs"])
        for arm, tally in entry.get("evidence", {}).items()
        if tally and tally["runs"]
    ]


def facts(entry: Row) -> list[tuple[str, str]]:
    """A finding as labelled lines, for the outputs that have no layout."""
    lines = []
    if why := entry.get("why"):
        told = blame.place(why), why["code"], why["explanation"], blame.calls(why)
        pairs = zip(("Why", "Statement", "Effect", "Through"), told, strict=True)
        lines += [(label, text) for label, text in pairs if text]
    if error := entry.get("error"):
        lines.append(("Error", plain_error(error)))
        if kernel := error.get("kernel"):
            lines.append(("Reported by" if error.get("witness") else "Kernel", kernel))
        labels = {"detail": "Detail", "source": "Source", "advice": "Next"}
        lines += [(label, error[key]) for key, label in labels.items() if error.get(key)]
    if suspects := entry.get("suspects"):
        lines.append(("Suspects", listing(list(suspects))))
    if holders := entry.get("holders"):
        lines.append(("Held by", listing([holder["nodeid"] for holder in holders])))
    lines += [("Changed", change_line(change)) for change in blame.split_changes(entry)[0][:5]]
    if evidence := [f"{arm}: failed {bad} of {runs}" for arm, bad, runs in tallies(entry)]:
        lines.append(("Evidence", ". ".join(evidence)))
    return lines + [("Note", note) for note in entry.get("notes", [])[:5]]


def briefs(placed: Iterable[tuple[int, Row]]) -> dict[int, Row]:
    """Findings as a page's dialog tells them, by each test's place, as far as there is room."""
    told, room = {}, BRIEF_CHARACTERS
    for place, entry in placed:
        brief: Row = {
            "sentence": cut(sentence(entry), 600),
            "facts": [(label, cut(text, 600)) for label, text in facts(entry)],
            "command": clean(command(entry)),
            "details": cut(entry.get("details", ""), 1_500),
        }
        if entry.get("fix"):
            brief |= {"fix": blame.fix_sentence(entry), "patch": blame.patch(entry)}
        if folded := blame.split_changes(entry)[1]:
            brief["folded"] = [cut(change_line(change), 600) for change in folded[:12]]
            brief["others"] = len(folded)
        told[place] = brief
        room -= len(str(brief))
        if room < 0:
            break
    return told


def change_line(change: Row) -> str:
    before, after = ("unset" if change.get(k) is None else change[k] for k in ("before", "after"))
    return f"{change['what']}: {before} → {after}"


def headline(results: Results, regressions: int) -> str:
    """The run in a few words. It says that all is well only when tests ran and passed."""
    open_findings = len(results.findings) - results.quarantined
    trouble = [plural(open_findings, "finding")] if open_findings else []
    trouble += [plural(regressions, "regression")] if regressions else []
    total = sum(results.counts.values())
    if trouble:
        return f"{' and '.join(trouble)} in {plural(total, 'test')}"
    if not results.run.get("complete", True) or "not-run" in results.counts:
        return "No findings, but the run did not finish"
    if results.quarantined:
        return f"No new findings; {results.quarantined:,} in quarantine"
    if not results.counts.keys() & {"passed", "xfailed"}:
        return "No test ran"
    return f"No findings in {plural(total, 'test')}"


def mood(results: Results, regressions: int) -> str:
    """The verdict whose sign goes with the headline."""
    if regressions or len(results.findings) > results.quarantined:
        return "failed"
    finished = results.run.get("complete", True) and "not-run" not in results.counts
    return "passed" if finished and results.counts.keys() & {"passed", "xfailed"} else "skipped"
