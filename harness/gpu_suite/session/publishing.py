"""The plan that runs the whole suite, and writes the JSON, the store and the page."""

import gc
import hashlib
import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from gpu_suite.diagnosis import gate
from gpu_suite.diagnosis.policy import Policy
from gpu_suite.diagnosis.wording import other_failures
from gpu_suite.errors import BadInput
from gpu_suite.files import replace_file
from gpu_suite.history.describe import describe_run
from gpu_suite.history.journal import Journal
from gpu_suite.history.store import Store
from gpu_suite.lab.slots import Slot
from gpu_suite.masking import Mask
from gpu_suite.model.executions import Ending
from gpu_suite.model.findings import Finding
from gpu_suite.model.records import Entry, Run
from gpu_suite.model.text import count
from gpu_suite.orders.reading import write_ids
from gpu_suite.runner.matching import relative
from gpu_suite.session import arguments
from gpu_suite.session.campaign import Campaign
from gpu_suite.session.remeasuring import remeasure
from gpu_suite.session.settings import Settings

_MOST_ASIDES = 8

if TYPE_CHECKING:
    from gpu_suite.history.frames import Frames
    from gpu_suite.history.regressions import Baseline


@dataclass
class Outcome:
    run: Run
    entries: list[Entry]
    findings: list[Finding]
    endings: list[Ending]
    policy: Policy
    reported_failures: int  # that pytest counted in the tests' reports
    remarks: list[str]
    regressed: bool = False
    regressions: Sequence[Mapping[str, Any]] = ()  # confirmed, and not told as a finding
    lost: bool = False  # the JSON could not be written
    report: str | None = None
    annotations: list[str] = field(default_factory=list)

    def exit_code(self, testsfailed: int) -> int:
        """Whatever else pytest has counted is a collection error, or a plugin's verdict."""
        others = self.lost or testsfailed > self.reported_failures
        return gate.exit_code(self.findings, self.endings, self.policy, self.regressed, others)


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


def _note_missing_cards(campaign: Campaign) -> None:
    lab = campaign.context.lab
    machine = max((slot.machine for slot in lab.slots), key=lambda each: len(each.cards))
    found, skip = len(machine.cards), lab.recorder.skip
    if skipped := sum(test.cards > found for test in campaign.tests):
        reason = machine.problem or f"they need more GPUs than the {found} found"
        skip(count(skipped, "GPU test"), reason)
    elif not found and any(run.libraries for test in campaign.tests for run in test.executions):
        skip("GPU measurements", machine.problem or "no GPU was found")
    if campaign.context.settings.trace:
        from gpu_suite.device import trace

        if obstacle := trace.missing() if found else machine.problem:
            skip("--gpu-trace", obstacle)


def _remarks(
    config: pytest.Config, campaign: Campaign, findings: Sequence[Finding]
) -> Iterator[str]:
    yield from campaign.context.lab.recorder.remarks
    yield from (ending.details for ending in campaign.tally.endings if ending.spoiled)
    asides = [
        f"No finding, but a trial saw {test.nodeid} fail. {notes[0]}"
        for test, finding in zip(campaign.in_reported_order(), findings, strict=True)
        if not finding.is_finding and len(test.evidence) > 1
        if (notes := other_failures(finding, test.evidence))
    ]
    yield from asides[:_MOST_ASIDES]
    if asides[_MOST_ASIDES:]:
        yield f"The report has notes on {count(len(asides) - _MOST_ASIDES, 'more such test')}."
    if campaign.context.settings.displaced:
        yield "The rootdir is read-only: give --gpu-store to keep a history."
    objects = any(not isinstance(each, str) for each in config.invocation_params.plugins or ())
    if objects and any(finding.is_finding for finding in findings):
        yield "Plugin objects given to pytest.main() do not reach workers: use -p."


class WholeSuite:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._store = Store(settings.store)
        self._baseline: Baseline | None = None
        self._run: Run
        self._journal: Journal
        self._store.prepare()
        for option, path in (
            ("--gpu-report", settings.report),
            ("--gpu-json", settings.json),
            ("--gpu-write-known", settings.write_known),
        ):
            if path is not None:
                _check_writable(path, option)

    def begin(self, slots: Sequence[Slot], suite: Sequence[str], mask: Mask) -> Journal:
        settings, ids = self._settings, sorted(suite)
        cards = {card.uuid: card for slot in slots for card in slot.machine.cards}
        self._run = run = describe_run(self._config.rootpath)
        run.update(
            {
                "complete": False,
                "devices": [card.record() for card in cards.values()],
                "driver": slots[0].machine.driver,
                "mode": settings.mode.value,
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
    def _warm_up() -> None:
        """Import now what the end of the run needs, while there is only a worker to wait for."""
        with warnings.catch_warnings(), _collector_off():
            warnings.simplefilter("ignore")
            for name in ("history.regressions", "history.frames", "history.tables"):
                import_module(f"gpu_suite.{name}")
            import_module("gpu_suite_reports.page").prepare()

    def _choose_baseline(self) -> None:
        from gpu_suite.history.regressions import Baseline

        self._baseline = Baseline.choose(self._store, self._run, self._settings.baseline)

    def run(self, campaign: Campaign) -> None:
        campaign.context.lab.chores.append(self._warm_up)
        campaign.run()
        campaign.report_the_rest()
        # One sample decides nothing, so the tests that look slower or larger are measured again.
        if self._settings.baseline is None and self._store.finished_ids():
            self._choose_baseline()
        if self._baseline is not None and campaign.tally.halt is None:
            remeasure(campaign, self._baseline, self._journal.frames(self._run, []))

    def finish(self, campaign: Campaign, undisturbed: bool) -> Outcome:
        campaign.report_the_rest()
        context, reporter, run = campaign.context, campaign.reporter, self._run
        recorder, tally = context.lab.recorder, campaign.tally
        judged = list(map(reporter.judged, campaign.in_reported_order()))
        findings, entries = [each[0] for each in judged], [each[1] for each in judged]
        _note_missing_cards(campaign)
        if errors := reporter.collection_errors:
            recorder.skip(count(errors, "file"), "errors during collection")
        cut_short = tally.halt is not None and any(each.verdict == "not-run" for each in findings)
        run.update(
            {
                "finished": datetime.now(UTC).isoformat(timespec="microseconds"),
                "complete": undisturbed and not errors and not cut_short,
                "not_run": recorder.mask.text.deep(recorder.not_run),
                "cost": recorder.cost,
            }
        )
        remarks = list(map(recorder.mask.text, _remarks(self._config, campaign, findings)))
        outcome = Outcome(
            run, entries, findings, tally.endings, context.policy, reporter.failures, remarks
        )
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
        outcome.regressed = any(regression["confirmed"] for regression in regressions)
        if settings.json is not None:
            result = {"format": 1, "run": run, "tests": entries, "cost": run["cost"]}
            result["regressions"] = regressions
            outcome.lost = not _save(outcome, settings.json, json.dumps(result) + "\n")
        if settings.write_known is not None:
            ids = [
                entry["nodeid"]
                for entry, finding in zip(entries, outcome.findings, strict=True)
                if finding.is_finding or gate.objects_to(finding, outcome.policy)
            ]
            _save(outcome, settings.write_known, write_ids(dict.fromkeys(ids)))
        frames = self._journal.finish(run, entries)
        outcome.remarks += filter(None, [self._journal.problem])
        if _save(outcome, settings.report, render_run(frames, run["id"], comparison)):
            outcome.report = campaign.commands.shown_path(settings.report)
        if os.environ.get("GITHUB_ACTIONS") == "true":
            self._tell_github(outcome, frames, comparison)

    def _tell_github(self, outcome: Outcome, frames: "Frames", comparison: Any) -> None:
        from gpu_suite_reports import render_annotations, render_summary

        run_id, root = outcome.run["id"], self._config.rootpath
        workspace = os.environ.get("GITHUB_WORKSPACE") or str(root)
        folders = (relative(each, workspace) for each in (root, self._config.invocation_params.dir))
        outcome.annotations = render_annotations(frames, run_id, comparison, *folders)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            _save(outcome, Path(path), render_summary(frames, run_id, comparison), append=True)


def _save(outcome: Outcome, path: Path, content: str | bytes, append: bool = False) -> bool:
    """One output that cannot be written must not cost the others."""
    data = content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if append:
            with path.open("ab") as file:
                file.write(data)
        else:
            replace_file(path, data)
    except OSError as error:
        outcome.remarks.append(f"Could not write {path}: {error.strerror}")
        return False
    return True
