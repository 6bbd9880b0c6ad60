"""Compares a run with its baseline, and writes the JSON, the store, the page and GitHub's share."""

import gc
import hashlib
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from gpu_suite.device.inventory import Inventory
from gpu_suite.errors import BadInput
from gpu_suite.files import replace_file
from gpu_suite.history.describe import describe_run
from gpu_suite.history.journal import Journal
from gpu_suite.history.store import Store
from gpu_suite.masking import Mask
from gpu_suite.model.records import FINDINGS, Run
from gpu_suite.runner.matching import relative
from gpu_suite.session import arguments
from gpu_suite.session.outcomes import Outcome, sparing_verdicts
from gpu_suite.session.quarantine import Quarantine
from gpu_suite.session.settings import Settings

if TYPE_CHECKING:
    from gpu_suite.history.frames import Frames
    from gpu_suite.history.regressions import Baseline, Comparison

NO_BASELINE = "There is no baseline to compare with, so every finding counts as a regression."


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Collecting would go through all items and modules again and again, which takes seconds."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user's `-W error` is for the user's code
            yield
    finally:
        gc.freeze()
        if enabled:
            gc.enable()


def warm_up() -> None:
    """Import now what the end of the run needs, while there is only a worker to wait for."""
    with _undisturbed(), suppress(Exception):  # it fails again where it is needed, and is told
        for name in ("history.regressions", "history.frames", "history.tables"):
            import_module(f"gpu_suite.{name}")
        import_module("gpu_suite_reports.page").prepare()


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


class Publisher:
    def __init__(self, config: pytest.Config, settings: Settings, quarantine: Quarantine) -> None:
        self.store = Store(settings.store)
        self.baseline: Baseline | None = None
        self.remarks: list[str] = []
        self.run: Run
        self.journal: Journal
        self._config, self._settings, self._quarantine = config, settings, quarantine
        self._chosen = False
        self.store.prepare()
        for option, path in (
            ("--gpu-report", settings.report),
            ("--gpu-json", settings.json),
            ("--gpu-write-known", settings.write_known),
        ):
            if path is not None:
                _check_writable(path, option)

    def begin(self, machines: Sequence[Inventory], suite: Sequence[str], mask: Mask) -> Journal:
        settings, ids = self._settings, sorted(suite)
        cards = {card.uuid: card for machine in machines for card in machine.cards}
        self.run = run = describe_run(self._config.rootpath, self.remarks)
        run.update(
            {
                "complete": False,
                "devices": [card.record() for card in cards.values()],
                "driver": machines[0].driver,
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
        if settings.rank is not None:
            run["rank"] = settings.rank.number
        # Now, so that an unknown one costs no run. A gate goes on without the store that CI lost.
        lost = "regression" in settings.fail_on and not self.store.run_ids()
        if settings.baseline is not None and not lost:
            self._choose()
        self._chosen = settings.baseline is not None
        self.journal = self.store.begin(run)
        if settings.shard is not None:
            self.journal.add_suite(ids)
        if settings.displaced:
            self.remarks.append("The rootdir is read-only: give --gpu-store to keep a history.")
        return self.journal

    def _choose(self) -> None:
        with sparing_verdicts("read the history", self.remarks, BadInput):
            from gpu_suite.history.regressions import Baseline

            self.baseline = Baseline.choose(self.store, self.run, self._settings.baseline)

    def choose_baseline(self) -> "Baseline | None":
        with suppress(BadInput):  # a test has removed or spoiled the store
            if not self._chosen and self.store.finished_ids():
                self._choose()
        self._chosen = True
        return self.baseline

    def publish(self, outcome: Outcome) -> None:
        run, remarks = outcome.run, outcome.remarks
        run["finished"] = datetime.now(UTC).isoformat(timespec="microseconds")
        remarks += self.remarks
        with _undisturbed():
            comparison = frames = None
            with sparing_verdicts("compare with the baseline", remarks):
                comparison = self._compare(outcome)
            if comparison is None and "regression" in outcome.policy.fail_on:
                failing = any(each.is_finding and not each.excused for each in outcome.findings)
                remarks += [NO_BASELINE] * (failing and not outcome.policy.fail_on >= {*FINDINGS})
                outcome.policy = outcome.policy.without_baseline()
            self._review_known(outcome)
            if (path := self._settings.json) is not None:
                result = {"format": 1, "run": run, "tests": outcome.entries, "cost": run["cost"]}
                result["regressions"] = comparison["regressions"] if comparison else []
                outcome.lost = not _save(outcome, path, json.dumps(result) + "\n")
            with sparing_verdicts("save the run, which stays a journal", remarks):
                frames = self.journal.finish(run, outcome.entries)
                remarks += filter(None, [self.journal.problem])
            if frames is not None:
                with sparing_verdicts("make the page", remarks):
                    self._write_page(outcome, frames, comparison)
                with sparing_verdicts("report to GitHub", remarks):
                    self._tell_github(outcome, frames, comparison)

    def _compare(self, outcome: Outcome) -> "Comparison | None":
        if (baseline := self.baseline) is None:
            return None
        from gpu_suite_reports.regressions import beyond_findings

        comparison = baseline.compare(self.journal.frames(outcome.run, outcome.entries))
        is_new = baseline.novelty(outcome.run, comparison)
        for entry in outcome.entries:
            entry["new"] = entry["verdict"] in FINDINGS and is_new(entry["nodeid"])
        outcome.run["baseline"] = baseline.run_ids
        outcome.remarks += baseline.problems
        outcome.regressions = beyond_findings(comparison)
        outcome.regressed = any(each["confirmed"] for each in comparison["regressions"])
        return comparison

    def _review_known(self, outcome: Outcome) -> None:
        settings, quarantine = self._settings, self._quarantine
        if settings.known is None and settings.write_known is None:
            return
        quarantine.find_unmatched()
        with sparing_verdicts("tell which known tests pass again", outcome.remarks):
            now = self.journal.frames(outcome.run, outcome.entries).stored[0]
            quarantine.find_mended(outcome, now)
        outcome.run["stale_known"] = quarantine.stale()
        if settings.write_known is not None:
            _save(outcome, settings.write_known, quarantine.rewritten(outcome))

    def _write_page(
        self, outcome: Outcome, frames: "Frames", comparison: "Comparison | None"
    ) -> None:
        from gpu_suite_reports import render_run

        path, here = self._settings.report, self._config.invocation_params.dir
        if _save(outcome, path, render_run(frames, outcome.run["id"], comparison)):
            outcome.report = str(path.relative_to(here) if path.is_relative_to(here) else path)

    def _tell_github(
        self, outcome: Outcome, frames: "Frames", comparison: "Comparison | None"
    ) -> None:
        if os.environ.get("GITHUB_ACTIONS") != "true":
            return
        from gpu_suite_reports import render_annotations, render_summary

        run_id, root = outcome.run["id"], self._config.rootpath
        workspace = os.environ.get("GITHUB_WORKSPACE") or str(root)
        folders = (relative(each, workspace) for each in (root, self._config.invocation_params.dir))
        outcome.annotations = render_annotations(frames, run_id, comparison, *folders)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            text = render_summary(frames, run_id, comparison)
            text += f"**{NO_BASELINE}**\n\n" * (NO_BASELINE in outcome.remarks)
            _save(outcome, Path(path), text, append=True)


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
