"""Every shape of cause, through `pytest --gpu-suite`. Each finding costs seconds, so they share."""

import signal
import time

import pytest

from support.hasty import hasten

CERTAIN = {"with": {"failed": 8, "runs": 8}, "without": {"failed": 0, "runs": 8}}


def bystanders(name, number=6):
    return f"""
@pytest.mark.parametrize("n", range({number}))
def test_{name}(n): pass
"""


def module(*parts):
    # No module of the project holds `hidden()`, so the probes give no hint of what is put there.
    head = "import os, pytest, builtins\nhidden = lambda: vars(builtins).setdefault('kept', {})\n"
    return "\n".join([head, *parts])


def triage(suite, *args):
    return suite.run("--gpu-mode=triage", *args)


def blamed(entry):
    assert entry["confirmed"], entry
    return [culprit.rpartition("::")[2] for culprit in entry["culprits"]]


@pytest.mark.slow
def test_fifty_victims_of_a_failing_polluter_share_one_search(suite):
    suite.environ["API_TOKEN"] = "first-s3cr3t-value"
    suite.write(
        ops="BLOCK = 256",
        conftest="""
            import builtins
            def pytest_gpu_watch():
                return {"tuned": hasattr(builtins, "tuned")}
        """,
        test_a=module(
            "import ops",
            bystanders("before"),
            "def test_tuning():",
            "    ops.BLOCK, builtins.tuned = 1024, True",
            "    os.environ.update(OPS_MODE='wide', API_TOKEN='other-s3cr3t-value')",
            "    assert False",
            bystanders("after"),
        ),
        test_b="""
            import ops, pytest
            @pytest.mark.parametrize("n", range(50))
            def test_victim(n):
                if ops.BLOCK != 256: pytest.fail("too wide", pytrace=False)
        """,
    )
    result = triage(suite)
    assert result.counts == {"failed": 51, "passed": 12}
    assert result.verdicts["test_tuning"] == "failed"
    for n in range(50):
        entry = result.tests[f"test_victim[{n}]"]
        assert (entry["verdict"], blamed(entry)) == ("victim", ["test_tuning"])
        assert entry["evidence"] == CERTAIN
    changed = {change["what"]: change["after"] for change in entry["changed"]}
    assert changed["env:OPS_MODE"] == "wide" and changed["global:ops.BLOCK"] == "1024"
    assert "env:API_TOKEN" in changed and any("tuned" in what for what in changed)
    assert "s3cr3t" not in str(result.json)
    assert result.out.count("VICTIM") == 1
    assert result.json["cost"]["processes"] < 400  # a search for each would take over 800
    assert entry["reproduce"] == "pytest test_a.py::test_tuning 'test_b.py::test_victim[49]'"
    assert suite.shell(entry["reproduce"]).counts == {"failed": 2}


def test_each_victim_gets_the_polluter_that_reached_it_with_the_same_error(suite):
    hasten(suite)
    suite.write(
        test_a=module(
            "def check():",
            "    if hidden().get('x') == 2: raise KeyError",
            "    assert not hidden()",
            "def test_first(): hidden()['x'] = 1",
            "def test_early_victim(): check()",
            "def test_cleaner(): hidden().clear()",
            bystanders("before", 3),
            "def test_second(): hidden()['x'] = 1; pytest.skip()",
            "def test_other_error(): hidden().setdefault('x', 2)",
            bystanders("after", 3),
            "def test_late_victim(): check()",
        )
    )
    found = triage(suite).tests
    assert blamed(found["test_early_victim"]) == ["test_first"]
    assert blamed(found["test_late_victim"]) == ["test_second"]


def test_three_that_only_crash_it_together_in_order(suite):
    hasten(suite)
    steps = [
        f"def test_{name}(): hidden()['x'] = hidden().get('x', '') + '{name}'" for name in "abc"
    ]
    victim = "def test_victim(): hidden().get('x') == 'abc' and os.abort()"
    suite.write(test_a=module(*steps, bystanders("between", 2), victim, "def test_later(): pass"))
    result = triage(suite)
    entry = result.tests["test_victim"]
    assert blamed(entry) == ["test_a", "test_b", "test_c"] and entry["cause"] == "tests"
    assert (entry["error"]["kind"], result.verdicts["test_later"]) == ("crash", "passed")
    assert "notes" not in entry


def test_a_matter_of_amount_lists_the_largest_holders_first(suite):
    suite.use_fake_gpu(FAKE_GPU_MEMORY=str(8 << 30))
    hasten(suite)
    suite.write(
        test_a=module(
            "import cupy\nkept = []",
            "@pytest.mark.parametrize('mib', [1900, 2600])",
            "def test_keeps(mib): kept.append(cupy.empty(mib << 20, 'u1'))",
            bystanders("between", 3),
            "def test_victim(): cupy.empty(3500 << 20, 'u1')",
        )
    )
    entry = triage(suite).tests["test_victim"]
    assert len(blamed(entry)) == 2 and entry["cause"] == "amount"
    assert entry["error"]["kind"] == "out-of-memory"
    assert [holder["bytes"] >> 20 for holder in entry["holders"]] == [2600, 1900]


@pytest.mark.slow
def test_importing_a_later_file_or_a_siblings_conftest_is_enough(suite):
    hasten(suite)
    suite.write(
        {
            "a/pytest.ini": "[pytest]\npython_functions = none",  # wins, given only files in `a`
            "a/test_a.py": module(
                "def test_x(): assert 'X' not in os.environ",
                "def test_y(): assert 'Y' not in os.environ",
            ),
            "a/test_b.py": module("os.environ['X'] = '1'", bystanders("innocent", 1)),
            "c/conftest.py": module("os.environ['Y'] = '1'"),
            "c/test_c.py": module(bystanders("below", 1)),
        }
    )
    found = triage(suite).tests
    for name, culprit in (("X", "a/test_b.py"), ("Y", "c/conftest.py")):
        entry = found[f"test_{name.lower()}"]
        assert (blamed(entry), entry["cause"]) == ([culprit], "import")
        assert entry["changed"] == [
            {"what": f"env:{name}", "before": None, "after": "1", "proved": True}
        ]
        assert "notes" not in entry and "--gpu-suite" not in entry["reproduce"]
        counts = suite.shell(entry["reproduce"]).counts
        assert counts["failed"] == 1 and "passed" not in counts


def test_an_altered_fixture_whose_parameters_make_pytest_regroup_the_ids(suite):
    hasten(suite)
    suite.write(
        test_a="""
            import pytest
            @pytest.fixture(scope="session")
            def settings(): return {"precision": "high"}
            @pytest.fixture(scope="module", params=["a", "it's $(two) :: words"])
            def size(request): return request.param
            @pytest.fixture
            def precise(settings): assert settings["precision"] == "high"
            def test_lowers(settings, size):
                if size != "a": settings["precision"] = "low"
            def test_victim(precise, size): pass
        """
    )
    entry = triage(suite).tests["test_victim[it's $(two) :: words]"]
    assert entry["culprits"] == ["test_a.py::test_lowers[it's $(two) :: words]"]
    assert any("settings" in change["what"] for change in entry["changed"])
    assert suite.shell(entry["reproduce"]).counts == {"error": 1, "passed": 1}


@pytest.mark.slow
def test_brittle_tests_and_the_test_or_the_conftest_that_they_need(suite):
    hasten(suite)
    suite.write(
        {
            "a/conftest.py": "import builtins\nbuiltins.ready = True",
            "b/conftest.py": "ready",
            "b/test_b.py": "def test_below(): pass",
            "a/test_a.py": module(
                "def test_setter(): hidden()['x'] = 1",
                bystanders("between", 2),
                "def test_needy(): hidden()['x']",
            ),
        }
    )
    result = suite.run()
    assert result.status == 1
    for name, needed in (("test_needy", "test_setter"), ("test_below", "a/conftest.py")):
        entry = result.tests[name]
        assert (entry["verdict"], blamed(entry)) == ("brittle", [needed])
        assert "notes" not in entry and suite.shell(entry["reproduce"]).status in (1, 4)


@pytest.mark.slow
def test_a_hang_is_replayed_with_a_limit_that_follows_its_time(suite):
    hasten(suite)
    suite.write(
        test_a=module(
            "import time",
            "def test_culprit(): os.environ['X'] = '1'",
            "def test_victim(): 'X' in os.environ and time.sleep(600)",
        )
    )
    entry = triage(suite, "--gpu-timeout=4").tests["test_victim"]
    assert (blamed(entry), entry["error"]["kind"]) == (["test_culprit"], "timeout")
    assert "--gpu-timeout=" in entry["reproduce"] and "notes" not in entry


@pytest.mark.slow
def test_a_cause_that_works_only_some_of_the_time_and_never_in_a_fork(suite, tmp_path):
    """Forks share their random state, so all of them can be as unlucky as these."""
    hasten(suite)
    suite.environ["RUNS"] = str(tmp_path / "runs")
    suite.write(
        conftest="import os\nos.environ['LOADED_BY'] = str(os.getpid())",
        test_a=module(
            "def test_culprit():",
            "    if os.environ['LOADED_BY'] == str(os.getpid()):",
            "        with open(os.environ['RUNS'], 'ab') as file:",
            "            hidden()['x'] = file.tell() % 3 != 1",
            "            file.write(b'.')",
            bystanders("between", 1),
            "def test_victim(): assert not hidden().get('x')",
        ),
    )
    entry = triage(suite, "--gpu-jobs=1").tests["test_victim"]
    assert blamed(entry) == ["test_culprit"] and entry["evidence"]["without"]["failed"] == 0
    assert 0 < entry["evidence"]["with"]["failed"] < entry["evidence"]["with"]["runs"]
    assert "--gpu-repeat=" in entry["reproduce"] and "notes" not in entry


@pytest.mark.slow
def test_unseeded_numpy_blames_nobody(suite, tmp_path):
    """The draw is real, and its outcome is not left to it: new draws fail every other time."""
    (draws := tmp_path / "draws").touch()
    suite.write(
        test_a=module(
            "import numpy.random",
            "def test_draws(): numpy.random.random()",
            "def test_chance():",
            "    draw = str(numpy.random.random())",
            f"    with open({str(draws)!r}, 'r+') as file:",
            "        draws = file.read().split()",
            "        print(draw, file=file)",
            "    assert list(dict.fromkeys([*draws, draw])).index(draw) % 2",
        )
    )
    entry = triage(suite).tests["test_chance"]
    assert (entry["verdict"], entry["culprits"], entry["suspects"]) == ("flaky", [], [])


def test_a_cause_on_the_disk_is_told_truthfully_and_left_there(suite):
    suite.write(
        test_a=module(
            "def test_writes(): open('kernel.cache', 'w').close()",
            "def test_reads(): assert not os.path.exists('kernel.cache')",
        )
    )
    entry = triage(suite).tests["test_reads"]
    assert (entry["verdict"], entry["culprits"], entry["cause"]) == ("failed", [], "outside")
    assert "only after the suite ran" in entry["summary"]
    assert (suite.path / "kernel.cache").exists()


@pytest.mark.slow
def test_out_of_time_gives_suspects_and_a_command_that_goes_on(suite):
    hasten(suite)
    suite.write(
        test_a=module(
            "def test_culprit(): os.environ['X'] = '1'",
            "def test_victim(): assert 'X' not in os.environ",
        )
    )
    entry = triage(suite, "--gpu-bisect-time=0.001").tests["test_victim"]
    assert (entry["verdict"], entry["culprits"], entry["confirmed"]) == ("victim", [], False)
    assert "test_a.py::test_culprit" in entry["suspects"]
    assert "Fails after test_a.py::test_culprit." in suite.shell(entry["resume"]).out


# The victim's third run is the search's first. It says so, and lasts until it is stopped.
STALLING = module(
    "import time",
    "def test_culprit(): hidden()['x'] = 1",
    bystanders("between", 3),
    "def test_victim():",
    "    with open(os.environ['RUNS'], 'ab', 0) as file:",
    "        file.write(b'.')",
    "        if file.tell() == 3: time.sleep(600)",
    "    assert not hidden()",
)


def test_ctrl_c_during_the_search_gives_suspects(suite, tmp_path):
    (runs := tmp_path / "runs").touch()
    suite.environ["RUNS"] = str(runs)
    suite.write(test_a=STALLING)
    process = suite.start("pytest", "--gpu-suite", "--gpu-mode=triage", "--gpu-jobs=1")
    while runs.stat().st_size < 3 and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    result = suite.finish(process)
    assert result.status == 2 and result.counts == {"failed": 1, "passed": 4}
    assert "suspects  test_a.py::test_culprit" in result.out
    assert "gpu-suite bisect test_a.py::test_victim --order" in result.out
