"""However a run is ended, it leaves no process behind and a readable store."""

import json
import signal
import time
from contextlib import suppress

import psutil
import pytest

from gpu_suite import load

# `test_waits` blocks in the execution whose number is in WAIT_AT. 0 is a worker's collection.
WAITING = """
    import os, pathlib, subprocess, time
    import pytest

    def arrive(number):
        if number == int(os.environ["WAIT_AT"]):
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            pathlib.Path("waiting").touch()
            time.sleep(600)

    if os.getsid(0) == os.getpid():
        arrive(0)

    @pytest.fixture
    def tidy():
        yield
        if os.path.exists("waiting"):
            pathlib.Path("tidied").touch()

    def test_first():
        os.environ["POLLUTED"] = "1"

    def test_waits(tidy):
        with open("executions", "a") as file:
            file.write(".")
        arrive(os.path.getsize("executions"))
        assert "POLLUTED" not in os.environ

    def test_last(): pass
"""
PHASES = {"collection": 0, "sequence": 1, "isolation": 2, "diagnosis": 3}
JOURNALLED = {"sequence": 1, "isolation": 4, "diagnosis": 6}  # executions by then


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value


def left_in(folder):
    """The processes that were started for the suite in this folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(folder):
                found.append(process)
    return found


@pytest.mark.parametrize(
    ("phase", "number"),
    [
        ("collection", signal.SIGINT),
        ("sequence", signal.SIGINT),
        ("sequence", signal.SIGKILL),
        ("isolation", signal.SIGTERM),
        ("isolation", signal.SIGKILL),
        ("diagnosis", signal.SIGTERM),
    ],
)
def test_a_signal_leaves_no_process_and_a_readable_store(suite, phase, number):
    suite.write(test_waiting=WAITING)
    (scratch := suite.path.parent / "scratch").mkdir()
    suite.environ |= {"WAIT_AT": str(PHASES[phase]), "TMPDIR": str(scratch)}
    process = suite.start("pytest", "--gpu-suite", "--gpu-json=out.json", "--gpu-jobs=1")
    try:
        assert until((suite.path / "waiting").exists)
        if phase == "collection":
            assert any("sequence" in line for line in process.stdout)
        else:  # a run can be read while it goes on
            assert until(
                lambda: len(load(suite.path / ".gpu-suite").executions) >= JOURNALLED[phase]
            )
        process.send_signal(number)
        result = suite.finish(process, 60)
        assert until(lambda: not left_in(suite.path), 10), left_in(suite.path)
    finally:
        for stray in left_in(suite.path):
            stray.kill()
    assert not list(scratch.iterdir())
    frames = load(suite.path / ".gpu-suite")
    assert list(frames.runs.complete) == [False]
    assert ("test_waiting.py::test_first" in set(frames.executions.nodeid)) == (
        phase != "collection"
    )
    if number == signal.SIGKILL:
        return
    assert result.status == pytest.ExitCode.INTERRUPTED
    assert (suite.path / "tidied").exists() == (phase != "collection")
    assert [
        test["verdict"] for test in json.loads((suite.path / "out.json").read_text())["tests"]
    ] == {
        "collection": ["not-run"] * 3,
        "sequence": ["passed", "not-run", "not-run"],
        "isolation": ["passed", "unresolved", "passed"],
        "diagnosis": ["passed", "unresolved", "passed"],
    }[phase]


@pytest.mark.parametrize("mode", ["sequence", "isolated"])
def test_what_a_test_leaves_running_ends_with_the_run(suite, mode):
    suite.write(
        test_littering="""
        import os, subprocess, threading, time

        def test_child():
            subprocess.Popen(["sleep", "600"])

        def test_thread():
            threading.Thread(target=time.sleep, args=(600,)).start()

        def test_crash():
            subprocess.Popen(["sleep", "600"])
            os._exit(1)
        """
    )
    result = suite.run(f"--gpu-mode={mode}", "--gpu-jobs=1")
    assert result.counts == {"passed": 2, "failed": 1}
    assert until(lambda: not left_in(suite.path), 10)


SLOW_TEARDOWN = """
    import pathlib, time
    import pytest

    @pytest.fixture(scope="session")
    def stack():
        yield
        pathlib.Path("stopping").touch()
        time.sleep({teardown})
        pathlib.Path("stopped").touch()

    def test_it(stack):
        pathlib.Path("running").touch()
        time.sleep({test})
"""


@pytest.mark.parametrize("when", ["running", "stopping"])
def test_the_first_ctrl_c_lets_teardown_finish(suite, when):
    suite.write(test_a=SLOW_TEARDOWN.format(teardown=3.5, test=600 * (when == "running")))
    process = suite.start("pytest", "--gpu-suite")
    assert until((suite.path / when).exists)
    process.send_signal(signal.SIGINT)
    result = suite.finish(process, 60)
    assert result.status == 2 and (suite.path / "stopped").exists()
    assert "a second Ctrl-C ends it" in result.out


def test_a_ctrl_c_is_heard_after_a_handler_that_took_long(suite):
    """On a busy machine any handler does, and outlasts the wait that it has interrupted."""
    suite.write(
        conftest="""
        import pathlib, signal, time

        def slowly(number, frame):
            time.sleep(0.2)
            pathlib.Path("handled").touch()

        signal.signal(signal.SIGUSR1, slowly)
        """,
        test_a=SLOW_TEARDOWN.format(teardown=0, test=600),
    )
    process = suite.start("pytest", "--gpu-suite")
    assert until((suite.path / "running").exists)
    time.sleep(1)  # until the main process has nothing left to do but wait
    process.send_signal(signal.SIGUSR1)
    assert until((suite.path / "handled").exists)
    process.send_signal(signal.SIGINT)
    assert suite.finish(process, 60).status == 2 and (suite.path / "stopped").exists()


def test_the_second_ends_it(suite):
    suite.write(test_a=SLOW_TEARDOWN.format(teardown=600, test=600))
    process = suite.start("pytest", "--gpu-suite", "--gpu-json=out.json")
    for sign in ("running", "stopping"):
        assert until((suite.path / sign).exists)
        process.send_signal(signal.SIGINT)
    assert suite.finish(process, 60).status == 2 and (suite.path / "out.json").exists()
    assert until(lambda: not left_in(suite.path), 10)


@pytest.mark.parametrize("mode", ["sequence", "isolated"])
def test_a_crash_ends_even_a_daemon_before_the_next_test(suite, mode):
    suite.write(
        test_a="""
        import os, subprocess

        def test_crash():
            daemon = "setsid env -i sleep 600 >/dev/null 2>&1 & echo $! >pid"
            subprocess.run(daemon, shell=True, start_new_session=True)
            os._exit(0)

        def test_next(): assert not os.path.exists(f"/proc/{int(open('pid').read())}")
        """
    )
    result = suite.run(f"--gpu-mode={mode}", "--gpu-jobs=1")
    assert result.verdicts == {"test_crash": "failed", "test_next": "passed"}


@pytest.mark.parametrize(
    "statement",
    ["pytest.exit('enough', 5)", "os.kill(int(open('main').read()), 9); time.sleep(600)"],
)
def test_a_fork_that_was_made_ahead_ends_with_the_run(suite, statement):
    suite.write(
        conftest="""
        import os
        if not os.path.exists("main"):
            with open("main", "w") as file: file.write(str(os.getpid()))
        """,
        test_a=f"""
        import os, pytest, subprocess, time

        @pytest.mark.parametrize("number", range(20))
        def test_it(number):
            subprocess.Popen(["sleep", "600"])
            if number == 3:
                {statement}
            time.sleep(0.1)
        """,
    )
    try:
        assert suite.run("--gpu-mode=isolated", "--gpu-jobs=2").status in (5, -9)
        assert until(lambda: not left_in(suite.path), 10), left_in(suite.path)
    finally:
        for stray in left_in(suite.path):
            stray.kill()
