"""A worker: a real pytest that stops at three points and does what the main process says.

    loaded      plugins are in, no conftest is            fork, configure
    configured  conftests are in, the session has begun   fork, preload, collect
    collected   the files are imported                    fork, run

On the way to either of the last two it can also pause at an import. One that is asked to fork is a
template. Its child carries on from the same point.
"""

import gc
import os
import sys
from _signal import SIGINT, signal  # type: ignore[import-not-found]
from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from importlib.machinery import ModuleSpec
from os import _exit
from typing import Any, NoReturn, TypeVar

import pytest

from gpu_suite import hashing
from gpu_suite.device import context, generators, problems
from gpu_suite.gating import CARDS, WORKER
from gpu_suite.model.interventions import Intervention
from gpu_suite.runner import compat, exiting, forking, junit, messages, muting, preloading
from gpu_suite.runner.channel import Channel, Closed, plain
from gpu_suite.runner.executor import Executor
from gpu_suite.runner.instruments import Instruments
from gpu_suite.runner.matching import Finder, relative
from gpu_suite.runner.outputs import Outputs

M = TypeVar("M")
_MOST_LOCATED = 500


class Worker:
    def __init__(self, channel: Channel, start: messages.Start) -> None:
        self.__name__ = WORKER
        self._channel = channel
        self._start = start
        self._directory = os.getcwd()
        self._outputs = Outputs(start.stem)
        self._safety: forking.Safety | None = None
        self._checkpoints: preloading.Checkpoints | None = None
        self._forking = False
        self._in_session = False
        self._owns_session = self._hooks_wait = True
        self._ends_for_real = self._forked = False
        self._exit = exiting.Exit()
        self._setup: messages.Configure | None = None
        self._options: dict[str, Any] = {}
        self._xml_path: str | None = None
        self._collected: list[pytest.Item] = []
        self._collect_errors: dict[str, str] = {}
        self._cleanup = ExitStack()
        self._config: pytest.Config
        self._instruments: Instruments
        self._forker: forking.Forker
        self._session_end: forking.SessionEnd
        self._experiment: Any = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_channel)

    def _leave_channel(self) -> None:
        """A test's own child must not keep the channel open, or speak on it."""
        if not self._forking:
            self._channel.become(os.open(os.devnull, os.O_RDWR))

    def _serve(self, until: type[M]) -> M:
        """Obey commands until the one that moves on."""
        while True:
            try:
                command = self._channel.receive()
            except Closed:
                command = messages.Exit()
            if isinstance(command, until):
                return command
            match command:
                case messages.Preload():
                    self._preload(command)
                case messages.Check():
                    context.preload()
                    if until is messages.Run:
                        self._spare_children()
                    self._exit.update()
                    last_safe = self._checkpoints.last_safe if self._checkpoints else None
                    objection, self._forker = self._objection(), forking.Forker()
                    self._channel.send(messages.Checked(objection, last_safe))
                case messages.Fork(stem, seed):
                    self._fork(stem, seed, last=until is messages.Run)
                case messages.Poll(pid):
                    pid, status = os.waitpid(pid, os.WNOHANG)
                    code = os.waitstatus_to_exitcode(status) if pid else None
                    self._channel.send(messages.Status(code))
                case _ if self._in_session and until is not messages.Resume:
                    self._leave(0)
                case _:
                    _exit(0)

    def _preload(self, command: messages.Preload) -> None:
        try:
            self._channel.send(preloading.preload(self._config, command))
        except (
            Exception,
            pytest.skip.Exception,
        ):  # the file itself will meet it, in another worker
            self._leave(0)

    def _spare_children(self) -> None:
        """Do once what each would do first, at the price of a copy of every page it touches."""
        self._instruments.prepare()
        for item in self._collected[:_MOST_LOCATED]:
            if type(item) is pytest.Function:
                _ = item.location

    def _objection(self) -> str | None:
        config, folder = self._config, os.path.realpath(os.path.dirname(self._outputs.stem))
        self._outputs.adopt(config)
        official = self._in_session and self._setup is not None and self._setup.official
        if official and (self._session_end.has_hooks() or self._session_end.has_cleanups()):
            return "each child would end the session that they all share"
        return (self._safety or forking.Safety()).objection(config, folder, self._channel.fileno())

    def _importing(self, pause_at: str | None) -> AbstractContextManager[None]:
        if self._safety is None:
            return nullcontext()
        self._checkpoints = preloading.Checkpoints(
            lambda: self._objection() is None, pause_at, self._pause
        )
        return self._checkpoints

    def _pause(self) -> None:
        self._channel.send(messages.Paused())
        self._serve(messages.Resume)

    def _fork(self, stem: str, seed: int, last: bool) -> None:
        descriptor = self._channel.receive_descriptor()
        own_end = not self._in_session or (self._setup is not None and self._setup.official)
        self._forking = True
        pid = self._forker.fork(own_end, seed, last)
        self._forking = False
        if pid:
            os.close(descriptor)
            self._channel.send(messages.Forked(pid))
            return
        self._channel.become(descriptor)
        self._outputs.move_to(stem)
        self._outputs.adopt(self._config)
        self._owns_session, self._forked = own_end, True
        if self._setup is None:
            return
        self._instruments.moved()
        if base := self._basetemp():
            self._options["basetemp"] = base
            compat.move_basetemp(self._config, base)

    def _basetemp(self) -> str | None:
        """Each process wipes its base on first use, so each gets its own."""
        parent = self._start.basetemp
        return parent and os.path.join(parent, os.path.basename(self._outputs.stem))

    def _wind_down(self, status: int, unexplained: bool) -> None:
        """Returns if pytest is to end the session. A child must spare that of its siblings."""
        with suppress(ValueError):  # the main process stops every worker when one says so
            signal(SIGINT, lambda number, frame: None)
        with suppress(Closed):
            self._channel.send(messages.Leaving(0 if unexplained else status))
        muting.save_coverage(self._config)
        if not self._owns_session:
            self.exit(status)
        if self._ends_for_real:
            self._exit.update()
            if self._exit.finalisers:
                gc.unfreeze()
        gc.collect()
        awaited = self._hooks_wait or self._session_end.has_cleanups(installed=True)
        if self._forked and not awaited and not compat.has_late_warnings(self._config):
            self.exit(status)
        if self._ends_for_real and compat.may_raise_warnings(self._config):
            gc.unfreeze()  # what the last hooks let go of can still fail the session
        else:
            gc.freeze()  # or pytest would go through every object five more times

    def _leave(self, status: int, unexplained: bool = False) -> NoReturn:
        self._wind_down(status, unexplained)
        muting.forget_interrupt(self._config, status)
        pytest.exit("the trial is over", status)

    def exit(self, status: int) -> NoReturn:
        with problems.attempt("leaving a state"):
            self._cleanup.close()
        exiting.stop_threads(wait=self._ends_for_real)
        with suppress(Closed):
            for problem in problems.take():
                self._channel.send(problem)
            output = getattr(vars(self).get("_config"), "workeroutput", None)
            self._channel.send(messages.Bye(int(status), plain(output)))
        if not self._ends_for_real:
            exiting.quickly(status)
        self._exit(int(status), self._forked)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        self._config, self._session_end = early_config, forking.SessionEnd(early_config)
        self._outputs.adopt(early_config)
        self._setup = setup = self._serve(messages.Configure)
        if setup.forks:
            self._safety = forking.Safety()
        os.environ.update(setup.environ)
        compat.compile_as_if_cached(pytest.MonkeyPatch())
        early_config.stash[CARDS] = setup.cards
        self._options = muting.options(setup.official, setup.own_files) | self._start.options
        self._options["basetemp"] = self._basetemp()
        known = early_config.known_args_namespace
        muting.override(known, self._options)
        if setup.anchors is not None:
            known.file_or_dir = list(setup.anchors)
        self._instruments = Instruments(early_config, setup, self._outputs, self._cleanup)
        with self._importing(setup.pause_at):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        assert self._setup is not None
        self._xml_path = config.getoption("xmlpath", None)
        muting.override(config.option, self._options)
        if self._setup.workerinput is not None:
            vars(config).update(workerinput=self._setup.workerinput, workeroutput={})
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._in_session = True
        muting.mute(session.config)
        if self._xml_path:
            junit.stand_in(session.config, self._xml_path)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        config = session.config
        self._outputs.adopt(config)
        self._instruments.configured()
        self._channel.send(messages.Configured())
        files, pause_at, intervention = self._serve(messages.Collect)
        self._intervene(intervention)
        with self._importing(pause_at):
            if files is None:
                return (yield)
            config.args = [os.path.normpath(os.path.join(self._directory, file)) for file in files]
            with compat.only_towards(config.args):
                try:
                    return (yield)
                except pytest.UsageError:  # the files hold nothing; their tests will be missing
                    return True

    def _intervene(self, wanted: Intervention | None) -> None:
        if wanted is None or self._experiment is not None:
            return
        from gpu_suite.intervening.experiment import Experiment

        config, own = self._config, self._instruments.own_folders()
        self._experiment = Experiment(config, wanted, self._directory, own, self._channel.send)
        config.pluginmanager.register(self._experiment)
        for path, source in (wanted.sources or {}).items():
            compat.import_as(config, os.path.normpath(os.path.join(self._directory, path)), source)

    def pytest_internalerror(self, excrepr: object) -> None:
        os.write(2, f"{excrepr}\n".encode(errors="backslashreplace"))  # the terminal is muted

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.append(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collect_errors[report.nodeid] = report.longreprtext

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.File):
            self._instruments.imported(relative(collector.path, self._directory))
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        assert self._setup is not None
        # Deselected items stay findable: a filter may choose otherwise in a smaller collection.
        finder = Finder([*self._collected, *session.items], self._directory)
        changes, official = self._instruments.import_changes, self._setup.official
        executor = Executor(session, self._channel, self._instruments, self._outputs, official)
        session.config.pluginmanager.register(executor)
        muting.spare_passes(session.config)
        self._hooks_wait = self._session_end.has_wrappers() or self._session_end.has_hooks(True)
        self._channel.send(messages.Collected(self._collect_errors, changes))
        run = self._serve(messages.Run)
        self._intervene(run.intervention)
        if self._experiment is not None:
            self._experiment.tell_of_imports()
        self._ends_for_real = official
        self._outputs.catch_stacks()
        try:
            status = executor.run(finder, run)
        except Closed:
            _exit(1)
        self._hooks_wait |= executor.halted  # pytest has yet to tear down
        if not self._owns_session:
            with suppress(Exception):  # after an early end, wide fixtures are still up
                compat.tear_down(session)
        if executor.halted or not official:
            self._leave(status, executor.unexplained)
        self._wind_down(status, executor.unexplained)
        muting.skip_loop(session)
        return (yield)  # to the wrappers around this one, which may yet fail the session


def _pose_as(file: str | None, module: str | None) -> None:
    """Libraries take a `__main__` without a file for an interactive session."""
    if file is not None and os.path.exists(file):
        spec = module and ModuleSpec(module, None, origin=file)
        vars(sys.modules["__main__"]).update(__file__=file, __spec__=spec)


def main(descriptor: int) -> NoReturn:
    if sys.platform != "win32":
        os.set_inheritable(descriptor, False)
    hashing.take_seed()
    compat.load_default_plugins()
    channel = Channel(descriptor)
    try:
        start = messages.Start(*channel.receive())
    except Closed:
        _exit(0)
    with open(Outputs(start.stem).path("err"), "ab") as log:  # an early start had no log yet
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    generators.seed(start.seeds)
    sys.argv[:] = start.argv
    _pose_as(*start.main)
    worker = Worker(channel, start)
    # Or a file that the run has made since, as for `--html report.html`, would move the rootdir.
    roots = [f"{option}={path}" for option, path in start.roots.items() if os.path.exists(path)]
    worker.exit(pytest.main([*roots, *start.args], plugins=[*start.plugins, worker]))
