"""A worker: a real pytest that stops at three points and does what the main process says.

    loaded      plugins are in, no conftest is            preload, fork, configure
    configured  conftests are in, the session has begun   fork, collect
    collected   the files are imported                    fork, run

One that is asked to fork is a template. Its child carries on from the same point.
"""

import atexit
import gc
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from os import _exit
from signal import SIGINT, signal
from typing import Any, NoReturn

import pytest

from gpu_suite.device import context
from gpu_suite.gating import CARDS, WORKER
from gpu_suite.runner import forking, junit, libraries, muting
from gpu_suite.runner.channel import Channel, Closed, plain
from gpu_suite.runner.executor import Executor
from gpu_suite.runner.instruments import Instruments
from gpu_suite.runner.matching import Finder, relative
from gpu_suite.runner.outputs import Outputs


class Worker:
    def __init__(self, channel: Channel, start: dict[str, Any]) -> None:
        self.__name__ = WORKER
        self._channel = channel
        self._start = start
        self._directory = os.getcwd()
        self._outputs = Outputs(start["stem"])
        self._safety: forking.Safety | None = None
        self._forking = False
        self._owns_session = True
        self._setup: dict[str, Any] = {}
        self._xml_path: str | None = None
        self._collected: list[pytest.Item] = []
        self._collect_errors: dict[str, str] = {}
        self._instruments: Instruments
        self._executor: Executor
        self.config: pytest.Config | None = None
        self.cleanup = ExitStack()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_channel)

    def _leave_channel(self) -> None:
        """A test's own child must not keep the channel open, or speak on it."""
        if not self._forking:
            self._channel.become(os.open(os.devnull, os.O_RDWR))

    def _serve(self, config: pytest.Config, until: str) -> Any:
        """Obey commands until the one that moves on, and return its argument."""
        while True:
            try:
                command, argument = self._channel.receive()
            except Closed:
                command, argument = "exit", None
            if command == until:
                return argument
            if command == "preload":
                libraries.preload(argument)
                context.preload()
            elif command == "check":
                safety = self._safety or forking.Safety()
                folder = os.path.realpath(os.path.dirname(self._outputs.stem))
                objection = safety.objection(config, folder, self._channel.fileno())
                self._channel.send("objection", objection)
            elif command == "fork":
                self._fork(config, argument, early=until == "configure")
            elif command == "poll":
                pid, status = os.waitpid(argument, os.WNOHANG)
                self._channel.send("status", os.waitstatus_to_exitcode(status) if pid else None)
            elif until == "configure":
                _exit(0)
            else:
                self._leave(config)

    def _fork(self, config: pytest.Config, stem: str, early: bool) -> None:
        descriptor = self._channel.receive_descriptor()
        self._forking = True
        pid = forking.fork()
        self._forking = False
        if pid:
            os.close(descriptor)
            self._channel.send("forked", pid)
            return
        self._channel.become(descriptor)
        self._outputs = Outputs(stem)
        self._outputs.adopt(config)
        if early:
            forking.reseed()
        else:
            self._owns_session = False
            self._own_basetemp(config)

    def _basetemp(self) -> str | None:
        """Each process wipes its base on first use, so each gets its own."""
        parent = self._start["basetemp"]
        return parent and os.path.join(parent, os.path.basename(self._outputs.stem))

    def _own_basetemp(self, config: pytest.Config) -> None:
        factory: Any = getattr(config, "_tmp_path_factory", None)
        if factory is not None and (base := self._basetemp()):
            factory._given_basetemp, factory._basetemp = config.rootpath / base, None

    def _leave(self, config: pytest.Config) -> NoReturn:
        """End the session if this process began it. A child must not undo its siblings' world."""
        with suppress(ValueError):  # the main process stops every worker when one says so
            signal(SIGINT, lambda number, frame: None)
        muting.save_coverage(config)
        if self._owns_session:
            gc.collect()
            gc.freeze()  # or pytest would go through every object five more times
            pytest.exit("the trial is over", 0)
        self.exit(0)

    def exit(self, status: int) -> NoReturn:
        """Skip the interpreter's own shutdown, which would wait for any thread a test left."""
        with suppress(Exception):
            self.cleanup.close()
        with suppress(Closed):
            self._channel.send("bye", plain(getattr(self.config, "workeroutput", None)))
        # Pools stop their processes here, and multiprocessing's atexit then waits for those.
        for stop in reversed(getattr(sys.modules.get("threading"), "_threading_atexits", [])):
            with suppress(Exception):
                stop()
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        _exit(status)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        self.config = early_config
        self._outputs.adopt(early_config)
        self._setup = setup = self._serve(early_config, "configure")
        if setup["forks"]:
            self._safety = forking.Safety()
        os.environ.update(setup["environ"])
        early_config.stash[CARDS] = setup["cards"]
        setup["options"] = (
            muting.options(setup["live"], own_files=setup["own_files"])
            | self._start["options"]
            | {"basetemp": self._basetemp()}
        )
        known = early_config.known_args_namespace
        muting.override(known, setup["options"])
        if setup["anchors"] is not None:
            known.file_or_dir = list(setup["anchors"])
        self._instruments = Instruments(early_config, setup, self._outputs, self.cleanup)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        self._xml_path = config.getoption("xmlpath", None)
        muting.override(config.option, self._setup["options"])
        if self._setup["workerinput"] is not None:
            vars(config).update(workerinput=self._setup["workerinput"], workeroutput={})
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        muting.mute(session.config)
        if self._xml_path:
            junit.stand_in(session.config, self._xml_path)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        config = session.config
        self._executor = Executor(session, self._channel, self._instruments)
        config.pluginmanager.register(self._executor)
        self._outputs.adopt(config)
        self._instruments.configured()
        self._channel.send("configured", None)
        files = self._serve(config, "collect")
        if files is None:
            return (yield)
        config.args = [os.path.normpath(os.path.join(self._directory, file)) for file in files]
        with _only_towards(config.args):
            try:
                return (yield)
            except pytest.UsageError:  # the files hold nothing; their tests are reported missing
                return True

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
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None]:
        config = session.config
        # Deselected items stay findable: a filter may choose otherwise in a smaller collection.
        selected = set(map(id, session.items))
        items = session.items + [item for item in self._collected if id(item) not in selected]
        finder = Finder(items, self._directory)
        self._channel.send("collected", self._collect_errors, self._instruments.import_changes)
        orders = self._serve(config, "run")
        self._outputs.catch_stacks()
        try:
            self._executor.run(finder, orders, self._outputs)
        except Closed:
            _exit(1)
        self._leave(config)
        yield


@contextmanager
def _only_towards(files: list[str]) -> Iterator[None]:
    """Hide the files' siblings: pytest makes a node for each, even when given one file."""
    wanted = set()
    for path in files:
        while path not in wanted:
            wanted.add(path)
            path = os.path.dirname(path)

    def narrowed(scandir: Any) -> Any:
        return lambda *args: [entry for entry in scandir(*args) if entry.path in wanted]

    with pytest.MonkeyPatch.context() as patch:
        for module in map(sys.modules.get, ("_pytest.main", "_pytest.python")):
            if module is not None and hasattr(module, "scandir"):
                patch.setattr(module, "scandir", narrowed(module.scandir))
        yield


def _pose_as(file: str | None, module: str | None) -> None:
    """Libraries take a `__main__` without a file for an interactive session."""
    if file is not None and os.path.exists(file):
        spec = module and ModuleSpec(module, None, origin=file)
        vars(sys.modules["__main__"]).update(__file__=file, __spec__=spec)


def main(descriptor: int) -> NoReturn:
    if sys.platform != "win32":
        os.set_inheritable(descriptor, False)
    channel = Channel(descriptor)
    try:
        _, start = channel.receive()
    except Closed:
        _exit(0)
    with open(Outputs(start["stem"]).path("err"), "ab") as log:  # an early start had no log yet
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.argv[:] = start["argv"]
    _pose_as(*start["main"])
    worker = Worker(channel, start)
    # Or a file that the run has made since, as for `--html report.html`, would move the rootdir.
    roots = [f"{option}={path}" for option, path in start["roots"].items() if os.path.exists(path)]
    worker.exit(pytest.main([*roots, *start["args"]], plugins=[*start["plugins"], worker]))
