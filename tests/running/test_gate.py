"""Never green where plain pytest is red, and a known test excuses only its own failure."""

import pytest

from support.hasty import hasten

MODES = ["both", "triage", "sequence", "isolated"]


@pytest.mark.parametrize("mode", MODES)
def test_a_status_from_sessionfinish_counts_beside_a_known_failure(suite, mode):
    suite.write(
        {"known.txt": "test_a.py::test_known"},
        conftest="""
        LEAKS = []
        def pytest_runtest_call(item): LEAKS.extend(item.iter_markers("leaks"))
        def pytest_configure(config): config.addinivalue_line("markers", "leaks")
        def pytest_sessionfinish(session): session.exitstatus = 7 if LEAKS else 0
        """,
        test_a="import pytest\n@pytest.mark.leaks\ndef test_a(): pass\ndef test_known(): 1 / 0",
    )
    result = suite.run(f"--gpu-mode={mode}", "--gpu-known=known.txt", "--gpu-bisect-time=0")
    assert (result.status, result.counts) == (7, {"passed": 1, "xfailed": 1})


@pytest.mark.parametrize("mode", MODES)
def test_a_hook_that_demands_a_pass_finds_it(suite, mode):
    conftest = """
        def pytest_sessionfinish(session):
            if not session.config.pluginmanager.get_plugin("terminalreporter").stats.get("passed"):
                session.exitstatus = 1
        """
    suite.write(conftest=conftest, test_a="def test_a(): pass\ndef test_b(): pass")
    assert suite.plain().status == suite.run(f"--gpu-mode={mode}").status == 0


def test_a_fixture_finds_the_passes_that_it_finds_in_plain_pytest(suite):
    suite.write(
        test_a="""
        import pytest

        @pytest.fixture(scope="session", autouse=True)
        def quiet(pytestconfig):
            yield
            stats = pytestconfig.pluginmanager.get_plugin("terminalreporter").stats
            assert not any(report.capstdout for report in stats.get("passed", []))

        def test_loud(): print("a warning")
        def test_last(): pass
        """
    )
    ours = suite.run("--gpu-mode=sequence", "--gpu-bisect-time=0")
    assert suite.plain().status == ours.status == 1


@pytest.mark.parametrize(("gate", "status"), [("failed", 1), ("none", 0)])
def test_sessionfinish_sees_the_count_of_plain_pytest(suite, gate, status):
    hook = "def pytest_sessionfinish(session): print(session.testsfailed, file=open('seen', 'a'))"
    suite.write(conftest=hook, test_a="\n".join(f"def test_{n}(): 1 / 0" for n in range(3)))
    assert suite.run("--gpu-mode=sequence", f"--gpu-fail-on={gate}").status == status
    assert (suite.path / "seen").read_text().split() == ["3", "3"]


@pytest.mark.parametrize(
    ("statement", "status"),
    [("shouldfail = 'enough'", 1), ("testsfailed += 1", 1), ("shouldstop = 'enough'", 2)],
)
def test_a_session_that_a_test_fails_without_failing_itself(suite, statement, status):
    suite.write(test_a=f"def test_a(request): request.session.{statement}")
    assert suite.plain().status == suite.run("--gpu-mode=triage").status == status


WIDE = """
    import os, pytest

    @pytest.fixture(scope="session", params={params})
    def pool(request):
        yield
        if request.param == 1: {ending}

    def test_user(pool): pass
    def test_known({uses}): assert {passes}
"""


@pytest.mark.parametrize(
    ("ending", "passes", "params", "uses"),
    [
        ("raise RuntimeError", True, [1], ""),
        ("raise RuntimeError", False, [1], ""),
        ("os.abort()", True, [1], ""),
        ("raise RuntimeError", True, [1, 2], "pool"),
    ],
)
def test_a_known_test_does_not_hide_a_wide_teardown(suite, ending, passes, params, uses):
    source = WIDE.format(ending=ending, passes=passes, params=params, uses=uses)
    names = ["known"] if not uses else ["known[1]", "known[2]", "user[2]"]
    suite.write({"known.txt": "\n".join(f"test_a.py::test_{n}" for n in names)}, test_a=source)
    result = suite.run("--gpu-mode=sequence", "--gpu-known=known.txt")
    assert (result.status, result.counts["error"]) == (1, 1)
    assert "does not excuse" in result.out


@pytest.mark.parametrize("seed", [None, "random", "5"])
@pytest.mark.slow
def test_every_process_goes_through_a_set_alike_and_tests_see_no_seed(suite, seed):
    suite.environ |= {"PYTHONHASHSEED": seed} if seed else {}
    suite.write(
        test_a=f"""
        import os, pathlib, pytest

        for number, kind in enumerate(set("abcdefgh")):
            globals()[f"test_{{number}}"] = lambda kind=kind: None if kind != "c" else 1 / 0

        @pytest.mark.parametrize("path", list(set(map(pathlib.Path, "xyz"))))
        def test_path(path): assert path.name != "y"

        def test_environment(): assert os.environ.get("PYTHONHASHSEED") == {seed!r}
        """
    )
    result = suite.run("--gpu-mode=triage")
    assert result.counts == {"failed": 2, "passed": 10}
    failed = [entry for entry in result.json["tests"] if entry["verdict"] != "passed"]
    assert [entry["verdict"] for entry in failed] == ["failed"] * 2
    assert suite.shell(failed[0]["reproduce"]).counts == {"failed": 1}


def test_a_set_of_constants_has_one_order_whether_or_not_it_was_cached(suite):
    words = ", ".join(repr(f"w{n}") for n in range(40))
    note = "with open('orders', 'a') as file: print(*{%s}, file=file)\n" % words  # noqa: UP031
    suite.write(
        helper=note.replace("*", "'helper', *"), test_a=f"import helper\n{note}def test(): 0"
    )
    assert suite.run().status == 0
    lines = (suite.path / "orders").read_text().splitlines()
    assert (len(lines), len(set(lines))) == (6, 2)


def test_subtests_count_towards_maxfail_as_in_plain_pytest(suite):
    if pytest.version_tuple < (9,):
        pytest.skip("needs the subtests fixture")
    suite.write(test_a="def test_a(subtests):\n with subtests.test(): 1 / 0\ndef test_b(): pass")
    expected = suite.plain("--maxfail=2").counts
    assert suite.run("--gpu-mode=sequence", "--maxfail=2").counts == expected


def test_an_id_that_varies_runs_with_the_values_that_were_collected(suite):
    suite.write(
        test_a="""
        import os, pytest

        @pytest.mark.parametrize("pid", [os.getpid()])
        def test_value(pid): print(pid, file=open("values", "a"))

        globals()[f"test_named_{os.getpid()}"] = lambda: None
        """
    )
    result = suite.run("--gpu-mode=sequence")
    (value, passed), (named, lost) = result.verdicts.items()
    assert value == f"test_value[{(suite.path / 'values').read_text().strip()}]"
    assert (passed, lost, result.status) == ("passed", "unresolved", 1)
    assert f"UNRESOLVED  test_a.py::{named}" in result.out


@pytest.mark.parametrize("mode", ["both", "isolated"])
def test_tests_that_share_an_id_each_run_and_each_have_an_entry(suite, mode):
    suite.write(
        test_a="""
        import pytest

        @pytest.mark.parametrize("second", ["b-c", "c"])
        @pytest.mark.parametrize("first", ["a", "a-b"])
        def test_it(first, second): assert (first, second) != ("a-b", "c")
        """
    )
    result = suite.run(f"--gpu-mode={mode}")
    twins = [e["verdict"] for e in result.json["tests"] if e["nodeid"].endswith("[a-b-c]")]
    assert (twins, result.counts) == (["passed", "failed"], {"failed": 1, "passed": 3})


def test_packages_from_elsewhere_keep_their_tests_apart(suite, tmp_path):
    files = {
        "pk/__init__.py": "",
        "pk/test_c.py": "def test(): 1 / 0",
        "pk/test_d.py": "def test(): 0",
    }
    suite.write(files)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    suite.environ["PYTHONPATH"] = str(suite.path)
    result = suite.run("--pyargs", "pk.test_c", "pk.test_d", cwd=elsewhere)
    assert [entry["verdict"] for entry in result.json["tests"]] == ["failed", "passed"]


def test_a_random_order_keeps_the_users_of_a_wide_parameter_together(suite):
    cases = "import pytest\n@pytest.mark.parametrize('n', range(5))\ndef test(n): pass"
    suite.write(
        conftest="""
        import pytest

        @pytest.fixture(scope="session", autouse=True, params="ab")
        def weights(request): print(request.param, file=open("loads", "a"))
        """,
        test_a=cases,
        test_b=cases,
    )
    suite.run("--gpu-mode=sequence", "--gpu-order=random:1")
    assert sorted((suite.path / "loads").read_text().split()) == ["a", "b"]


@pytest.mark.slow
def test_a_secret_in_an_id_is_masked_and_the_id_still_finds_its_test(suite):
    hasten(suite)
    suite.environ["API_TOKEN"] = secret = "tok-4f9a7c21e6b8"
    suite.write(
        test_a="""
        import os, pytest

        @pytest.mark.parametrize("token", [os.environ["API_TOKEN"]])
        def test_polluter(token): os.environ["X"] = "1"

        @pytest.mark.parametrize("token", [os.environ["API_TOKEN"]])
        def test_victim(token): assert "X" not in os.environ
        """
    )
    result = suite.run("--gpu-mode=triage", "--gpu-write-known=known.txt")
    written = [
        path for path in suite.path.rglob("*") if path.is_file() and "cache" not in str(path)
    ]
    assert [path for path in written if secret.encode() in path.read_bytes()] == []
    assert suite.shell(result.tests["test_victim[***]"]["reproduce"]).counts["failed"] == 1
    assert suite.run("--gpu-mode=sequence", "--gpu-known=known.txt").status == 0


@pytest.mark.parametrize("ending", ["time.sleep(60)", "os.abort()"])
def test_a_secret_that_a_fixture_set_before_a_hang_or_a_crash_is_masked(suite, ending):
    suite.write(
        test_a=f"""
        import os, time, pytest

        @pytest.fixture
        def token(monkeypatch): monkeypatch.setenv("API_TOKEN", "8b6e12c7a9f4-kot"[::-1])

        def test_it(token):
            print("using", os.environ["API_TOKEN"], flush=True)
            {ending}
        """
    )
    result = suite.run("--gpu-mode=sequence", "--gpu-timeout=1")
    assert "using ***" in result.tests["test_it"]["details"]
    assert "4f9a7c21" not in result.text + (suite.path / ".gpu-suite/report.html").read_text()


def test_a_hook_that_fails_is_said(suite):
    suite.write(conftest="def pytest_gpu_watch(): return 1 / 0", test_a="def test_a(): pass")
    result = suite.run("--gpu-mode=triage")
    assert result.status == 0
    assert "Not run: pytest_gpu_watch (it failed with ZeroDivisionError" in result.out


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_a_file_that_fails_halfway_through_its_import_is_an_error(suite, mode):
    suite.write(test_a="def test_first(): pass\nimport absent", test_b="def test(): pass")
    result = suite.run(f"--import-mode={mode}")
    assert (result.status, result.counts) == (2, {"error": 1})


@pytest.mark.parametrize("options", [(), ("--gpu-shard=1/1",)])
def test_a_status_of_5_that_a_test_sets_is_no_empty_shard(suite, options):
    suite.write(test_a="import pytest\ndef test(): pytest.exit('no device', 5)")
    assert suite.run("--gpu-mode=sequence", *options).status == 5
