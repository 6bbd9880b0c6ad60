"""The venue under xdist: a seat for each of its workers, on this machine or behind a gateway."""

import os
import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import execnet
import pytest
from xdist.workermanage import NodeManager

from gpu_suite.device.inventory import Inventory, unusable_reason
from gpu_suite.errors import BadInput
from gpu_suite.options import is_set
from gpu_suite.runner.matching import relative
from gpu_suite.runner.model import Execution, Origin, Ref, Trial, WorkerError
from gpu_suite.runner.remote import Gateway, name_of
from gpu_suite.runner.runner import Runner
from gpu_suite.session import scheduling
from gpu_suite.session.nodes import LocalGateway, Node
from gpu_suite.session.phases import Sequencer
from gpu_suite.session.seats import VISIBLE, Host, Seat, deal_cards, deal_sets
from gpu_suite.session.settings import Settings
from gpu_suite.session.suite import Test
from gpu_suite.session.venue import Venue, without_ourselves


def _is_local(spec: Any) -> bool:
    special = spec.python or spec.chdir or spec.via or spec.nice or spec.dont_write_bytecode
    return bool(spec.popen) and not special


class _NoTests:
    def executed(self, execution: Execution) -> None: ...

    def printed(self, stream: str, data: bytes) -> None: ...

    def more(self) -> Sequence[Ref]:
        return ()


class Cluster(Venue):
    def __init__(self, config: pytest.Config, settings: Settings, origin: Origin) -> None:
        self._config = config
        self._manager: Any = None
        self._runners: dict[frozenset[tuple[str, str]], tuple[Host, Inventory]] = {}
        self._gateways: dict[Gateway, str] = {}  # and where each has the suite
        self._nodes: list[Node] = []  # those that are up
        self._unused: Sequence[Seat] = ()  # in the test loop, until a sequence starts
        config.pluginmanager.register(self)
        config.add_cleanup(self._take_down)  # if the run never gets as far as its tests
        super().__init__(config, settings, origin)

    def _open(self, config: pytest.Config, origin: Origin) -> None:
        scheduling.check_mode(config.option.dist)
        synced = [*config.getoption("rsyncdir", ()), *config.getini("rsyncdirs")]
        try:
            self._manager = manager = NodeManager(
                config, defaultchdir="pyexecnetcache" * bool(synced)
            )
        except (OSError, ValueError, AttributeError, IndexError, execnet.HostNotFound) as error:
            raise BadInput(f"cannot use the gateways of --tx and --px: {error}") from None
        # xdist would also copy pytest, which the far side has: it has this plugin.
        manager.roots = [
            root for root in manager.roots if root in {Path(p).resolve() for p in synced}
        ]
        config.hook.pytest_xdist_setupnodes(config=config, specs=manager.specs)
        names = [spec.id for spec in manager.specs]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise BadInput(f"--tx: two workers have the id {twice}")
        seats = []
        for lane, spec in enumerate(manager.specs):
            seat, gateway = (self._here if _is_local(spec) else self._there)(spec, origin)
            self._nodes.append(node := Node(config, manager, gateway))
            environ = {**seat.environ, **node.environ}
            seats.append(
                replace(seat, environ=environ, lane=lane, node=node, taken=threading.Lock())
            )
        self.seats = deal_cards(seats)
        if is_set(config, "gpu_require"):
            self._require_cards()
        for seat in self.seats:
            config.hook.pytest_testnodeready(node=seat.node)
        if (reporter := config.pluginmanager.get_plugin("terminalreporter")) is not None:
            reporter.showfspath = False  # the files' results come mixed

    def _here(self, spec: Any, origin: Origin) -> tuple[Seat, Any]:
        # xdist's workers inherit what conftests and plugins have set in the main process by now.
        inherited = {
            key: text for key, text in os.environ.items() if origin.environ.get(key) != text
        }
        own = {key: inherited[key] for key in inherited.keys() & {VISIBLE}}
        own |= {key: str(value) for key, value in spec.env.items()}
        if (key := frozenset(own.items())) not in self._runners:
            runner = Runner(replace(origin, environ={**origin.environ, **own}), self.settings.forks)
            self.hosts.append(runner)
            self._runners[key] = runner, without_ourselves(runner.inventory())
        host, machine = self._runners[key]
        return _seat(host, machine, spec, inherited | own), LocalGateway(spec.id, spec)

    def _there(self, spec: Any, origin: Origin) -> tuple[Seat, Any]:
        manager = self._manager
        try:
            gateway = manager.group.makegateway(spec)
            self._config.hook.pytest_xdist_newgateway(gateway=gateway)
            manager.rsync_roots(gateway)
            gateway._rinfo()  # now, while the gateway is free to answer
            self.hosts.append(host := Gateway(gateway))
            far = self._far_origin(host, spec, origin)
            host.settle(far, self.settings.forks)
            self._gateways[host] = far.directory
            return _seat(host, host.inventory(), spec, {}), gateway
        except BadInput:
            raise
        except (
            *(OSError, EOFError, ValueError, KeyError),
            *(WorkerError, execnet.HostNotFound, execnet.RemoteError),
        ) as error:
            problem = f"{type(error).__name__}: {error}"
            raise BadInput(f"cannot open the gateway {name_of(spec)}: {problem}") from None

    def _far_origin(self, host: Gateway, spec: Any, origin: Origin) -> Origin:
        """Find the folder there that matches the one where pytest was started."""
        here = Path(origin.directory)
        roots = self._manager.roots if spec.chdir else ()
        if root := next((root for root in roots if here.resolve().is_relative_to(root)), None):
            directory = f"{host.folder}/{here.resolve().relative_to(root.parent).as_posix()}"
        else:
            directory = host.folder if spec.chdir else origin.directory
        if host.lacking([directory]):
            raise BadInput(f"{host.name} has no folder {directory}. {_WHERE}")

        def there(word: str) -> str:
            inside = os.path.isabs(word) and Path(word).is_relative_to(here)
            return directory + word.removeprefix(origin.directory) if inside else word

        sys_path = [host.folder] * bool(roots) + [directory] * (origin.directory in origin.sys_path)
        args = tuple(map(there, origin.args))
        return replace(origin, directory=directory, args=args, sys_path=tuple(sys_path))

    def _require_cards(self) -> None:
        reasons = {host.name: host.unusable() for host in self._gateways}
        if self._runners and not all(spec.popen for spec in self._manager.specs):
            reasons["this machine"] = unusable_reason()  # otherwise the plugin has asked
        for seat in self.seats:
            reasons.setdefault(seat.node.gateway.id, seat.machine.problem)
        for where, reason in reasons.items():
            if reason is not None:
                raise BadInput(f"--gpu-require: no usable GPU on {where}: {reason}")

    def collected(self, items: Sequence[pytest.Item]) -> None:
        config = self._config
        start = str(config.invocation_params.dir)
        files = dict.fromkeys(
            item.path for item in items if item.path.is_relative_to(config.rootpath)
        )
        paths = [Path(relative(path, start)).as_posix() for path in files]
        for host, directory in self._gateways.items():
            if lacking := host.lacking([f"{directory}/{path}" for path in paths]):
                raise BadInput(f"{host.name} has no file {lacking[0]}. {_WHERE}")
        ids = [item.nodeid for item in items]
        for seat in self.seats:
            config.hook.pytest_xdist_node_collection_finished(node=seat.node, ids=ids)

    def run_sequence(self, sequencer: Sequencer, tests: Sequence[Test]) -> None:
        """Tests that need more cards than every worker has come last, on sets of cards."""
        self._unused = ()
        least = min(len(seat.cards) for seat in self.seats)
        most = max(len(seat.machine.cards) for seat in self.seats)
        demanding = [test for test in tests if least < test.cards <= most]
        later: set[Test] = set()
        if demanding:
            scheduler = scheduling.make_scheduler(self._config, [seat.node for seat in self.seats])
            later = scheduling.with_their_groups(scheduler, demanding, tests)
        self._spread(sequencer, [test for test in tests if test not in later], self.seats)
        if later and sequencer.halt is None:
            seats = deal_sets(self.seats, max(test.cards for test in demanding))
            self._spread(sequencer, [test for test in tests if test in later], seats)

    def _spread(self, sequencer: Sequencer, tests: Sequence[Test], seats: Sequence[Seat]) -> None:
        dispatcher = scheduling.Dispatcher(self._config, [seat.node for seat in seats], tests)
        jobs = [sequencer.job((), tests, seat) for seat in seats]
        for job, seat in zip(jobs, seats, strict=True):
            job.feed = scheduling.Lane(dispatcher, seat.node)
        sequencer.run(jobs)

    def _hold_empty_sessions(self) -> None:
        """Hooks expect each worker's output, also from a run that had no sequence."""

        def hold(seat: Seat) -> None:
            trial = seat.placed(self._opening or Trial((), imports=(), start="plain"))
            with suppress(WorkerError):
                result = seat.host.run(trial, _NoTests(), cancel, open_ended=True)
                seat.node.outputs += result.workeroutputs

        seats, self._unused = self._unused, ()
        cancel = threading.Event()
        with ThreadPoolExecutor(len(seats) or 1) as pool:
            try:
                list(pool.map(hold, seats))
            finally:
                cancel.set()  # on Ctrl-C

    def rest(self) -> None:
        self._hold_empty_sessions()
        super().rest()

    def close(self) -> None:
        try:
            self._hold_empty_sessions()
        finally:
            super().close()
            if self._manager is not None:
                self._manager.teardown_nodes()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        """After the results are safe, and before pytest-cov adds up what the workers sent."""
        self._unused = self.seats
        try:
            return (yield)
        finally:
            self.close()
            self._take_down()

    def _take_down(self) -> None:
        while self._nodes:
            self._nodes.pop(0).go_down()


_WHERE = "Name the checkout there with //chdir=, or copy this one with --rsyncdir"


def _seat(host: Host, machine: Inventory, spec: Any, environ: Mapping[str, str]) -> Seat:
    """A worker whose specification names its cards keeps them all. The others get one dealt."""
    return Seat(host, machine, machine.cards if VISIBLE in spec.env else (), environ)
