"""The pytest plugin behind `gpu-suite bisect`: makes one test fail, then has it diagnosed."""

import io
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

import pytest

from gpu_suite.bisecting.orders import read_order
from gpu_suite.errors import BadInput
from gpu_suite.history.journal import Journal
from gpu_suite.history.recall import last_order
from gpu_suite.history.store import Store
from gpu_suite.model.records import FINDINGS, Cost, Entry, NotRun
from gpu_suite.model.text import count
from gpu_suite.runner import muting
from gpu_suite.session import forensics, phases, states
from gpu_suite.session.benches import replay_limit
from gpu_suite.session.campaign import Campaign
from gpu_suite.session.conductor import DIRECTOR
from gpu_suite.session.lab import Lab
from gpu_suite.session.selection import by_any_id, unknown_id
from gpu_suite.session.suite import Test
from gpu_suite.session.verdicts import decide

_TRIES = 15  # a cause that works three times in ten is missed once in two hundred
_TRIES_UNPROBED = 5
_COLD_SECONDS = 15  # a new worktree has nothing compiled
_SHARE_OF_TIME = 0.25  # of the search's, for making the failure show at all
_ALONE = "Fails alone, before any other test has run here."
_LEFT_OVER = (
    f"{_ALONE} It uses a file that another test writes, so an earlier run of the suite may have "
    "left the cause outside the process. Nothing was deleted to find out."
)


class OutsideTestpaths(BadInput):
    """The test's file exists, and pytest does not look there unless it is told to."""


class Director:
    def __init__(self, nodeid: str, order: Path | None, journal: Journal) -> None:
        self.__name__ = DIRECTOR
        self.journal = journal
        self.printed = io.StringIO()  # what pytest would have shown
        self.problem: BadInput | None = None
        self.entry: Entry | None = None
        self.nodeid = nodeid
        self.earlier: list[str] = []
        self.cost: Cost = {"executions": 0, "processes": 0, "seconds": 0}
        self.not_run: list[NotRun] = []
        self.seconds = 0.0
        self.options: list[str] = []  # what makes another pytest run the test as this one did
        self._order = order
        self._config: pytest.Config
        self._writer: Any = None
        self._terminal: Any = None
        self._uncollected: list[str] = []

    @staticmethod
    def _mute(options: object) -> None:
        """Reports that the project's settings ask for must not be replaced with empty ones."""
        muting.override(options, muting.options(live=False, own_files=False) | {"gpu_suite": True})

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        self._mute(early_config.known_args_namespace)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        self._config = config
        self._mute(config.option)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        muting.spare_cache(self._config)
        if (reporter := self._config.pluginmanager.get_plugin("terminalreporter")) is not None:
            self._writer = reporter._tw
            self._terminal, self._writer._file = self._writer._file, self.printed

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            last = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E").strip()
            self._uncollected.append(f"{report.nodeid} failed to collect: {last}")

    def conduct(self, campaign: Campaign) -> None:
        if self._writer is not None:
            self._writer.line()
            self._writer._file = self._terminal
        test = None
        try:
            test = self._find(campaign)
            Store(campaign.lab.settings.store).prepare()  # order files go there
            self._diagnose(campaign, test, self._before(campaign, test))
        except BadInput as problem:
            self.problem = problem
        finally:
            if test is not None:
                self.entry = campaign.verdicts.final(test)
                self.options = self._options(campaign.lab, test)
            self.cost, self.not_run = campaign.lab.cost, campaign.lab.not_run
            self.seconds = campaign.lab.settings.bisect_time
            campaign.lab.progress.clear()
            if self._writer is not None:
                self._writer._file = self.printed

    def _options(self, lab: Lab, test: Test) -> list[str]:
        limit = lab.settings.timeout or 0
        if self.entry and self.entry["error"] and self.entry["error"]["kind"] == "timeout":
            # Every bad commit waits this out, but it has to do for the tests before it too.
            others = [earlier.test for turn in test.turns[:1] for earlier in turn.earlier]
            limit = max(replay_limit(lab, other) or 0 for other in (test, *others))
            limit = min(limit + _COLD_SECONDS, lab.settings.timeout or inf)
        options = ["--gpu-repeat=1", f"--gpu-timeout={limit}"]
        options += ["--gpu-probes=off"] * (not lab.settings.probes)
        options += ["-n0"] * hasattr(self._config.option, "numprocesses")
        if isinstance(seed := self._config.getoption("randomly_seed", None), int):
            options.append(f"--randomly-seed={seed}")
        return options

    def _find(self, campaign: Campaign) -> Test:
        items = [test.item for test in campaign.tests]
        item = by_any_id(items, str(self._config.invocation_params.dir)).get(
            self.nodeid.removeprefix("./")
        )
        if item is None:
            problem = unknown_id(self.nodeid, [item.nodeid for item in items])
            path = self.nodeid.partition("::")[0]
            unseen = Path(path).is_file() and path not in campaign.lab.files.rank
            kind = (
                OutsideTestpaths if unseen and self._config.args_source.name != "ARGS" else BadInput
            )
            raise kind("\n  ".join([problem, *self._uncollected[:5]]))
        self.nodeid = item.nodeid
        return campaign.tests[items.index(item)]

    def _before(self, campaign: Campaign, test: Test) -> list[Test]:
        by_id = {other.nodeid: other for other in campaign.tests}
        say = campaign.lab.progress.say
        if self._order is not None:
            order = read_order(self._order, test.nodeid, list(by_id))
            listed, unknown, source = (
                order.nodeids,
                order.unknown,
                f"{self._order} ({order.source})",
            )
            if order.ours:
                listed = [
                    name for name in listed if by_id[name] is test or not by_id[name].isolated
                ]
            if order.note:
                say(order.note)
        elif (stored := last_order(Store(campaign.lab.settings.store), test.nodeid)) is not None:
            listed = [nodeid for nodeid in stored if nodeid in by_id]
            unknown, source = [nodeid for nodeid in stored if nodeid not in by_id], "the last run"
        else:
            listed = [
                nodeid for nodeid, other in by_id.items() if other is test or not other.isolated
            ]
            unknown, source = [], "pytest"
        self.earlier = listed[: listed.index(test.nodeid)] if test.nodeid in listed else listed
        say(f"the order comes from {source}: {count(len(self.earlier), 'test')} before this one")
        if unknown:
            test.note(
                f"{count(len(unknown), 'test')} of that order not found, such as {unknown[0]}."
            )
        for problem in self._uncollected[:3]:
            test.note(problem)
        return [by_id[nodeid] for nodeid in self.earlier]

    def _diagnose(self, campaign: Campaign, test: Test, before: Sequence[Test]) -> None:
        lab = campaign.lab
        # Alone first: only then can it be told from a cause that the order leaves on the disk.
        phases.isolate(lab, [test], lambda _: None, 1)
        if test.alone is not None and test.alone.outcome == "skipped":
            test.note("It is skipped here, so nothing could be tried.")
            return
        failed_alone = test.alone is not None and test.alone.failed
        tried = ["alone once"]
        if before or not failed_alone or len(lab.files.rank) > 1:
            runs = self._provoke(campaign, [*before, test], 1 if failed_alone else _TRIES)
            tried.append(f"{count(runs, 'time')} after {count(len(before), 'test')}")
        if (
            not failed_alone
            and test.failing_turn is None
            and lab.settings.probes
            and lab.seats[0].card
        ):
            settings, lab.settings = lab.settings, replace(lab.settings, probes=False)
            runs = self._provoke(campaign, [*before, test], _TRIES_UNPROBED)
            tried.append(f"{count(runs, 'time')} more with --gpu-probes off")
            if test.failing_turn is None:
                lab.settings = settings
            else:
                test.note("It showed only with --gpu-probes off: waiting for the device hides it.")
        campaign.detective.examine([test], passed_before=True)
        campaign.verdicts.so_far(test)
        assert test.entry is not None
        if failed_alone and test.entry["verdict"] == "failed":
            test.entry["summary"] = _ALONE
            forensics.look_outside(lab, test, before)
            if test.entry.get("cause") == "outside":
                test.entry["summary"] = _LEFT_OVER
        if test.entry["verdict"] == "passed":
            tried += self._under_states(campaign, test)
        if test.entry["verdict"] not in FINDINGS:
            summary = f"The failure did not reproduce. Tried: {'; '.join(tried)}."
            decide(test, test.entry["verdict"], test.shown, summary=summary)

    def _provoke(self, campaign: Campaign, tests: Sequence[Test], most: int) -> int:
        """Run the order until its last test fails. Returns how often it ran."""
        lab = campaign.lab
        deadline = time.monotonic() + lab.settings.bisect_time * _SHARE_OF_TIME
        sequencer = phases.Sequencer(lab, 0, lambda _: None)
        lab.progress.begin("sequence", len(tests))
        job = sequencer.job(tests, (), lab.seats[0])
        alone = tests[-1].alone
        if alone is not None and not alone.failed and (limit := lab.limit_for(tests[-1])):
            job.trial = replace(job.trial, limits={tests[-1].ref: limit})  # its time is known
        runs = 0
        while runs < most and tests[-1].failing_turn is None and sequencer.halt is None:
            sequencer.run([job])
            runs += 1
            if time.monotonic() > deadline:
                break
        return runs

    def _under_states(self, campaign: Campaign, test: Test) -> list[str]:
        lab, known = campaign.lab, campaign.known_states
        names = states.states_for(test, lab.settings.states or ["all"], known)
        upsets = states.run_states(lab, {name: [test] for name in names}, known, None)
        campaign.detective.examine_states(upsets)
        applied = [name for name in names if all(item["what"] != name for item in lab.not_run)]
        return [f"under {', '.join(applied)}"] if applied else []
