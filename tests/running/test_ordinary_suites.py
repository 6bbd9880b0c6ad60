"""Whatever real suites do, the counts, exit code, JUnit XML and `--lf` cache are plain pytest's."""

import pytest

from gpu_suite import load
from support.comparing import observe
from support.suites import Suite

ORDINARY = {
    "pytest.ini": """
        [pytest]
        addopts = --doctest-modules --doctest-glob=*.txt --strict-markers
        markers = slow
        filterwarnings = error
        junit_family = xunit1
    """,
    "conftest.py": """
        import random
        import pytest

        random.seed(7)

        def pytest_addoption(parser):
            parser.addoption("--flavour", default="plain")

        @pytest.fixture(scope="session")
        def everywhere(tmp_path_factory):
            return tmp_path_factory.mktemp("data", numbered=False)

        class Case(pytest.Item):
            def runtest(self):
                assert self.name.startswith("good")

        class Cases(pytest.File):
            def collect(self):
                for name in self.path.read_text().split():
                    yield Case.from_parent(self, name=name)

        def pytest_collect_file(parent, file_path):
            if file_path.suffix == ".cases":
                return Cases.from_parent(parent, path=file_path)
    """,
    "own.cases": "good1 good2",
    "manual.txt": ">>> 1 + 1\n2\n",
    "package/__init__.py": '"""\n>>> 2 * 2\n4\n"""\nVALUE = 3',
    "package/test_inside.py": """
        from . import VALUE

        def test_relative_import(request, everywhere):
            assert (VALUE, request.config.getoption("flavour")) == (3, "mint")
    """,
    "a folder [1]/test_é.py": "def test_odd_path(): pass",
    "test_fixtures.py": """
        import logging, os, sys, unittest, warnings
        import pytest

        @pytest.fixture(scope="module", params=[1, 2])
        def wide(request):
            state = [request.param]
            yield state
            state.clear()

        def test_wide(wide, everywhere):
            assert wide and everywhere.is_dir()

        class TestClass:
            @pytest.fixture(scope="class")
            @staticmethod
            def shared():
                return 5

            def test_shared(self, shared):
                assert shared == 5

        class Classic(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                cls.ready = True

            def test_subtests(self):
                for number in range(3):
                    with self.subTest(number=number, thing=object()):
                        self.assertTrue(self.ready)

            @unittest.expectedFailure
            def test_expected(self):
                self.fail()

        def test_builtin_fixtures(tmp_path, capfd, caplog, record_property):
            assert not list(tmp_path.iterdir())
            os.write(1, b"out")
            print("err", end="", file=sys.stderr)
            logging.getLogger().warning("logged")
            assert tuple(capfd.readouterr()) == ("out", "err") and caplog.messages == ["logged"]
            record_property("shape", (2, 3))

        @pytest.mark.filterwarnings("ignore:record_xml_attribute")
        def test_records(record_testsuite_property, record_xml_attribute):
            record_testsuite_property("card", "none")
            record_xml_attribute("name", "renamed")

        @pytest.mark.filterwarnings("default")
        def test_warns():
            class Own(UserWarning):
                def __init__(self, first, second):
                    super().__init__(first + second)

            warnings.warn(Own("a", "b"))

        @pytest.mark.skip(reason="not today")
        def test_skipped(): pass

        @pytest.mark.xfail(strict=True)
        def test_xfails():
            assert False

        @pytest.mark.xfail
        def test_xpasses(): pass

        @pytest.mark.slow
        def test_deselected():
            assert False
    """,
    "test_skipped_module.py": "import pytest\npytest.importorskip('no_such_module')",
    "test_ids.py": """
        import os
        import pytest

        @pytest.mark.parametrize("text", ["a b", "[x]", "a::b", "ü\\n", ""])
        def test_text(text): pass

        @pytest.mark.parametrize("number", [os.getpid(), -os.getpid()])
        def test_varying(number): pass

        @pytest.mark.parametrize("pair", {("a", 1), ("b", 2), ("c", 3)})
        def test_varying_order(pair): pass

        @pytest.mark.parametrize("nothing", [])
        def test_no_case(nothing): pass
    """,
    "test_process.py": """
        import multiprocessing, os, signal, subprocess, sys, threading, time
        import pytest

        def test_thread_left_running():
            threading.Thread(target=time.sleep, args=(600,), daemon=True).start()

        @pytest.mark.filterwarnings("ignore::DeprecationWarning")
        def test_children():
            subprocess.run([sys.executable, "-S", "-c", "print(1)"], check=True)
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.map(abs, [-1]) == [1]

        def test_megabytes():
            print("x" * 3_000_000)
            os.write(2, b"\\xff\\0")

        def test_standard_input():
            with pytest.raises(OSError):
                input()
            assert os.read(0, 1) == b""
            sys.stdin.close()
            os.close(0)

        def test_signals():
            assert threading.current_thread() is threading.main_thread()
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)

        def test_changes_directory(tmp_path):
            os.chdir(tmp_path)
            tmp_path.rmdir()

        def test_after_all_that(): pass
    """,
    "test_imports.py": """
        import random
        from concurrent.futures import ThreadPoolExecutor

        POOL = ThreadPoolExecutor(1)
        POOL.submit(int).result()

        def test_pool():
            assert POOL.submit(abs, -1).result(timeout=20) == 1

        def test_pool_again():
            test_pool()
    """,
    "test_open_file.py": """
        import atexit
        FILE = open(__file__)
        atexit.register(FILE.close)

        def test_first_line():
            assert FILE.readline()

        def test_another_line():
            assert FILE.readline()
    """,
    "test_patched.py": """
        from contextlib import ExitStack
        from unittest import mock
        import pytest

        @pytest.fixture(scope="module", autouse=True)
        def mocks():
            names = "builtins.open os.open os.read os.getpid os.scandir os.listdir os.lseek"
            names += " json.dumps socket.socket time.monotonic time.process_time gc.collect"
            with ExitStack() as stack:
                yield [stack.enter_context(mock.patch(name)) for name in names.split()]

        @pytest.mark.parametrize("turn", range(2))
        def test_nobody_else_calls(mocks, turn):
            assert [each for each in mocks if each.called] == []
    """,
}

FAILING = """
    import sys, unittest
    import pytest

    def test_passes(): pass

    def test_asserts():
        print("some output")
        assert [1, 2] == [1, 3]

    @pytest.fixture
    def broken():
        raise RuntimeError("in set-up")

    def test_setup(broken): pass

    @pytest.fixture
    def messy():
        yield
        raise RuntimeError("in teardown")

    def test_twice(messy):
        sys.exit(3)

    @pytest.mark.xfail(strict=True)
    def test_strict(): pass

    def test_unknown_fixture(nonesuch): pass

    def test_group():
        raise ExceptionGroup("both", [ValueError("\\udcff"), KeyError(2)])

    class Classic(unittest.TestCase):
        def test_subtests(self):
            for number in range(3):
                with self.subTest(number=number):
                    self.assertEqual(number, 1)

    def documented():
        '''
        >>> 1
        2
        '''

    def test_last(): pass
"""
FAILING_ON_9 = """
    def test_subtests_fixture(subtests):
        for number in range(2):
            with subtests.test("case", number=number):
                assert number
"""
ARGS = ("--flavour", "mint", "-m", "not slow", "-rA")


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    suite = Suite(tmp_path_factory.mktemp("ordinary") / "suite")
    suite.write(ORDINARY)
    result, expected = observe(suite, suite.plain, *ARGS)
    assert result.status == 0 and result.counts["passed"] > 30
    return suite, expected


@pytest.mark.parametrize("mode", ["both", "triage", "sequence", "isolated"])
@pytest.mark.slow
def test_a_healthy_suite_gives_what_plain_pytest_gives(ordinary, mode, tmp_path):
    suite, expected = ordinary
    options = (f"--gpu-mode={mode}", "--gpu-jobs=2", f"--gpu-store={tmp_path}")
    result, seen = observe(suite, suite.run, *ARGS, *options)
    assert seen == expected
    assert set(result.verdicts.values()) == {"passed", "skipped", "xfailed"}
    assert "gpu-suite: no findings" in result.out
    executions = load(tmp_path).executions
    phases = {"both": {"sequence", "isolated"}, "isolated": {"isolated"}}.get(mode, {"sequence"})
    assert set(executions.phase) == phases  # so nothing needed a second opinion
    assert executions[["seconds", "cpu_seconds", "host_peak_bytes"]].notna().all(axis=None)
    assert executions.gpu_peak_bytes.isna().all()


def test_so_it_does_without_forks(ordinary):
    suite, _ = ordinary
    args = (*ARGS, "-k", "inside or odd_path or manual or good1 or builtin or standard_input")
    _, expected = observe(suite, suite.plain, *args)
    _, seen = observe(suite, suite.run, *args, "--gpu-mode=isolated", "--gpu-start=spawn")
    assert seen == expected


@pytest.mark.parametrize("mode", ["both", "sequence", "isolated"])
def test_failures_are_reported_as_plain_pytest_reports_them(suite, mode):
    suite.write(test_failing=FAILING + FAILING_ON_9 * (pytest.version_tuple >= (9,)))
    plain, expected = observe(suite, suite.plain, "--doctest-modules")
    options = (f"--gpu-mode={mode}", "--gpu-bisect-time=0", "--gpu-jobs=1")
    result, seen = observe(suite, suite.run, "--doctest-modules", *options)
    assert seen == expected
    assert set(result.verdicts.values()) == {"passed", "failed"}
    for line in plain.out.splitlines():
        if line.startswith(("E ", "FAILED", "SUBFAILED", "ERROR", "some output")):
            assert line in result.out
