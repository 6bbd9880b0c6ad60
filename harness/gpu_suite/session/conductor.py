"""The plugin that takes over pytest's test loop under `--gpu-suite`."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pytest

from gpu_suite import gating
from gpu_suite.bisecting.orders import read_ids
from gpu_suite.errors import BadInput
from gpu_suite.history.journal import Journal
from gpu_suite.runner.libraries import ImportLog
from gpu_suite.runner.matching import refs_of
from gpu_suite.runner.model import Halt, WorkerError
from gpu_suite.session import cleanup, summary
from gpu_suite.session.campaign import Campaign
from gpu_suite.session.interrupts import Interrupts
from gpu_suite.session.lab import Lab
from gpu_suite.session.masking import Mask
from gpu_suite.session.progress import Progress
from gpu_suite.session.publishing import Outcome, Publisher
from gpu_suite.session.reproduce import Commands
from gpu_suite.session.selection import Selector
from gpu_suite.session.settings import Settings, with_writable_store
from gpu_suite.session.shelter import sheltered
from gpu_suite.session.states import check_names
from gpu_suite.session.suite import Files, tests_of
from gpu_suite.session.venue import Venue, origin_of
from gpu_suite.session.verdicts import Verdicts

# A plugin of this name, with `conduct(campaign)` and `journal`, decides what runs instead.
DIRECTOR = "gpu-suite-director"
_RUNS_NO_TEST = (
    "collectonly",
    "help",
    "markers",
    "cacheshow",
    "showfixtures",
    "show_fixtures_per_test",
    "setuponly",
    "setupplan",
)
_LEAST_PATIENCE = 300


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise pytest.UsageError(str(error)) from None


def install(
    config: pytest.Config, environ: Mapping[str, str], sys_path: Sequence[str], imports: ImportLog
) -> None:
    with _as_usage_error():
        settings = Settings.of(config)
        for dest, flag in (("usepdb", "--pdb"), ("trace", "--trace")):
            if config.getoption(dest, False):
                raise BadInput(
                    f"{flag} cannot work with --gpu-suite: tests run in worker processes, which "
                    f"have no terminal. Add {flag} to the reproduce command of a finding instead"
                )
        config.pluginmanager.register(selector := Selector(settings))
        if not any(config.getoption(dest, False) for dest in _RUNS_NO_TEST):
            config.pluginmanager.register(
                Conductor(config, settings, selector, environ, sys_path, imports)
            )


class Conductor:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        selector: Selector,
        environ: Mapping[str, str],
        sys_path: Sequence[str],
        imports: ImportLog,
    ) -> None:
        self._config = config
        self._settings = settings = with_writable_store(settings, config)
        self._selector = selector
        self._start = environ, sys_path
        self._files = Files(config, imports)
        self._director: Any = config.pluginmanager.get_plugin(DIRECTOR)
        self._known = set(read_ids(settings.known)) if settings.known else set()
        self._publisher = Publisher(config, settings)
        self._started = time.monotonic()
        self._venue: Venue
        self._outcome: Outcome | None = None
        if self._director is None:
            self._publisher.check_destinations()
        self._dist = config.getoption("dist", "no")
        if self._dist != "no":
            config.option.dist = "no"  # or xdist would take the loop for itself

    def _kind_of_venue(self) -> type[Venue]:
        config = self._config
        if self._dist == "no" or not config.getoption("tx") or self._director is not None:
            return Venue
        from gpu_suite.session.cluster import Cluster

        config.option.dist = self._dist  # xdist has let the loop go by now
        return Cluster

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Generator[None]:
        config, kind = self._config, self._kind_of_venue()
        yield
        with _as_usage_error(), sheltered(config, self._start[1]):
            self._venue = kind(config, self._settings, origin_of(config, *self._start))
        config.add_cleanup(self._venue.close)
        config.stash[gating.CARDS] = max(len(seat.machine.cards) for seat in self._venue.seats)
        if self._settings.mode != "isolated" and self._director is None:
            self._venue.start_collecting()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.File):
            self._files.add(collector, report)
        return report

    def _plan(self, session: pytest.Session, mask: Mask) -> Campaign:
        config, settings, venue = self._config, self._settings, self._venue
        venue.collected(session.items)
        refs = refs_of(session.items, str(config.invocation_params.dir))
        tests = tests_of(session.items, refs, self._known)
        known_states = {}
        if (
            self._director
            or settings.states
            or any(t.wanted_states | t.spared_states for t in tests)
        ):
            known_states = gating.known_states(config)
            check_names(settings.states, known_states, "--gpu-states")
            for test in tests:
                check_names(test.wanted_states | test.spared_states, known_states, test.nodeid)
        if self._director is not None:
            journal: Journal = self._director.journal
        else:
            journal = self._publisher.begin(venue.seats, self._selector.suite, mask)
        patience = _LEAST_PATIENCE + 10 * (time.monotonic() - self._started)
        for host in venue.hosts:
            host.allow(patience if settings.timeout else None)
        progress = Progress(config)
        lab = Lab(
            settings, venue.seats, self._files, journal, progress, Interrupts(), mask, patience
        )
        if self._director is None:
            lab.chores.append(self._publisher.warm_up)
        if settings.displaced:
            lab.remarks.append("The rootdir is read-only: give --gpu-store to keep a history.")
        commands = Commands(config, lab)
        verdicts = Verdicts(session, journal, commands, mask)
        return Campaign(config, tests, known_states, venue, lab, commands, verdicts)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        with sheltered(self._config, self._start[1]):
            self._conduct(session)
        return True

    def _conduct(self, session: pytest.Session) -> None:
        with _as_usage_error():
            campaign = self._plan(session, Mask(self._start[0]))
        errors = session.testsfailed
        stopped: BaseException | None = None
        with campaign.lab.interrupts.deferred():
            try:
                if self._director is not None:
                    self._director.conduct(campaign)
                elif errors and not self._config.getoption("continue_on_collection_errors"):
                    plural = "s" * (errors != 1)
                    raise session.Interrupted(f"{errors} error{plural} during collection")
                else:
                    campaign.run()
                    campaign.report_the_rest()
                    self._publisher.remeasure(campaign)
                self._venue.rest()
            except KeyboardInterrupt as interrupt:
                stopped = interrupt.with_traceback(None)
            except WorkerError as error:
                stopped = pytest.exit.Exception(
                    f"gpu-suite: {error}", pytest.ExitCode.INTERNAL_ERROR
                )
            finally:
                self._venue.close()
                cleanup.forgive_repeats(self._config)
            if self._director is None:
                campaign.report_the_rest()
                self._outcome = self._publisher.finish(campaign, stopped is None, errors)
                session.testsfailed += self._outcome.fails - campaign.verdicts.failures_counted
        if stopped is not None:
            raise stopped
        _pass_on(session, campaign.halt)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        with summary.commands_stopped(terminalreporter):
            yield
        if self._outcome is not None:
            summary.write(terminalreporter, self._outcome)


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
