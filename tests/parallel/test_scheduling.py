"""Under each of xdist's schedulers every test is reported once, whatever becomes of a worker."""

import re
from collections import Counter, defaultdict
from xml.etree import ElementTree

import pytest

MIXED = """
import os, pytest

@pytest.mark.parametrize("n", range(4))
def test_plain(n): pass

class TestScope:
    def test_before(self): pass
    def test_crash(self): {crash}
    def test_after(self): pass

@pytest.mark.xdist_group("together")
def test_grouped(): pass
"""
GROUPS = {
    "load": lambda nodeid: nodeid,
    "worksteal": lambda nodeid: nodeid,
    "loadfile": lambda nodeid: nodeid.partition("::")[0],
    "loadscope": lambda nodeid: nodeid.rpartition("::")[0],
    "loadgroup": lambda nodeid: nodeid.endswith("test_grouped") or nodeid,
}


@pytest.mark.parametrize("dist", GROUPS)
def test_a_crash_costs_one_test(suite, runs, dist):
    crash, calm = MIXED.format(crash="os._exit(7)"), MIXED.format(crash="pass")
    suite.write(test_a=crash, test_b=calm, test_c=calm, test_d=calm)
    args = "-n2", f"--dist={dist}", "--max-worker-restart=0", "-v", "--junitxml=out.xml"
    result = suite.run("--gpu-mode=sequence", *args)

    assert (result.status, result.counts) == (1, {"failed": 1, "passed": 31})
    ran = runs()
    assert len(ran) == len({run.nodeid for run in ran}) == 32
    assert len(ElementTree.parse(suite.path / "out.xml").findall(".//testcase")) == 32
    workers = {run.nodeid: run.worker for run in ran}
    assert set(workers.values()) == {"gw0", "gw1"}
    assert {test["nodeid"]: f"gw{test['lane']}" for test in result.json["tests"]} == workers
    shown = re.findall(r"^\[(gw\d)\] \[ *\d+%\] [A-Z]+ (\S+)", result.out, re.MULTILINE)
    assert sorted(shown) == sorted((worker, nodeid) for nodeid, worker in workers.items())
    for lane in (0, 1):
        order = [test["nodeid"] for test in result.json["tests"] if test["lane"] == lane]
        assert order == [run.nodeid for run in ran if run.worker == f"gw{lane}"]
    groups = defaultdict(set)
    for nodeid, worker in workers.items():
        groups[GROUPS[dist](nodeid)].add(worker)
    assert all(len(group) == 1 for group in groups.values())


def test_an_idle_worker_steals(suite, runs):
    suite.write(
        test_a="""
        import os, time, pytest

        @pytest.mark.parametrize("n", range(40))
        def test_it(n):
            deadline = time.monotonic() + 60
            while n == 0 and time.monotonic() < deadline:  # until the other has done its half
                if open(os.environ["NOTES"]).read().count("gw1") > 20:
                    return
                time.sleep(0.01)
            assert n
        """
    )
    result = suite.run("--gpu-mode=sequence", "-n2", "--dist=worksteal")
    assert result.counts == {"passed": 40}
    ran = runs()
    assert len(ran) == 40 and Counter(run.worker for run in ran)["gw1"] > 20


def test_a_projects_scheduler_and_node_hooks(suite, hooks, runs):
    hooks(
        """
        import pathlib
        from xdist.scheduler import LoadScopeScheduling

        class ByParity(LoadScopeScheduling):
            def _split_scope(self, nodeid):
                return str(int(nodeid[-2]) % 2)

        def pytest_xdist_make_scheduler(config, log):
            return ByParity(config, log) if config.getoption("dist") == "load" else None

        def pytest_configure(config):
            if not hasattr(config, "workerinput"):
                os.environ["FROM_MAIN"] = "yes"

        def pytest_xdist_setupnodes(specs):
            for spec in specs:
                spec.env["OWN"] = spec.id

        def pytest_configure_node(node):
            node.workerinput["database"] = name = node.gateway.id + ".db"
            pathlib.Path(name).touch(exist_ok=False)

        def pytest_sessionfinish(session):
            if hasattr(session.config, "workeroutput"):
                session.config.workeroutput["said"] = os.environ["OWN"]

        def pytest_testnodedown(node, error):
            os.remove(node.workerinput["database"])
            print("down", node.workeroutput["said"], error)
        """
    )
    suite.write(
        test_a="""
        import os, time, pytest

        @pytest.mark.parametrize("n", range(8))
        def test_it(n, request, worker_id, testrun_uid):
            assert os.environ["FROM_MAIN"] == "yes"
            assert worker_id == os.environ["OWN"] == os.environ["PYTEST_XDIST_WORKER"]
            assert os.environ["PYTEST_XDIST_WORKER_COUNT"] == "3"
            assert testrun_uid == os.environ["PYTEST_XDIST_TESTRUNUID"]
            database = request.config.workerinput["database"]
            os.rename(database, database + ".mine")  # fails if another has this name now
            time.sleep(0.05)
            os.rename(database + ".mine", database)
        """
    )
    result = suite.run("-n3", "--gpu-jobs=8")
    assert (result.status, result.counts) == (0, {"passed": 8})
    assert result.json["cost"]["executions"] == 16  # nothing needed a second look
    ran = runs()
    assert {(int(run.nodeid[-2]) % 2, run.worker) for run in ran[:8]} == {(0, "gw0"), (1, "gw1")}
    assert len({run.pid for run in ran[8:]}) == 8
    assert re.findall(r"down (gw\d) None", result.out) == ["gw0", "gw1", "gw2"]
    assert not list(suite.path.glob("*.db"))


def test_tests_that_workers_do_not_collect_stall_nobody(suite):
    suite.write(
        test_a="""
        import os

        def test_first(): pass

        if "PYTEST_XDIST_WORKER" not in os.environ:
            for n in range(5):
                globals()[f"test_{n}"] = lambda: None
        """,
        **{f"test_{name}": "def test_a(): pass\ndef test_b(): pass" for name in "bc"},
    )
    result = suite.run("--gpu-mode=sequence", "-n1", "--dist=loadfile")
    verdicts = Counter(test["verdict"] for test in result.json["tests"])
    assert (result.status, verdicts) == (1, {"passed": 5, "unresolved": 5})


def test_the_first_failure_stops_every_worker(suite, hooks):
    hooks(
        """
        def pytest_testnodedown(node, error):
            print("down", node.gateway.id, error, "exitstatus" in node.workeroutput)
        """
    )
    suite.write(
        test_a="""
        import os, time

        def test_bad():
            while "test_b.py" not in open(os.environ["NOTES"]).read():
                time.sleep(0.01)
            assert False
        """,
        test_b="import time\ndef test_long(): time.sleep(200)",
    )
    result = suite.run("--gpu-mode=sequence", "-n2", "-x")
    assert (result.status, result.verdicts) == (1, {"test_bad": "failed", "test_long": "not-run"})
    assert "down gw0 None True" in result.out and "down gw1 None True" in result.out


def test_a_run_without_a_sequence_still_has_each_workers_output(suite, hooks):
    hooks("def pytest_testnodedown(node): print('down', node.workeroutput['exitstatus'])")
    suite.write(test_a="def test_it(): pass")
    result = suite.run("--gpu-mode=isolated", "-n1")
    assert result.status == 0 and "down 0" in result.out


def test_each_is_refused_with_the_reason(suite):
    suite.write(test_a="def test_it(): pass")
    result = suite.run("-n2", "--dist=each")
    assert result.status == 4
    assert "--dist each cannot work with --gpu-suite, which gives each test one" in result.err
