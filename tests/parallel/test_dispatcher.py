"""Many pretend workers at once against xdist's real schedulers: no test is lost or repeated."""

import random
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gpu_suite.session.nodes import LocalGateway, Node
from gpu_suite.session.scheduling import Dispatcher


def work(dispatcher, node, rng, cancel):
    """Like a worker, it holds its last test back, and now and then some more."""
    held, ran = deque(), []
    while tests := dispatcher.more(node, cancel):
        held += tests
        for _ in range(len(held) - rng.choice([0, 1, 1, 1, 3])):
            ran.append(held.popleft())
            dispatcher.done(node, rng.choice([0, 1]))
    for test in held:
        ran.append(test)
        dispatcher.done(node, 0)
    return ran


@pytest.mark.parametrize("dist", ["load", "loadfile", "loadscope", "loadgroup", "worksteal"])
def test_every_test_is_given_out_once(pytester, monkeypatch, dist):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    config = pytester.parseconfig("-p", "xdist.plugin", f"--dist={dist}")
    item = SimpleNamespace(config=config, iter_markers=lambda name: ())
    for seed in range(60):
        rng = random.Random(seed)
        specs = [SimpleNamespace(popen=True)] * rng.choice([1, 2, 3, 8])
        manager = SimpleNamespace(specs=specs, testrunuid="run")
        nodes = [
            Node(config, manager, LocalGateway(f"gw{n}", spec)) for n, spec in enumerate(specs)
        ]
        ids = [f"test_{rng.randrange(12)}.py::test_{n}" for n in range(rng.choice([0, 1, 5, 200]))]
        tests = [SimpleNamespace(nodeid=nodeid, item=item) for nodeid in ids]
        dispatcher, cancel = Dispatcher(config, nodes, tests), threading.Event()
        with ThreadPoolExecutor(len(nodes)) as pool:
            shares = [
                pool.submit(work, dispatcher, n, random.Random(rng.random()), cancel) for n in nodes
            ]
            try:
                ran = [test.nodeid for share in shares for test in share.result(timeout=60)]
            finally:
                cancel.set()
        assert sorted(ran) == sorted(ids), seed
