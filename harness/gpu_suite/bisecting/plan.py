"""The plan behind `gpu-suite bisect`: make one test fail, then have it diagnosed."""

import io
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from gpu_suite.bisecting.ruling_out import RulingOut
from gpu_suite.diagnosis import statistics
from gpu_suite.diagnosis.evidence import count
from gpu_suite.diagnosis.policy import Policy
from gpu_suite.errors import BadInput
from gpu_suite.history.journal import Journal
from gpu_suite.history.recall import failure_rate, last_order
from gpu_suite.history.store import Store
from gpu_suite.lab.slots import Slot
from gpu_suite.lab.suite import Test
from gpu_suite.masking import Mask
from gpu_suite.model.failures import Signature
from gpu_suite.model.findings import Finding, Reason
from gpu_suite.model.records import Cost, Entry, NotRun
from gpu_suite.model.seeds import RANDOMLY, Seeds, all_from
from gpu_suite.model.steps import tests_in
from gpu_suite.model.text import count as counted
from gpu_suite.model.text import percent
from gpu_suite.orders.ids import KnownIds
from gpu_suite.orders.reading import first_failure, read_order
from gpu_suite.runner import compat, muting
from gpu_suite.session import states
from gpu_suite.session.campaign import Campaign
from gpu_suite.session.context import Context
from gpu_suite.session.isolation import Isolation
from gpu_suite.session.selection import by_any_id, unknown_id
from gpu_suite.session.sequence import Sequencer
from gpu_suite.session.takeover import PLAN

_COLD_SECONDS = 15  # a new worktree has nothing compiled
_SHARE_OF_TIME = 0.25  # of the search's, for making the failure show at all
_MOST_OTHERS = 5
_COMMON = 0.1  # a failure this frequent is waited for before the states, a rarer one after them
_CHEAP_ORDER = 3  # times what the test takes alone


class OutsideTestpaths(BadInput):
    """The test's file exists, and pytest does not look there unless it is told to."""

    folder: Path


class Answer(NamedTuple):
    nodeid: str
    entry: Entry
    cost: Cost
    not_run: list[NotRun]
    ruled_out: float | None
    # What a search over commits needs:
    policy: Policy
    signature: Signature | None
    before: list[str]
    options: list[str]  # they make another pytest run the test as this one did
    seeds: Seeds
    rate: float  # at which it fails without those


class OneTest:
    """Also the plugin that gives pytest this plan, and keeps it quiet."""

    def __init__(
        self,
        nodeid: str | None,
        order: Path | None,
        scratch: Store,
        rule_out: float | None,
        patient: bool,
    ) -> None:
        """`patient`: ruling that rate out may take any time."""
        self.printed = io.StringIO()  # what pytest would have shown
        self.problem: BadInput | None = None
        self.answer: Answer | None = None
        self._nodeid = nodeid
        self._order = order
        self._scratch = scratch
        self._rule_out, self._patient = rule_out, patient
        self._ruling: RulingOut | None = None
        self._test: Test | None = None
        self._before: list[Test] = []
        self._tried: list[str] = []
        self._config: pytest.Config
        self._journal: Journal
        self._reporter: Any = None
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
        config.stash[PLAN] = self
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        muting.spare_cache(self._config)
        if (reporter := self._config.pluginmanager.get_plugin("terminalreporter")) is not None:
            self._reporter, self._terminal = reporter, compat.redirect(reporter, self.printed)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            last = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E").strip()
            self._uncollected.append(f"{report.nodeid} failed to collect: {last}")

    def begin(self, slots: Sequence[Slot], suite: Sequence[str], mask: Mask) -> Journal:
        self._journal = self._scratch.begin({"id": "bisect"})
        return self._journal

    def run(self, campaign: Campaign) -> None:
        if self._reporter is not None:
            compat.writer_of(self._reporter).line()
            compat.redirect(self._reporter, self._terminal)
        try:
            self._test = test = self._find(campaign)
            Store(campaign.context.settings.store).prepare()  # order files go there
            self._before = self._order_before(campaign, test)
            self._diagnose(campaign, test)
        except BadInput as problem:
            self.problem = problem

    def finish(self, campaign: Campaign, undisturbed: bool) -> None:
        context, test = campaign.context, self._test
        context.lab.progress.clear()
        self._journal.close()
        if self._reporter is not None:
            compat.redirect(self._reporter, self.printed)
        if test is None:
            return
        self._note_others(campaign, test)
        finding, entry = campaign.reporter.judged(test)
        if not finding.is_finding and self._tried:
            opening = (
                "The failure did not reproduce" if undisturbed else "Interrupted before a failure"
            )
            opening = "It passed only on a rerun" if "reruns" in entry else opening
            entry["summary"] = f"{opening}. Tried: {'; '.join(self._tried)}."
            if self._ruling is not None and (statement := self._ruling.statement()):
                entry["summary"] = f"{statement} {entry['summary']}"
        failed, runs = count(test.evidence.left_to_chance(bool(finding.seeds)))
        failure = finding.shown.failure if finding.shown is not None else None
        recorder = context.lab.recorder
        self.answer = Answer(
            test.nodeid,
            entry,
            recorder.cost,
            recorder.mask.text.deep(recorder.not_run),
            self._ruling.rate if self._ruling else None,
            context.policy,
            failure and failure.signature,
            self._needs(context, finding),
            self._options(context, test, failure is not None and failure.kind == "timeout"),
            finding.seeds,
            failed / runs if finding.verdict == "flaky" and not finding.states else 1,
        )

    def _note_others(self, campaign: Campaign, test: Test) -> None:
        """The answer has one entry, so that is where every other failure has to be."""
        notes = []
        for other in self._before:
            runs = [run for run in other.evidence.unaltered() if not run.crowded]
            if failure := next(filter(None, (run.execution.failure for run in runs)), None):
                failed = sum(run.execution.failure is not None for run in runs)
                message = failure.error["message"].strip().partition("\n")[0]
                notes.append(
                    f"{other.nodeid} failed in {failed} of {count(runs).runs} runs: {message}"
                )
        if notes[_MOST_OTHERS:]:
            notes[_MOST_OTHERS:] = [
                f"{counted(len(notes) - _MOST_OTHERS, 'more test')} failed too."
            ]
        notes += (ending.details for ending in campaign.tally.endings if ending.spoiled)
        for note in notes:
            test.note(note)

    def _needs(self, context: Context, finding: Finding) -> list[str]:
        """What has to run before the test for it to fail."""
        if finding.reason is Reason.VICTIM:
            steps = finding.culprits or tuple(tests_in(finding.suspects))
            return list(map(context.name, steps))
        in_order = finding.counted("suite").failed and not finding.counted("alone").failed
        return [other.nodeid for other in self._before] if in_order else []

    def _options(self, context: Context, test: Test, hangs: bool) -> list[str]:
        timeout = context.settings.timeout
        limit = timeout or 0
        if hangs:  # every bad commit waits this out, but it has to do for the tests before it too
            limit = max(map(context.trials.replay_limit, (test, *self._before)))
            limit = min(limit + _COLD_SECONDS, timeout or inf)
        options = ["--gpu-repeat=1", f"--gpu-timeout={limit}"]
        options += ["-n0"] * hasattr(self._config.option, "numprocesses")
        seed = self._config.getoption("randomly_seed", None)
        if isinstance(seed, int) and RANDOMLY not in context.finding(test).seeds:
            options.append(f"--randomly-seed={seed}")
        return options

    def _find(self, campaign: Campaign) -> Test:
        lab, items = campaign.context.lab, [test.item for test in campaign.tests]
        by_id = by_any_id(items, str(self._config.invocation_params.dir))
        mask, nodeid = lab.recorder.mask.nodeid, self._nodeid
        if nodeid is None:
            assert self._order is not None
            nodeid, ordered = first_failure(self._order, [item.nodeid for item in items], mask)
            lab.say(f"the first failure in {self._order} is {nodeid}")
            self._order = self._order if ordered else None
        meant = KnownIds([*by_id], mask).exactly(nodeid.removeprefix("./"))
        if not meant and "::" not in nodeid:
            meant = KnownIds([item.nodeid for item in items]).dotted(nodeid)
        if not meant:
            problem = unknown_id(nodeid, [item.nodeid for item in items])
            problem = "\n  ".join([problem, *self._uncollected[:5]])
            path = nodeid.partition("::")[0]
            unseen = Path(path).is_file() and path not in lab.files.rank
            if unseen and self._config.args_source.name != "ARGS":
                outside = OutsideTestpaths(problem)
                outside.folder = Path(path).parent
                raise outside
            raise BadInput(problem)
        return campaign.tests[items.index(by_id[meant[0]][-1])]

    def _order_before(self, campaign: Campaign, test: Test) -> list[Test]:
        lab, store = campaign.context.lab, Store(campaign.context.settings.store)
        by_id: dict[str, list[Test]] = {}
        for other in campaign.tests:
            by_id.setdefault(other.nodeid, []).append(other)
        mask, kept_out = lab.recorder.mask.nodeid, True
        if self._order is not None:
            order = read_order(self._order, test.nodeid, list(by_id), mask)
            listed, unknown, kept_out = order.nodeids, order.unknown, order.ours
            source = f"{self._order} ({order.source})"
            if order.note:
                lab.say(order.note)
        elif (stored := last_order(store, mask(test.nodeid))) is not None:
            ids = KnownIds(list(by_id), mask)
            listed = [nodeid for text in stored for nodeid in ids.exactly(text)]
            unknown, source = [text for text in stored if not ids.exactly(text)], "the last run"
        else:
            listed, unknown, source = list(by_id), [], "pytest"
        tests = [other for nodeid in dict.fromkeys(listed) for other in by_id[nodeid]]
        tests = tests[: tests.index(test)] if test in tests else tests
        before = [other for other in tests if not (kept_out and other.isolated)]
        lab.say(f"the order comes from {source}: {counted(len(before), 'test')} before this one")
        if unknown:
            test.note(
                f"{counted(len(unknown), 'test')} of that order not found, such as {unknown[0]}."
            )
        for problem in self._uncollected[:3]:
            test.note(problem)
        return before

    def _diagnose(self, campaign: Campaign, test: Test) -> None:
        context, before = campaign.context, self._before
        # Alone first: only then can it be told from a cause that the order leaves on the disk.
        started = time.monotonic()
        Isolation(context, campaign.tally, lambda _: None).run([test], 1)
        if context.finding(test).reason is Reason.SKIPPED:
            test.note("It is skipped here, so nothing could be tried.")
            return
        alone_seconds, started = time.monotonic() - started, time.monotonic()
        failed_alone, runs = bool(count(test.evidence.alone()).failed), 1
        self._tried.append("alone once")
        if before or not failed_alone or len(context.lab.files.rank) > 1:
            most = context.policy.tries_for(context.policy.weakest)
            most = most if before and not failed_alone else 1
            deadline = started + context.policy.search_seconds * _SHARE_OF_TIME
            seeds = all_from(context.settings.gpu_seed or 0)
            runs = self._provoke(campaign, test, most, seeds, deadline)
            self._tried.append(f"{counted(runs, 'time')} after {counted(len(before), 'test')}")
        order_seconds = (time.monotonic() - started) / max(runs, 1)
        if before and not failed_alone and test.failing_turn is None:
            self._provoke(campaign, test, 1, {}, inf, collect=True)
            self._tried.append("once more with the garbage collector run in it")
        diagnosis = campaign.diagnosis
        diagnosis.luck.states += ["all"] * (not context.settings.states)
        diagnosis.examine([test], before)
        if context.finding(test).reason is not Reason.PASSED:
            return
        rate = self._wanted_rate(context, test)
        self._ruling = self._begin_ruling(
            campaign, test, rate, order_seconds / alone_seconds, order_seconds
        )
        self._wait_for_a_failure(campaign, test, max(rate, _COMMON))
        if context.finding(test).reason is Reason.PASSED:
            self._try_states(campaign, test)
            self._wait_for_a_failure(campaign, test, rate)
        if (reached := self._ruling.rate) is not None and reached > rate:
            needed = statistics.runs_to_rule_out(rate)
            test.note(
                f"The time ran out: ruling out {percent(rate)} takes {needed:,} runs. "
                "Raise --gpu-bisect-time."
            )
        elif test.evidence.reruns():
            test.note("To have it diagnosed, turn the reruns off: -- -p no:rerunfailures")

    def _wanted_rate(self, context: Context, test: Test) -> float:
        if self._rule_out is not None:
            return self._rule_out
        store, mask = Store(context.settings.store), context.lab.recorder.mask
        known = failure_rate(store, mask.nodeid(test.nodeid))
        if known is None or known >= context.policy.rule_out:
            return context.policy.rule_out
        context.lab.say(f"in the history it fails {percent(known)} of its runs")
        return known

    def _begin_ruling(
        self, campaign: Campaign, test: Test, rate: float, slowdown: float, order_seconds: float
    ) -> RulingOut:
        """The runs are in the order if that costs little, or it was given and there is time."""
        seconds = inf if self._patient else campaign.context.policy.search_seconds
        needed = statistics.runs_to_rule_out(rate) * order_seconds / campaign.diagnosis.luck.width
        in_order = slowdown <= _CHEAP_ORDER or (self._order is not None and needed <= seconds)
        order = self._before if self._before and in_order else None
        return RulingOut(campaign, test, order, partial(self._provoke, campaign, test), seconds)

    def _wait_for_a_failure(self, campaign: Campaign, test: Test, rate: float) -> None:
        assert self._ruling is not None
        context, diagnosis = campaign.context, campaign.diagnosis
        self._ruling.go_on(rate)
        if (finding := context.finding(test)).confirmed:
            return
        if test.failing_turn is not None:
            diagnosis.examine([test], self._before)
        elif finding.verdict == "flaky":
            diagnosis.put_a_rate_on(test)
            diagnosis.examine_luck([test])

    def _try_states(self, campaign: Campaign, test: Test) -> None:
        context = campaign.context
        known, not_run = campaign.known_states, context.lab.recorder.not_run
        names = states.states_for(test, context.settings.states or ["all"], known)
        plan = {name: [test] for name in names}
        campaign.diagnosis.examine_states(states.run_states(context, plan, known, None))
        if applied := [name for name in names if all(item["what"] != name for item in not_run)]:
            self._tried.append(f"under {', '.join(applied)}")

    def _provoke(
        self,
        campaign: Campaign,
        test: Test,
        most: int,
        seeds: Seeds,
        deadline: float,
        collect: bool = False,
    ) -> int:
        """Run the order until its last test fails, first with `seeds`. Returns how often it ran."""
        context, tests = campaign.context, [*self._before, test]
        sequencer = Sequencer(context, campaign.tally, lambda _: None)
        context.lab.progress.begin("sequence", len(tests), times=most)
        job = sequencer.job(tests, context.lab.slots[0])
        limits = {test.ref: context.trials.limit_for(test)}  # its time is known by now
        trial = replace(job.trial, limits=limits, collect_in=test.ref if collect else None)
        runs = 0
        while runs < most and test.failing_turn is None and campaign.tally.halt is None:
            # Each later one has a hash seed of its own, as each run in CI does.
            own = replace(
                trial, start="fresh" if test.turns else "plain", seeds={} if runs else seeds
            )
            sequencer.run([replace(job, trial=own)])
            runs += 1
            if time.monotonic() > deadline:
                break
        return runs
