"""Feeds the workers of a sequence from one of xdist's own schedulers.

The scheduler never hears of a crash. The test that was running counts as done, and the same node
goes on in a new process, so no test is lost or run twice under any `--dist`.
"""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import pytest
from xdist import scheduler as schedulers
from xdist.remote import Producer

from gpu_suite.errors import BadInput
from gpu_suite.lab.suite import Test
from gpu_suite.model.executions import Execution, TrialResult
from gpu_suite.runner import compat
from gpu_suite.session.nodes import Node

_BUILT_IN = {
    "load": schedulers.LoadScheduling,
    "loadfile": schedulers.LoadFileScheduling,
    "loadscope": schedulers.LoadScopeScheduling,
    "loadgroup": schedulers.LoadGroupScheduling,
    "worksteal": schedulers.WorkStealingScheduling,
}
_GLANCE = 0.1


def check_mode(dist: str) -> None:
    if dist not in _BUILT_IN:
        raise BadInput(
            f"--dist {dist} cannot work with --gpu-suite, which gives each test one verdict. "
            f"Run once for each environment, or use one of {', '.join(_BUILT_IN)}"
        )


def make_scheduler(config: pytest.Config, nodes: Sequence[Node]) -> Any:
    log = Producer("dsession", enabled=bool(config.getoption("debug", None)))
    with pytest.MonkeyPatch.context() as patch:
        # A scheduler waits for as many nodes as this option names.
        patch.setattr(config.option, "tx", [str(node.gateway.spec) for node in nodes])
        own = config.hook.pytest_xdist_make_scheduler(config=config, log=log)
        return _BUILT_IN[config.option.dist](config, log) if own is None else own


def scheduled_id(test: Test) -> str:
    """Its id as schedulers know it: under `loadgroup`, with its groups after an @."""
    if test.item.config.option.dist != "loadgroup":
        return test.nodeid
    marks = test.item.iter_markers("xdist_group")
    names = {
        str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks
    }
    return f"{test.nodeid}@{'_'.join(sorted(names))}" if names else test.nodeid


def with_their_groups(scheduler: Any, chosen: Sequence[Test], tests: Sequence[Test]) -> set[Test]:
    """`chosen`, and the tests that the scheduler would keep on one worker with them."""
    if (scope_of := compat.scope_splitter(scheduler)) is None:
        return set(chosen)
    scopes = {scope_of(scheduled_id(test)) for test in chosen}
    return {test for test in tests if scope_of(scheduled_id(test)) in scopes}


class Dispatcher:
    """Guards a scheduler, which the threads of all its workers call."""

    def __init__(self, config: pytest.Config, nodes: Sequence[Node], tests: Sequence[Test]) -> None:
        self._tests = tests
        self._changed = threading.Condition()
        # What each worker has been given, and the scheduler has not been told is done.
        self._given: dict[Node, deque[int]] = {node: deque() for node in nodes}
        self._told_early = dict.fromkeys(nodes, 0)
        self._waiting: set[Node] = set()
        self._scheduler = scheduler = make_scheduler(config, nodes)
        ids = list(map(scheduled_id, tests))
        for node in nodes:
            node.begin()
            scheduler.add_node(node)
        for node in nodes:
            scheduler.add_node_collection(node, ids)
        with self._changed:
            scheduler.schedule()
            self._settle()

    def more(self, node: Node, cancel: threading.Event) -> list[Test]:
        with self._changed:
            given = self._given[node]
            # A worker holds a test back until it knows the next one. If those that followed are
            # missing from its collection, it asks while the scheduler thinks that it has enough.
            while not node.queue and not node.shutting_down and len(given) > 1:
                self._told_early[node] += 1
                self._complete(node, 0)
            self._waiting.add(node)
            while not (node.queue or node.shutting_down or cancel.is_set()):
                if all(self._idle(other) for other in self._given):
                    self._shut_down()  # the scheduler has stalled; isolation runs what is left
                else:
                    self._changed.wait(_GLANCE)
            self._waiting.remove(node)
            taken = [node.queue.popleft() for _ in range(self._portion(node))]
            given.extend(taken)
        return [self._tests[index] for index in taken]

    def _idle(self, node: Node) -> bool:
        if node.queue:
            return False
        return node in self._waiting or (node.shutting_down and not self._given[node])

    def _portion(self, node: Node) -> int:
        """What a worker has been given can no longer be stolen."""
        queued = len(node.queue)
        if isinstance(self._scheduler, schedulers.WorkStealingScheduling):
            return min(queued, 1 + queued // 32, 8)
        return queued

    def done(self, node: Node, seconds: float) -> None:
        with self._changed:
            if self._told_early[node]:
                self._told_early[node] -= 1
            else:
                self._complete(node, seconds)

    def _complete(self, node: Node, seconds: float) -> None:
        self._scheduler.mark_test_complete(node, self._given[node].popleft(), seconds)
        if node.steal is not None:
            self._give_back(node)
        self._settle()

    def _give_back(self, node: Node) -> None:
        wanted, node.steal = set(node.steal or ()), None
        stolen = [index for index in node.queue if index in wanted]
        node.queue = deque(index for index in node.queue if index not in wanted)
        self._scheduler.remove_pending_tests_from_node(node, stolen)

    def _settle(self) -> None:
        # A refusal waits for the node's next result, or the scheduler would ask again for ever.
        while node := next(filter(_can_spare, self._given), None):
            self._give_back(node)
        if self._scheduler.tests_finished:
            self._shut_down()
        elif self._waiting:
            self._changed.notify_all()

    def _shut_down(self) -> None:
        for node in self._given:
            node.shutdown()
        self._changed.notify_all()


def _can_spare(node: Node) -> bool:
    return node.steal is not None and not set(node.steal).isdisjoint(node.queue)


class Lane:
    """The feed of one worker."""

    def __init__(self, dispatcher: Dispatcher, node: Node) -> None:
        self._dispatcher = dispatcher
        self._node = node

    def more(self, cancel: threading.Event) -> Sequence[Test]:
        return self._dispatcher.more(self._node, cancel)

    def done(self, execution: Execution) -> None:
        self._dispatcher.done(self._node, execution.seconds)

    def finished(self, result: TrialResult) -> None:
        self._node.outputs += result.workeroutputs
