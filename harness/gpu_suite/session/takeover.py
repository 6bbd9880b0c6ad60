"""The plugin that takes over pytest's test loop under `--gpu-suite`."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from gpu_suite import gating
from gpu_suite.device import problems, reserving
from gpu_suite.diagnosis import gate
from gpu_suite.diagnosis.policy import Policy
from gpu_suite.errors import BadInput
from gpu_suite.history.journal import Journal
from gpu_suite.lab.slots import Slot
from gpu_suite.lab.suite import Files, tests_of
from gpu_suite.masking import Mask
from gpu_suite.model.executions import MAXFAIL, Halt, WorkerError
from gpu_suite.runner.matching import refs_of
from gpu_suite.session import cleanup, leak_summary, summary
from gpu_suite.session.machines import Machines, origin_of
from gpu_suite.session.outcomes import Outcome, stop_of
from gpu_suite.session.publishing import Publisher
from gpu_suite.session.quarantine import Quarantine
from gpu_suite.session.selection import Selector
from gpu_suite.session.settings import Settings, as_usage_error, with_writable_store
from gpu_suite.session.shelter import sheltered
from gpu_suite.session.starting import Start
from gpu_suite.watch.ownership import is_module, module_dict

if TYPE_CHECKING:
    from gpu_suite.lab.recorder import Recorder
    from gpu_suite.session.campaign import Campaign

_RUNS_NO_TEST = (
    "collectonly help markers cacheshow showfixtures show_fixtures_per_test setuponly setupplan"
).split()
_LEAST_PATIENCE = 300


class Plan(Protocol):
    """What a run is for: the whole suite, or `gpu-suite bisect`."""

    def begin(self, slots: Sequence[Slot], suite: Sequence[str], mask: Mask) -> Journal: ...

    def run(self, campaign: Campaign) -> None: ...

    def finish(self, campaign: Campaign, undisturbed: bool) -> Outcome | None: ...


# Another plugin may put these there before the session starts.
PLAN = pytest.StashKey[Plan]()
POLICY = pytest.StashKey[Policy]()  # the options then set its mode, its gate and its limits


def install(config: pytest.Config, start: Start | None) -> None:
    """`start` is None in one of several ranks, which needs no workers."""
    with as_usage_error():
        settings, register = Settings.of(config), config.pluginmanager.register
        for dest, flag in (("usepdb", "--pdb"), ("trace", "--trace")) if start else ():
            if config.getoption(dest, False):
                raise BadInput(
                    f"{flag} cannot work with --gpu-suite: tests run in worker processes, which "
                    f"have no terminal. Add {flag} to the reproduce command of a finding instead"
                )
        register(selector := Selector(settings, Mask(start.environ if start else os.environ)))
        if any(config.getoption(dest, False) for dest in _RUNS_NO_TEST):
            return
        settings = with_writable_store(settings, config)
        if (rank := settings.rank) is not None and start is None:
            from gpu_suite.session.one_rank import for_rank

            if PLAN in config.stash:
                raise BadInput(
                    f"{rank.variable} tells of {rank.of} ranks, which replays would hang"
                )
            settings = for_rank(settings, config, rank)
        register(quarantine := Quarantine(config, settings, selector.mask))
        if start is None:
            from gpu_suite.session.one_rank import OneRank

            register(OneRank(config, settings, selector, quarantine))
        else:
            settings = replace(settings, rank=None, gpu_seed=start.seed)
            register(Takeover(config, settings, selector, quarantine, start))


class Takeover:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        selector: Selector,
        quarantine: Quarantine,
        start: Start,
    ) -> None:
        self._config = config
        self._settings = settings
        self._quarantine = quarantine
        self._selector = selector
        self._start = start
        self._files = Files(config)
        self._collected: list[pytest.Item] = []
        self._whole_suite = PLAN not in config.stash
        self._publisher = Publisher(config, settings, quarantine) if self._whole_suite else None
        self._machines: Machines
        self._outcome: Outcome | None = None
        self._decides = False  # the run reached its end, so the exit code is ours to give
        self._released = False
        self._dist = config.getoption("dist", "no")
        if self._dist != "no":
            config.option.dist = "no"  # or xdist would take the loop for itself

    def _kind_of_machines(self) -> type[Machines]:
        config = self._config
        if self._dist == "no" or not config.getoption("tx") or not self._whole_suite:
            return Machines
        from gpu_suite.session.cluster import Cluster

        config.option.dist = self._dist  # xdist has let the loop go by now
        return Cluster

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Generator[None]:
        config, kind = self._config, self._kind_of_machines()
        yield
        with as_usage_error(), sheltered(config, self._start.sys_path):
            self._machines = kind(config, self._settings, origin_of(config, self._start))
        config.add_cleanup(self._machines.close)
        config.stash[gating.CARDS] = max(len(s.machine.together) for s in self._machines.slots)
        if self._settings.mode.runs_sequence and self._whole_suite:
            self._machines.start_collecting()
        elif self._whole_suite:
            self._machines.start_loading()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.File):
            # A worker that collects beside us may have taken the port or the memory first.
            if report.failed and self._machines.stop_collecting():
                _forget_module(collector.path)
                again: pytest.CollectReport = collector.ihook.pytest_make_collect_report(
                    collector=collector
                )
                return again
            self._files.add(collector, report)
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    def _leave_the_card(self, recorder: Recorder) -> None:
        """Give back what an import has reserved. The workers need it for the same import."""
        with problems.attempt("freeing the GPU memory of the main process"):
            if not self._start.had_cuda and reserving.free_large_allocations():
                self._machines.stop_collecting()  # they had to make do with the rest
                self._released = True
        recorder.add_problems(problems.take())

    def _campaign(self, session: pytest.Session) -> tuple[Plan, Campaign]:
        # Loaded only now, so that the first worker did not have to wait for them.
        from gpu_suite.lab.lab import Lab, width_of
        from gpu_suite.lab.progress import Progress
        from gpu_suite.lab.recorder import Recorder
        from gpu_suite.session.campaign import Campaign
        from gpu_suite.session.commands import Commands
        from gpu_suite.session.context import Context
        from gpu_suite.session.reporting import Reporter
        from gpu_suite.session.states import check_names
        from gpu_suite.session.trials import Trials
        from gpu_suite.session.whole_suite import WholeSuite

        config, settings, machines = self._config, self._settings, self._machines
        plan = WholeSuite(config, self._publisher) if self._publisher else config.stash[PLAN]
        machines.collected(session.items)
        mask = self._selector.mask
        refs = refs_of([*self._collected, *session.items], str(config.invocation_params.dir))
        cards = [card.name for slot in machines.slots for card in slot.machine.cards]
        tests = tests_of(session.items, refs, self._quarantine.excuses(session.items, cards))
        known_states = {}
        marked = any(test.wanted_states | test.spared_states for test in tests)
        if marked or settings.states or not self._whole_suite:
            known_states = gating.known_states(config)
            check_names(settings.states, known_states, "--gpu-states")
            for test in tests:
                check_names(test.wanted_states | test.spared_states, known_states, test.nodeid)
        journal = plan.begin(machines.slots, self._selector.suite, mask)
        seconds = time.monotonic() - self._start.time
        for host in machines.hosts:
            host.allow(_LEAST_PATIENCE + 10 * seconds if settings.timeout else None)
        recorder = Recorder(journal, mask)
        self._leave_the_card(recorder)
        width = width_of(machines.slots, settings.jobs)
        lab = Lab(machines.slots, width, self._files, recorder, Progress(config))
        policy = settings.policy(config.stash.get(POLICY, Policy()))
        if cards and not self._whole_suite:  # one test's rare fault may not come again
            settings = replace(settings, dumps=settings.dumps or "own")
        trials = Trials(settings, self._files, recorder)
        context = Context(settings, policy, lab, trials, {t.ref: t for t in tests}, seconds)
        commands = Commands(config, context, self._start.hash_seed)
        reporter = Reporter(session, context, journal, commands)
        return plan, Campaign(context, tests, known_states, machines, commands, reporter)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        with sheltered(self._config, self._start.sys_path):
            self._conduct(session)
        return True

    def _conduct(self, session: pytest.Session) -> None:
        with as_usage_error():
            plan, campaign = self._campaign(session)
        lab, errors = campaign.context.lab, session.testsfailed
        stopped: BaseException | None = None
        with lab.interrupts.deferred():
            try:
                goes_on = self._config.getoption("continue_on_collection_errors")
                if errors and self._whole_suite and not goes_on:
                    raise session.Interrupted(
                        f"{errors} error{'s' * (errors != 1)} during collection"
                    )
                plan.run(campaign)
                self._machines.rest()
            except KeyboardInterrupt as interrupt:
                stopped = interrupt.with_traceback(None)
            except WorkerError as error:
                stopped = pytest.exit.Exception(
                    f"gpu-suite: {error}", pytest.ExitCode.INTERNAL_ERROR
                )
            finally:
                lab.close()
                if self._publisher is not None:  # after a second Ctrl-C, a gateway may be busy
                    self._publisher.health = self._machines.health(not lab.interrupts.forced)
                self._machines.close()
                # A hook finds that a worker has removed its file, or that its GPU memory is gone.
                cleanup.forgive(self._config, Exception if self._released else FileNotFoundError)
            if self._publisher is not None:
                self._publisher.stop = stop_of(stopped, campaign.tally.halt)
            self._outcome = plan.finish(campaign, stopped is None)
        if stopped is not None:
            raise stopped
        halt = campaign.tally.halt
        spoiled = any(ending.spoiled for ending in campaign.tally.endings)
        self._decides = halt in (None, MAXFAIL) or spoiled
        _pass_on(session, halt)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """`session.testsfailed` stays what pytest has counted. The exit code is the gate's."""
        if (publisher := self._publisher) is not None and publisher.only_collected:
            machines = [slot.machine for slot in self._machines.slots]
            publisher.health = self._machines.health()
            with sheltered(self._config, self._start.sys_path):
                self._outcome = publisher.publish_collection(machines, self._selector.mask)
        outcome = self._outcome
        if self._released and self._start.is_command:
            atexit.register(cleanup.end_abruptly, session)
        if outcome is None or not self._decides:
            return (yield)
        code = outcome.exit_code(session.testsfailed)
        if code or session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = code
        try:
            return (yield)
        finally:
            session.exitstatus = gate.after_hooks(code, session.exitstatus, outcome.endings)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        with summary.commands_stopped(terminalreporter):
            yield
        if (outcome := self._outcome) is not None:
            summary.write(terminalreporter, outcome)
            leak_summary.write(terminalreporter, outcome.findings, outcome.entries, outcome.policy)


def _forget_module(path: Path) -> None:
    """`--import-mode=importlib` keeps a module whose import failed, and would take it as it is."""
    for name, module in list(sys.modules.items()):
        if is_module(module) and module_dict(module).get("__file__") == str(path):
            del sys.modules[name]


def _pass_on(session: pytest.Session, halt: Halt | None) -> None:
    """End the session as it would have ended, had the tests run in this process."""
    if halt is None:
        return
    if halt.how == "exit":
        pytest.exit(halt.reason, halt.returncode)
    if halt.how == "interrupt":
        raise KeyboardInterrupt(halt.reason)
    if halt.how == "stop" or session.shouldstop:
        session.shouldstop = session.shouldstop or halt.reason
        raise session.Interrupted(session.shouldstop)
    session.shouldfail = session.shouldfail or halt.reason
    raise session.Failed(session.shouldfail)
