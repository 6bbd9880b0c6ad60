"""Compares a run with its baseline, and writes the JSON, the store, the page and GitHub's share."""

import gc
import hashlib
import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from gpu_suite.device.inventory import Inventory
from gpu_suite.diagnosis.policy import Policy
from gpu_suite.errors import BadInput
from gpu_suite.files import replace_file
from gpu_suite.history.describe import describe_run, folder_in_repository
from gpu_suite.history.journal import Journal
from gpu_suite.history.store import Store
from gpu_suite.masking import Mask
from gpu_suite.model.records import FINDINGS, Health, Run
from gpu_suite.runner import compat
from gpu_suite.runner.matching import relative
from gpu_suite.session import arguments
from gpu_suite.session.collection import Collection
from gpu_suite.session.outcomes import Outcome, Stop, sparing_verdicts
from gpu_suite.session.quarantine import Quarantine
from gpu_suite.session.settings import Settings

if TYPE_CHECKING:
    from gpu_suite.history.frames import Frames
    from gpu_suite.history.regressions import Baseline, Comparison

NO_BASELINE = "There is no baseline to compare with, so every finding counts as a regression."
_BY_A_PLUGIN = "A plugin or a hook set the exit code, as a threshold of coverage does."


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


@contextmanager
def _giving_way() -> Iterator[None]:
    """A trial's thread would wait 5 ms for the interpreter after each of its system calls."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.0001)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def warm_up(config: pytest.Config) -> None:
    """Import now what the end of the run needs, while there is only a worker to wait for."""
    # What fails here fails again where it is needed, and is told.
    with _undisturbed(), _giving_way(), compat.unwatched_imports(config), suppress(Exception):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OPENBLAS_THREAD_TIMEOUT", "4")  # or its new threads spin for 0.1 s
            import_module("numpy")
        for name in ("history.regressions", "history.frames", "history.tables"):
            import_module(f"gpu_suite.{name}")
        import_module("gpu_suite_reports.run_page").page.prepare()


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
    """Also a plugin, which sees the session to its very end."""

    def __init__(self, config: pytest.Config, settings: Settings, quarantine: Quarantine) -> None:
        self.store = Store(settings.store)
        self.baseline: Baseline | None = None
        self.remarks: list[str] = []
        self.stop: Stop | None = None
        self.health: list[Health] = []
        self.run: Run
        self.journal: Journal
        self._config, self._settings, self._quarantine = config, settings, quarantine
        self._chosen = self._begun = False
        self._collection = Collection()
        self._session: pytest.Session
        self._mask: Mask
        self._told_github = b""
        self._published: tuple[Outcome, Frames | None, Comparison | None] | None = None
        self.store.prepare()
        for option, path in (
            ("--gpu-report", settings.report),
            ("--gpu-json", settings.json),
            ("--gpu-write-known", settings.write_known),
        ):
            if path is not None:
                _check_writable(path, option)
        config.pluginmanager.register(self._collection)
        config.pluginmanager.register(self)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def begin(self, machines: Sequence[Inventory], suite: Sequence[str], mask: Mask) -> Journal:
        settings, ids = self._settings, sorted(suite)
        self._begun, self._mask = True, mask
        cards = {card.uuid: card for machine in machines for card in machine.cards}
        self.run = run = describe_run(self._config.rootpath, self.remarks)
        run.update(
            {
                "complete": False,
                "folder": mask.text(folder_in_repository(self._config.invocation_params.dir)),
                "devices": [card.record() for card in cards.values()],
                "health": [],
                "driver": machines[0].driver,
                "mode": settings.mode.value,
                "order": settings.order,
                "seed": settings.seed,
                "gpu_seed": settings.gpu_seed,
                "states": list(settings.states),
                "traced": settings.trace,
                "dumps": bool(settings.dumps),
                "selection": mask.text(arguments.selection(self._config)),
                "shard": "{}/{}".format(*settings.shard) if settings.shard else None,
                "suite_size": len(ids),
                "suite_digest": hashlib.sha256(ascii(ids).encode()).hexdigest()[:16],
                "collection": [
                    file | {"reason": mask.text(file["reason"])} for file in self._collection.files
                ],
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
        run["health"] = self.health
        remarks += self.remarks
        with _undisturbed():
            comparison = frames = None
            with sparing_verdicts("compare with the baseline", remarks):
                comparison = self._compare(outcome)
            if comparison is None and "regression" in outcome.policy.fail_on:
                failing = any(each.is_finding and not each.excused for each in outcome.findings)
                remarks += [NO_BASELINE] * (failing and not outcome.policy.fail_on >= {*FINDINGS})
                outcome.policy = outcome.policy.without_baseline()
            with sparing_verdicts("compare the cards", remarks):
                self._name_cards(outcome)
            self._review_known(outcome)
            self._note_exit(outcome)
            if (path := self._settings.json) and not _write_json(outcome, path, comparison):
                outcome.lost = True
                self._note_exit(outcome)
            with sparing_verdicts("save the run, which stays a journal", remarks):
                frames = self.journal.finish(run, outcome.entries)
                remarks += filter(None, [self.journal.problem])
            if frames is not None:
                with sparing_verdicts("make the page", remarks):
                    self._write_page(outcome, frames, comparison)
                with sparing_verdicts("report to GitHub", remarks):
                    self._tell_github(outcome, frames, comparison)
            self._published = outcome, frames, comparison

    @property
    def only_collected(self) -> bool:
        """A file's error kept pytest from its loop, as it does under `-x` or with a test's id."""
        return self._collection.failed and not self._begun

    def publish_collection(self, machines: Sequence[Inventory], mask: Mask) -> Outcome | None:
        """Or the last run's page would pass for this one's."""
        try:
            self.begin(machines, [], mask)
        except BadInput:
            return None
        self.run.update({"not_run": [], "cost": {"executions": 0, "processes": 0, "seconds": 0}})
        self.stop = Stop(int(self._session.exitstatus), "The run ended with its collection.")
        self.publish(outcome := Outcome(self.run, [], [], [], Policy(), 0, []))
        return outcome

    def _note_exit(self, outcome: Outcome) -> None:
        """The code that the session is heading for, and what no verdict tells of it."""
        run, stop, counted = outcome.run, self.stop, self._session.testsfailed
        code = outcome.exit_code(counted)
        if not code and not run["suite_size"]:
            code = int(pytest.ExitCode.NO_TESTS_COLLECTED)
        run["exit_code"] = code if stop is None or stop.code is None else stop.code
        if stop is not None and (stop.code is not None or not run["complete"]):
            run["exit_reason"] = self._mask.text(stop.reason)
        elif outcome.lost:
            run["exit_reason"] = "The JSON could not be written."
        elif counted > outcome.reported_failures and not self._collection.failed:
            run["exit_reason"] = _BY_A_PLUGIN
        for entry in outcome.entries:
            if entry["verdict"] == "not-run":
                entry["reason"] = run.get("exit_reason", "The run ended before it.")

    def pytest_unconfigure(self) -> None:
        """Hooks have the last word on the exit code, after all was written."""
        if self._published is None:
            return
        (outcome, frames, comparison), code = self._published, int(self._session.exitstatus)
        run, settings = outcome.run, self._settings
        if code == run["exit_code"]:
            return
        run["exit_code"] = code
        run.setdefault("exit_reason", _BY_A_PLUGIN)
        with _undisturbed(), sparing_verdicts("record the exit code", outcome.remarks):
            if settings.json is not None and _can_be_rewritten(settings.json):
                _write_json(outcome, settings.json, comparison)
            if frames is not None:
                frames = self.journal.amend(run, frames)
                if _can_be_rewritten(settings.report):
                    self._write_page(outcome, frames, comparison)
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

    def _name_cards(self, outcome: Outcome) -> None:
        """Say of each failure without a cause whether it has only ever come on one card."""
        unexplained = [e for e in outcome.entries if e["verdict"] in FINDINGS and "cause" not in e]
        if unexplained and outcome.run["devices"]:
            from gpu_suite.history.cards import notes_on_cards

            now = self.journal.frames(outcome.run, outcome.entries).stored[0]
            notes = notes_on_cards(self.store, now, [entry["nodeid"] for entry in unexplained])
            for entry in unexplained:
                if note := notes.get(entry["nodeid"]):
                    entry["notes"] = [*entry.get("notes", ()), note]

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
            summary, told = Path(path), self._told_github
            self._told_github = data = text.encode(errors="backslashreplace")
            if told and _can_be_rewritten(summary):
                _save(outcome, summary, summary.read_bytes().replace(told, data))
            else:
                _save(outcome, summary, data, append=True)


def _can_be_rewritten(path: Path) -> bool:
    """A stream would get the text twice."""
    return path.is_file() and not path.absolute().is_relative_to("/dev")


def _write_json(outcome: Outcome, path: Path, comparison: "Comparison | None") -> bool:
    run = outcome.run
    result = {"format": 1, "run": run, "tests": outcome.entries, "cost": run["cost"]}
    result["regressions"] = comparison["regressions"] if comparison else []
    return _save(outcome, path, json.dumps(result) + "\n")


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
