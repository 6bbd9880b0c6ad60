"""Each option, marker and ini key does what its help says, and a bad value is a usage error."""

import pytest

from gpu_suite import load
from support.comparing import junit_cases, last_failed

LOGGING = """
    import pytest

    @pytest.fixture(autouse=True)
    def log(request):
        with open(request.config.rootpath / "ran", "a") as file:
            print(request.node.name, file=file)
"""
FOUR = "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass\ndef test_d(): pass"
SEQUENCE = "--gpu-mode=sequence"


def ran(suite):
    """The tests that ran since the last call, in order."""
    path = suite.path / "ran"
    names = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return "".join(name.removeprefix("test_") for name in names)


@pytest.fixture
def refusal(pytester):
    """The message of a usage error, before which no test may have run."""
    pytester.makepyfile(test_one="def test_one(): open('ran', 'w').close()")

    def refuse(*args):
        result = pytester.runpytest_inprocess("--gpu-suite", "-p", "gpu_suite.plugin", *args)
        assert result.ret == pytest.ExitCode.USAGE_ERROR
        assert not (pytester.path / "ran").exists()
        return result.stderr.str()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield refuse


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--gpu-mode=fast", "one of both, triage, sequence, isolated"),
        ("-o gpu_mode=fast", "gpu_mode in the ini file: invalid value 'fast'"),
        ("--gpu-order=random:x", "file, reverse, random, random:SEED, @FILE"),
        ("--gpu-order=@absent", "absent"),
        ("--gpu-order=@test_one.py", "no collected test has the id"),
        ("--gpu-start=fork", "one of auto, spawn"),
        ("--gpu-probes=yes", "one of on, off"),
        ("--gpu-jobs=0", "from 1 up"),
        ("--gpu-repeat=1.5", "from 1 up"),
        ("--gpu-timeout=-1", "seconds from 0 up"),
        ("--gpu-bisect-time=nan", "seconds from 0 up"),
        ("--gpu-time-budget=1h", "seconds from 0 up"),
        ("--gpu-fail-on=victim,passed", "one of victim, brittle"),
        ("--gpu-shard=3/2", "K/N"),
        ("--gpu-states=dirty", "dirty-memory"),
        ("--gpu-known=absent", "absent"),
        ("--gpu-baseline=absent", "absent"),
        ("--gpu-require", "no usable GPU"),
        ("-o gpu_trace=perhaps", "perhaps"),
        ("--gpu-store=test_one.py/store", "test_one.py"),
        ("--gpu-report=test_one.py/page.html", "--gpu-report: cannot write"),
        ("--gpu-json=.", "--gpu-json: cannot write"),
        ("--gpu-write-known=", "a path"),
        ("--pdb", "worker processes"),
    ],
)
def test_a_bad_value_is_a_usage_error_that_says_what_would_do(refusal, args, words):
    assert words in refusal(*args.split())


@pytest.mark.parametrize(
    "marker", ["gpu_required(count=0)", "gpu_limit(peak='lots')", "gpu_states('nonesuch')"]
)
def test_so_is_a_bad_marker(refusal, pytester, marker):
    pytester.makepyfile(test_two=f"import pytest\n@pytest.mark.{marker}\ndef test_two(): pass")
    assert "test_two.py::test_two" in refusal()


INI = {
    "pytest.ini": """
        [pytest]
        gpu_suite = true
        gpu_mode = sequence
        gpu_order = reverse
        gpu_repeat = 2
        gpu_probes = off
        gpu_timeout = 90.5
        gpu_fail_on =
            victim
            brittle
        gpu_store = out/history
        gpu_report = out/page.html
    """,
    "pyproject.toml": f"""
        [tool.pytest{"" if pytest.version_tuple >= (9,) else ".ini_options"}]
        gpu_suite = true
        gpu_mode = "sequence"
        gpu_order = "reverse"
        gpu_repeat = 2
        gpu_probes = "off"
        gpu_timeout = 90.5
        gpu_fail_on = ["victim", "brittle"]
        gpu_store = "out/history"
        gpu_report = "out/page.html"
    """,
}


@pytest.mark.parametrize("name", INI)
def test_ini_keys_work_and_their_paths_start_at_the_file(suite, name):
    (suite.path / "pytest.ini").unlink()
    suite.write({name: INI[name], "in/test_x.py": FOUR + "\ndef test_e(): 1 / 0"}, conftest=LOGGING)
    result = suite.plain(cwd=suite.path / "in")
    assert (result.status, result.counts) == (0, {"failed": 1, "passed": 4})
    assert ran(suite) == "edcba" * 2
    assert "test_e" in (suite.path / "out/page.html").read_text()
    assert list(load(suite.path / "out/history").runs.order) == ["reverse"]


def test_a_random_order_is_printed_stored_and_repeatable(suite):
    suite.write(conftest=LOGGING, test_x=FOUR)
    first = suite.run(SEQUENCE, "--gpu-order=random", "-q")
    order, seed = ran(suite), first.json["run"]["seed"]
    assert sorted(order) == list("abcd") and f"--gpu-order random:{seed}" in first.out
    assert list(load(suite.path / ".gpu-suite").runs.seed) == [seed]

    def listed(seed):
        lines = suite.plain("--gpu-suite", f"--gpu-order=random:{seed}", "--co", "-q").out.split()
        return "".join(line[-1] for line in lines if "::" in line)

    assert listed(seed) == order
    assert listed(1) != listed(2)
    assert ran(suite) == "" and len(load(suite.path / ".gpu-suite").runs) == 1


def test_an_order_file_selects_and_orders(suite):
    ids = "test_x.py::test_c\r\n\r\n# why\r\ntest_x.py::test_a\r\ntest_x.py::test_d\r\n"
    suite.write({"order.txt": ids}, conftest=LOGGING, test_x=FOUR)
    result = suite.run(SEQUENCE, "--gpu-order", "@order.txt", "-k", "not test_d")
    assert (ran(suite), result.counts) == ("ca", {"passed": 2, "deselected": 2})


def test_a_path_after_a_space_is_never_taken_for_a_test_path(suite):
    """If it were, the outer ini file would win: in the second run, and in the first's workers."""
    suite.write(
        {
            "pytest.ini": "[pytest]\npython_functions = none_\npythonpath = outer",
            "in/pytest.ini": "[pytest]",
            "in/test_x.py": "import sys\ndef test_a(): assert 'outer' not in repr(sys.path)",
        }
    )
    for _ in range(2):
        result = suite.run("in", "--gpu-store", "history", "--gpu-mode", "isolated")
        assert (result.status, result.counts) == (0, {"passed": 1})
        assert result.json["tests"][0]["nodeid"] == "test_x.py::test_a"
        assert result.out.count("test session starts") == 1


def test_repeating_catches_a_rare_failure(suite):
    suite.write(conftest=LOGGING, test_x="def test_a(): assert len(open('ran').readlines()) != 2")
    result = suite.run(SEQUENCE, "--gpu-repeat=3")
    assert (result.status, result.counts) == (1, {"failed": 1})
    assert result.tests["test_a"]["verdict"] == "flaky"
    assert result.tests["test_a"]["evidence"] == {"suite": {"failed": 1, "runs": 3}}


def test_markers_isolate_and_quarantine(suite):
    suite.write(
        test_x="""
        import os
        import pytest

        @pytest.mark.gpu_isolated
        def test_polluter():
            os.environ["POLLUTED"] = "1"

        @pytest.mark.gpu_quarantine("old news")
        def test_broken():
            assert False

        @pytest.mark.gpu_quarantine(reason="it crashes")
        def test_crash():
            os._exit(1)

        @pytest.mark.gpu_required
        def test_card():
            assert False

        def test_clean():
            assert "POLLUTED" not in os.environ
        """
    )
    result = suite.run(SEQUENCE, "-x", "--strict-markers", "--junitxml=out.xml")
    assert (result.status, result.counts) == (0, {"passed": 2, "xfailed": 2, "skipped": 1})
    broken = result.tests["test_broken"]
    assert (broken["verdict"], broken["quarantined"]) == ("failed", "old news")
    assert "2 findings (2 quarantined)" in result.out and "Not run: 1 GPU test" in result.out
    assert "failure" not in repr(junit_cases(suite.path / "out.xml"))


def test_known_findings_do_not_fail_the_build_and_new_ones_do(suite):
    old = """
        import pytest

        @pytest.mark.parametrize("text", ["a # b", " ü "])
        def test_old(text):
            assert False
    """
    suite.write(test_x=old)
    assert suite.run(SEQUENCE, "--gpu-write-known=known.txt").status == 1
    assert suite.run(SEQUENCE, "--gpu-known=known.txt").status == 0
    suite.write(test_y="def test_new(): assert False")
    result = suite.run(SEQUENCE, "--gpu-known=known.txt", "--gpu-write-known=known.txt")
    assert (result.status, result.counts) == (1, {"failed": 1, "xfailed": 2})
    assert len((suite.path / "known.txt").read_text().splitlines()) == 3


@pytest.mark.slow
def test_nights_with_a_time_budget_cover_the_suite_in_turn(suite):
    """Alone, the second test of a night never ends, so each night checks exactly one."""
    suite.write(
        test_x="""
        import os, pathlib, time
        import pytest

        @pytest.mark.parametrize("number", range(3))
        def test_n(number):
            with open("count", "a") as file:
                file.write(".")
            if os.path.getsize("count") > 4:
                time.sleep(600)
        """
    )
    for _ in range(2):
        (suite.path / "count").unlink(missing_ok=True)
        result = suite.run("--gpu-time-budget=5", "--gpu-jobs=1")
        assert (result.status, result.counts) == (0, {"passed": 3})
        assert "Not run: isolation of 2 tests (the time budget ran out)" in result.out
    executions = load(suite.path / ".gpu-suite").executions
    alone = executions[executions.phase == "isolated"]
    assert sorted(alone.nodeid) == ["test_x.py::test_n[0]", "test_x.py::test_n[1]"]


THREE_FAIL = """
    def test_a(): pass
    def test_b(): assert False
    def test_c(): assert False
    def test_d(): pass
    def test_e(): assert False
"""


@pytest.mark.parametrize("mode", ["both", "isolated"])
@pytest.mark.slow
def test_maxfail_stops_the_run_and_lf_takes_it_up(suite, mode):
    suite.write(conftest=LOGGING, test_x=THREE_FAIL)
    result = suite.run(f"--gpu-mode={mode}", "--maxfail=2", "--gpu-bisect-time=0")
    assert (result.status, result.counts) == (1, {"failed": 2, "passed": 1})
    assert set(ran(suite)) == set("abc") and "stopping after 2 failures" in result.out
    assert list(result.verdicts.values()) == ["passed", "failed", "failed", "not-run", "not-run"]
    suite.write(test_x=THREE_FAIL.replace("test_b(): assert False", "test_b(): pass"))
    result = suite.run("--gpu-mode=" + mode.replace("both", "sequence"), "--lf", "--gpu-jobs=1")
    assert (ran(suite), last_failed(suite)) == ("bc", {"test_x.py::test_c"})


def test_collection_errors_and_empty_suites_end_as_in_plain_pytest(suite):
    assert suite.run().status == pytest.ExitCode.NO_TESTS_COLLECTED
    suite.write(conftest=LOGGING, test_x=FOUR, test_y="import no_such_module")
    result = suite.run()
    assert (result.status, result.counts, ran(suite)) == (2, {"error": 1}, "")
    result = suite.run("--continue-on-collection-errors", "--gpu-fail-on=none")
    assert (result.status, result.counts) == (1, {"passed": 4, "error": 1})


def test_a_test_can_end_the_session(suite):
    suite.write(test_x=FOUR.replace("c(): pass", "c(): import pytest; pytest.exit('enough', 7)"))
    result = suite.run()
    assert (result.status, "Exit: enough" in result.out) == (7, True)
    assert list(result.verdicts.values()) == ["passed", "passed", "not-run", "not-run"]
