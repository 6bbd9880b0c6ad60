"""What happens after the last test counts, and happens as in plain pytest."""

from itertools import product
from textwrap import dedent

import pytest

MODES = ["both", "triage", "sequence", "isolated"]
ABORTS_AT_EXIT = {
    "in C": "def test_a(): libc = ctypes.CDLL(None); libc.on_exit(libc.abort, None)",
    "in a finaliser": "class Bomb: __del__ = os.abort\ndef test_a(): KEPT.append(Bomb())",
    "in a finaliser that needs its module": (
        "class Bomb:\n    def __del__(self): later and os.abort()\n"
        "def test_a(): KEPT.append(Bomb())\nlater = True"
    ),
    "in a generator": (
        "def lease():\n    try: yield\n    finally: later and os.abort()\n"
        "KEPT = lease()\ndef test_a(): next(KEPT)\nlater = True"
    ),
    "in a handler": "atexit.register(lambda: KEPT and os.abort())\ndef test_a(): KEPT.append(1)",
}


@pytest.mark.parametrize(
    ("mode", "where"),
    [("both", "in C"), ("triage", "in C"), *product(MODES[2:], ABORTS_AT_EXIT)],
)
def test_a_crash_at_exit_counts(suite, mode, where):
    suite.write(
        test_a=f"import atexit, ctypes, os; KEPT = []\n{ABORTS_AT_EXIT[where]}\ndef test_b(): pass"
    )
    result = suite.run(f"--gpu-mode={mode}")
    assert (result.status, result.counts) == (1, {"passed": 2})
    assert "SIGABRT" in result.out and "ended badly" in result.out


@pytest.mark.parametrize("mode", MODES[2:])
def test_a_finaliser_cleans_up_once_and_after_the_exit_handlers(suite, mode):
    suite.write(
        test_a="""
        import atexit

        def note(word):
            with open("ends", "a") as file: file.write(word)

        class Server:
            def __del__(self): note("finaliser ")

        KEPT = []
        def test_a():
            KEPT.append(Server())
            atexit.register(note, "handler ")
        """
    )
    assert suite.run(f"--gpu-mode={mode}").status == 0
    assert (suite.path / "ends").read_text() == "handler finaliser "


@pytest.mark.parametrize("mode", MODES[2:])
def test_no_finaliser_runs_twice_or_while_a_thread_uses_its_object(suite, mode):
    suite.write(
        helper="""
        import threading

        class Pump:
            def __init__(self): threading.Thread(target=self.run, daemon=True).start()
            def run(self): threading.Event().wait()
            def __del__(self, open=open): open("pump", "w").close()
        """,
        test_a="""
        import helper

        class Pooled:
            def __del__(self, open=open):
                with open("ends", "a") as file: file.write("returned ")
                POOL.append(self)

        POOL = []
        def test_a(): Pooled(), helper.Pump()
        """,
    )
    assert suite.plain().status == suite.run(f"--gpu-mode={mode}").status == 0
    assert (suite.path / "ends").read_text() == "returned " * 2
    assert not (suite.path / "pump").exists()


@pytest.mark.parametrize("mode", MODES[2:])
def test_an_owner_is_finalised_before_what_it_owns(suite, mode):
    suite.write(
        test_a="""
        import gc

        class Part:
            def __init__(self, name, part=None): self.name, self.part = name, part
            def __del__(self, open=open):
                with open("ends", "a") as file: file.write(self.name)

        KEPT = Part("stream ", Part("context "))
        def test_a(): gc.collect()
        """
    )
    suite.plain()
    plain = (suite.path / "ends").read_text()
    suite.run(f"--gpu-mode={mode}")
    assert (suite.path / "ends").read_text().startswith(plain * 2)


LATE_FAILURES = {
    "a wrapper of the loop": """
        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop(session):
            result = yield
            session.testsfailed += len(USED)
            return result
    """,
    "an old wrapper of the loop": """
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtestloop(session):
            yield
            session.testsfailed += len(USED)
    """,
    "a wrapper of the command": """
        @pytest.hookimpl(wrapper=True)
        def pytest_cmdline_main():
            return (yield) or len(USED)
    """,
    "a conftest's clean-up": """
        def pytest_configure(config): config.add_cleanup(lambda: USED and 1 / 0)
    """,
    "a test's clean-up": """
        def pytest_runtest_setup(item): item.config.add_cleanup(lambda: 1 / 0)
    """,
    "garbage from the session's end": """
        def pytest_runtest_teardown(): USED.append(cycle := [open(__file__)]) or cycle.append(cycle)
        def pytest_unconfigure(): USED.clear()
    """,
}


@pytest.mark.parametrize("mode", MODES[2:])
@pytest.mark.parametrize("where", LATE_FAILURES)
def test_a_failure_after_the_last_test_counts(suite, mode, where):
    if "garbage" in where and pytest.version_tuple < (8, 4):
        pytest.skip("pytest does not look for it")
    head = "import pytest\nUSED = []\ndef pytest_runtest_call(): USED.append(1)"
    suite.write(conftest=head + dedent(LATE_FAILURES[where]), test_a="def test_a(): pass")
    assert suite.plain("-Werror").status == suite.run("-Werror", f"--gpu-mode={mode}").status == 1


def test_each_isolated_test_has_a_clean_up_of_its_own(suite):
    suite.write(
        conftest="""
        import os

        def pytest_configure(config):
            os.mkdir(folder := f"scratch-{os.getpid()}")
            config.add_cleanup(lambda: os.rmdir(folder))
        """,
        test_a="def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass",
    )
    assert suite.run("--gpu-mode=isolated").status == 0
    assert [*suite.path.glob("scratch-*")] == []


def test_a_patched_collector_does_not_disturb_the_end(suite):
    patch = "import gc\nreal, gc.collect = gc.collect, lambda *a: real(*a)"
    suite.write(conftest=patch, test_a="def test_a(): pass\ndef test_b(): pass")
    result = suite.run("--gpu-mode=isolated")
    assert result.status == 0 and "Traceback" not in result.text


def test_a_test_that_closes_the_terminal_fails_the_run(suite):
    suite.write(test_a="import sys\ndef test_a(): sys.stdout.close()")
    assert suite.plain("-s").status != 0
    assert suite.run("-s", "--gpu-mode=sequence").status != 0
