"""A suite was written for one process. Being run in several must not show."""

import os
import subprocess
import sys
from functools import partial

from gpu_suite import load


def test_what_an_import_leaves_behind_is_never_shared_through_a_fork(suite):
    """Each file's tests pass only with a child, a mapping, a folder or an offset of their own."""
    twice = "import pytest\n@pytest.mark.parametrize('turn', range(2))\ndef test_own(turn):"
    files = {
        "child": ("P = subprocess.Popen(['false'])", "assert P.wait() == 1"),
        "memory": ("M = mmap.mmap(-1, 1)", "assert not M[0]; M[0] = 1"),
        "folder": ("D = tempfile.mkdtemp(dir='.')", "os.mkdir(D + '/mine')"),
        "offset": ("F = open(__file__)", "assert F.read()"),
    }
    for name, (at_import, body) in files.items():
        imports = "import mmap, os, subprocess, tempfile"
        suite.write({f"test_{name}.py": f"{imports}\n{at_import}\n{twice} {body}"})
    result = suite.run("--gpu-mode=isolated", "--gpu-jobs=1")
    assert result.counts == {"passed": 8}


def test_session_hooks_and_pools_work_as_in_one_process(suite):
    suite.write(
        conftest="""
        import os, shutil
        import pytest

        FAILED = []

        def pytest_sessionstart():
            os.makedirs("scratch", exist_ok=True)

        def pytest_sessionfinish():
            shutil.rmtree("scratch")

        def pytest_runtest_makereport(call):
            FAILED.extend(filter(None, [call.excinfo]))

        def pytest_runtest_setup():
            if FAILED:
                pytest.xfail("an earlier step failed")
        """,
        test_steps="""
        import __main__
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context
        import pytest

        POOLS = []

        def test_pool_left_open():
            assert __main__.__file__
            POOLS.append(ProcessPoolExecutor(1, get_context("spawn")))
            assert POOLS[0].submit(abs, -1).result() == 1

        @pytest.mark.xfail
        def test_first_step():
            assert False

        def test_second_step():
            assert False
        """,
    )
    result = suite.run("--gpu-jobs=1")
    assert (result.status, result.counts) == (0, {"passed": 1, "xfailed": 2})
    assert "After a worker" not in result.out


def test_a_conftest_can_fail_the_run_when_the_session_ends(suite):
    suite.write(
        conftest="""
        LEAKS = []

        def pytest_runtest_call(item):
            LEAKS.append(item.name)

        def pytest_sessionfinish(session):
            if LEAKS:
                print("leaked:", *LEAKS)
                session.exitstatus = 1
        """,
        test_x="def test_a(): pass",
    )
    result = suite.run("--gpu-mode=triage")
    assert (result.status, result.counts) == (1, {"passed": 1})
    assert "leaked: test_a" in result.out and "exited with status 1" in result.out


def test_an_import_that_clashes_with_the_main_process_is_tried_again_or_explained(suite):
    suite.write(
        test_builds="""
        import os

        if os.getsid(0) == os.getpid() and not os.path.exists("clashed"):  # the first worker
            os.mkdir("clashed")
            raise OSError("half a library")

        def test_built(): pass
        """,
        test_locks="""
        import fcntl, os, time

        while os.getsid(0) == os.getpid() and not os.path.exists("locked"):
            time.sleep(0.01)
        fcntl.flock(LOCK := open("lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.mkdir("locked")

        def test_locked(): pass
        """,
    )
    result = suite.run("--gpu-mode=sequence")
    assert result.verdicts == {"test_built": "passed", "test_locked": "failed"}
    assert "such as a port or a lock" in result.out
    executions = load(suite.path / ".gpu-suite").executions.set_index("nodeid")
    assert executions.phase["test_builds.py::test_built"] == "sequence"


def test_what_a_suite_does_to_the_main_process_does_not_break_the_harness(suite):
    suite.write(
        secrets="OURS = True",
        conftest="""
        import socket, sys
        from unittest.mock import MagicMock
        import pytest

        socket.socket = socket.socketpair = None
        sys.modules |= {name: MagicMock() for name in ("cupy", "torch", "pynvml", "pandas")}
        sys.modules["numpy"] = None

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(item):
            report = yield
            report.extras = [item, {1}]
            report.extras.append(report.extras)
            return report
        """,
        test_x="""
        import cupy, secrets

        def test_a():
            assert cupy.zeros(1) and secrets.OURS
        """,
    )
    result = suite.run()
    assert (result.status, result.verdicts) == (0, {"test_a": "passed"})
    assert result.json["run"]["devices"] == []


def test_a_case_is_the_same_case_however_a_set_numbers_it(suite):
    suite.write(
        test_x="""
        import os
        from dataclasses import dataclass
        import pytest

        @dataclass
        class Shape:
            sides: tuple

        CASES = [Shape((3,)), Shape((4,)), Shape((5,))]
        if os.getsid(0) == os.getpid():  # in a worker
            CASES.reverse()

        @pytest.mark.parametrize("shape", CASES)
        def test_a(shape):
            assert shape.sides != (3,)
        """
    )
    result = suite.run("--gpu-mode=sequence")
    assert list(result.verdicts.values()) == ["failed", "passed", "passed"]


def test_an_internal_error_in_a_worker_is_shown(suite):
    hook = "def pytest_runtest_protocol(item): assert item.name != 'test_a', 'a broken hook'"
    suite.write(conftest=hook, test_x="def test_a(): pass\ndef test_b(): pass")
    result = suite.run("--gpu-mode=sequence")
    assert result.verdicts == {"test_a": "failed", "test_b": "passed"}
    assert "a broken hook" in result.tests["test_a"]["details"]


def test_a_plugin_that_changes_the_directory_does_so_once(suite):
    suite.write({"inner/test_a.py": "import os\ndef test(): assert 'test_a.py' in os.listdir()"})
    suite.write(moving="import os; os.chdir('inner')")
    suite.environ["PYTHONPATH"] = str(suite.path)
    assert suite.run("-p", "moving", "--gpu-mode=sequence", "inner").counts == {"passed": 1}


def test_a_program_that_was_read_from_a_pipe_is_not_started_again(suite):
    suite.write(test_a="def test(): 1 / 0")
    words = ["-p", "gpu_suite.plugin", "--gpu-suite", "--gpu-mode=sequence"]
    program = "import pytest; raise SystemExit(pytest.console_main())"
    run = partial(subprocess.run, cwd=suite.path, env=suite.environ, text=True, capture_output=True)
    assert "1 failed" in run([sys.executable, "-", *words], input=program).stdout


def test_a_run_needs_no_standard_input(suite):
    suite.write(test_a="def test(): pass")
    assert suite.run(preexec_fn=lambda: os.close(0)).counts == {"passed": 1}
