"""Writes what came of a run: the JSON, the store, the page, and what GitHub shows."""

import gc
import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from gpu_suite.errors import BadInput
from gpu_suite.history.describe import describe_run
from gpu_suite.history.journal import Journal
from gpu_suite.history.store import Store
from gpu_suite.model.records import FINDINGS, Entry, Run
from gpu_suite.model.text import count
from gpu_suite.runner.matching import relative
from gpu_suite.session import arguments
from gpu_suite.session.campaign import Campaign
from gpu_suite.session.masking import Mask
from gpu_suite.session.remeasuring import remeasure
from gpu_suite.session.seats import Seat
from gpu_suite.session.settings import Settings

if TYPE_CHECKING:
    from gpu_suite.history.frames import Frames
    from gpu_suite.history.regressions import Baseline


@dataclass
class Outcome:
    run: Run
    entries: list[Entry]
    remarks: list[str]
    fails: bool = False  # the exit code is 1
    regressions: Sequence[Mapping[str, Any]] = ()  # confirmed, and not told as a finding
    report: str | None = None
    annotations: list[str] = field(default_factory=list)


@contextmanager
def _collector_off() -> Iterator[None]:
    """Items and modules live to the end, and going through them again and again takes seconds."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if enabled:
            gc.enable()


def _check_writable(path: Path, option: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch()
            path.unlink()
        elif not path.is_fifo():
            path.open("ab").close()
    except OSError as error:
        raise BadInput(f"{option}: cannot write {path}: {error.strerror}") from None


def _entries(campaign: Campaign) -> list[Entry]:
    """Each id once."""
    entries: dict[str, Entry] = {}
    for entry in filter(None, (test.entry for test in campaign.in_reported_order())):
        if entry["nodeid"] not in entries or entry["verdict"] in FINDINGS:
            entries[entry["nodeid"]] = entry
    return list(entries.values())


def _note_missing_cards(campaign: Campaign) -> None:
    machine = max((seat.machine for seat in campaign.lab.seats), key=lambda each: len(each.cards))
    found = len(machine.cards)
    if skipped := sum(test.cards > found for test in campaign.tests):
        reason = machine.problem or f"they need more GPUs than the {found} found"
        campaign.lab.skip(count(skipped, "GPU test"), reason)
    elif not found and any(
        {"cupy", "torch"} & {*run.libraries} for t in campaign.tests for run in t.executions
    ):
        campaign.lab.skip("GPU measurements", machine.problem or "no GPU was found")
    if campaign.lab.settings.trace:
        from gpu_suite.device import trace

        if obstacle := trace.missing() if found else machine.problem:
            campaign.lab.skip("--gpu-trace", obstacle)


class Publisher:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._store = Store(settings.store)
        self._baseline: Baseline | None = None
        self._run: Run
        self._journal: Journal
        self._mask: Mask

    def check_destinations(self) -> None:
        settings = self._settings
        self._store.prepare()
        for option, path in (
            ("--gpu-report", settings.report),
            ("--gpu-json", settings.json),
            ("--gpu-write-known", settings.write_known),
        ):
            if path is not None:
                _check_writable(path, option)

    def begin(self, seats: Sequence[Seat], suite: Sequence[str], mask: Mask) -> Journal:
        settings, self._mask = self._settings, mask
        ids = sorted(set(map(mask.nodeid, suite)))
        cards = {card.uuid: card for seat in seats for card in seat.machine.cards}
        self._run = run = describe_run(self._config.rootpath)
        run.update(
            {
                "complete": False,
                "devices": [card.record() for card in cards.values()],
                "driver": seats[0].machine.driver,
                "mode": settings.mode,
                "order": settings.order,
                "seed": settings.seed,
                "states": list(settings.states),
                "traced": settings.trace,
                "selection": mask.text(arguments.selection(self._config)),
                "shard": "{}/{}".format(*settings.shard) if settings.shard else None,
                "suite_size": len(ids),
                "suite_digest": hashlib.sha256(ascii(ids).encode()).hexdigest()[:16],
            }
        )
        if settings.baseline is not None:  # now, so that an unknown one costs no run
            self._choose_baseline()
        self._journal = self._store.begin(run)
        if settings.shard is not None:
            self._journal.add_suite(ids)
        return self._journal

    @staticmethod
    def warm_up() -> None:
        """Import now what the end of the run needs, while there is only a worker to wait for."""
        with warnings.catch_warnings(), _collector_off():
            warnings.simplefilter("ignore")
            for name in ("history.regressions", "history.frames", "history.tables"):
                import_module(f"gpu_suite.{name}")
            import_module("gpu_suite_reports.page").prepare()

    def _choose_baseline(self) -> None:
        from gpu_suite.history.regressions import Baseline

        self._baseline = Baseline.choose(self._store, self._run, self._settings.baseline)

    def remeasure(self, campaign: Campaign) -> None:
        """One slow sample decides nothing, so the suspects are timed again."""
        if self._settings.baseline is None and self._store.finished_ids():
            self._choose_baseline()
        if self._baseline is not None and campaign.halt is None:
            remeasure(campaign, self._baseline, self._journal.frames(self._run, []), self._mask)

    def finish(self, campaign: Campaign, undisturbed: bool, collection_errors: int) -> Outcome:
        settings, lab, run = self._settings, campaign.lab, self._run
        entries = _entries(campaign)
        _note_missing_cards(campaign)
        if collection_errors:
            lab.skip(count(collection_errors, "file"), "errors during collection")
        unrun = sum(entry["verdict"] == "not-run" for entry in entries)
        run.update(
            {
                "finished": datetime.now(UTC).isoformat(timespec="microseconds"),
                "complete": undisturbed and not collection_errors and not (campaign.halt and unrun),
                "not_run": self._mask.text.deep(lab.not_run),
                "cost": lab.cost,
            }
        )
        outcome = Outcome(run, entries, [self._mask.text(remark) for remark in lab.remarks])
        outcome.fails = any(
            entry["verdict"] in settings.fail_on and "quarantined" not in entry for entry in entries
        )
        objects = any(
            not isinstance(each, str) for each in self._config.invocation_params.plugins or ()
        )
        if objects and any(entry["verdict"] in FINDINGS for entry in entries):
            outcome.remarks.append(
                "Plugin objects given to pytest.main() do not reach workers: use -p."
            )
        outcome.fails |= lab.spoiled and "failed" in settings.fail_on
        with warnings.catch_warnings(), _collector_off():
            warnings.simplefilter("ignore")  # the user's `-W error` is for the user's code
            self._write(outcome, campaign)
        return outcome

    def _write(self, outcome: Outcome, campaign: Campaign) -> None:
        from gpu_suite_reports import render_run
        from gpu_suite_reports.regressions import beyond_findings

        settings, run, entries = self._settings, outcome.run, outcome.entries
        comparison = None
        if self._baseline is not None:
            comparison = self._baseline.compare(self._journal.frames(run, entries))
            run["baseline"] = self._baseline.run_ids
            outcome.remarks += self._baseline.problems
            outcome.regressions = beyond_findings(comparison)
        regressions = comparison["regressions"] if comparison else []
        if "regression" in settings.fail_on:
            outcome.fails |= any(regression["confirmed"] for regression in regressions)
        if settings.json is not None:
            result = {"format": 1, "run": run, "tests": entries, "cost": run["cost"]}
            result["regressions"] = regressions
            outcome.fails |= not _save(outcome, settings.json, lambda: json.dumps(result) + "\n")
        if settings.write_known is not None:
            ids = [t.nodeid for t in campaign.tests if t.entry and t.entry["verdict"] in FINDINGS]
            _save(outcome, settings.write_known, lambda: "".join(f"{each}\n" for each in ids))
        frames = self._journal.finish(run, entries)
        outcome.remarks += filter(None, [self._journal.problem])
        if _save(outcome, settings.report, lambda: render_run(frames, run["id"], comparison)):
            outcome.report = campaign.commands.shown_path(settings.report)
        if os.environ.get("GITHUB_ACTIONS") == "true":
            self._tell_github(outcome, frames, comparison)

    def _tell_github(self, outcome: Outcome, frames: "Frames", comparison: Any) -> None:
        from gpu_suite_reports import render_annotations, render_summary

        run_id, root = outcome.run["id"], self._config.rootpath
        prefix = relative(root, os.environ.get("GITHUB_WORKSPACE") or str(root))
        outcome.annotations = render_annotations(frames, run_id, comparison, prefix)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            _save(outcome, Path(path), lambda: render_summary(frames, run_id, comparison), "a")


def _save(outcome: Outcome, path: Path, text: Callable[[], str], mode: str = "w") -> bool:
    """One output that cannot be written must not cost the others."""
    try:
        content = text()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8", errors="backslashreplace") as file:
            file.write(content)
    except OSError as error:
        outcome.remarks.append(f"Could not write {path}: {error.strerror}")
        return False
    return True
