"""Every shape of cause, through `pytest --gpu-suite`."""

import signal
import time

import pytest

CERTAIN = {"with": {"failed": 8, "runs": 8}, "without": {"failed": 0, "runs": 8}}


def bystanders(name, number=6):
    return f"""
@pytest.mark.parametrize("n", range({number}))
def test_{name}(n): pass
"""


def module(*parts):
    # `hidden` is in no module of the project, so the probes give no hint of what is put there.
    head = "import os, pytest, builtins\nhidden = vars(builtins).setdefault('hidden', {})\n"
    return "\n".join([head, *parts])


def triage(suite, *args):
    return suite.run("--gpu-mode=triage", *args)


def blamed(entry):
    assert entry["confirmed"], entry
    return [culprit.rpartition("::")[2] for culprit in entry["culprits"]]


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
            def test_victim(n): assert ops.BLOCK == 256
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
    assert result.json["cost"]["processes"] < 200  # a search for each would take over 800
    assert entry["reproduce"] == "pytest test_a.py::test_tuning 'test_b.py::test_victim[49]'"
    assert suite.shell(entry["reproduce"]).counts == {"failed": 2}


def test_the_culprit_is_the_one_whose_effect_no_cleaner_undid(suite):
    suite.write(
        test_a=module(
            "def test_undone(): hidden['x'] = 1",
            "def test_cleaner(): hidden.clear()",
            bystanders("before", 3),
            "def test_culprit(): hidden['x'] = 1",
            bystanders("after", 12),
            "def test_victim(): assert not hidden",
        )
    )
    assert blamed(triage(suite).tests["test_victim"]) == ["test_culprit"]


def test_three_that_only_break_it_together_in_order(suite):
    steps = [
        f"def test_{name}(): hidden['x'] = hidden.get('x', '') + '{name}'\n"
        + bystanders(name * 2, 3)
        for name in "abc"
    ]
    suite.write(test_a=module(*steps, "def test_victim(): assert hidden.get('x') != 'abc'"))
    entry = triage(suite).tests["test_victim"]
    assert blamed(entry) == ["test_a", "test_b", "test_c"] and entry["cause"] == "tests"


def test_a_matter_of_amount_lists_the_largest_holders_first(suite):
    suite.use_fake_gpu(FAKE_GPU_MEMORY=str(8 << 30))
    suite.write(
        test_a=module(
            "import cupy\nkept = []",
            "@pytest.mark.parametrize('mib', [900, 1500, 1000, 1100])",
            "def test_keeps(mib): kept.append(cupy.empty(mib << 20, 'u1'))",
            bystanders("between", 3),
            "def test_victim(): cupy.empty(3500 << 20, 'u1')",
        )
    )
    entry = triage(suite).tests["test_victim"]
    assert len(blamed(entry)) == 4 and entry["cause"] == "amount"
    assert entry["error"]["kind"] == "out-of-memory"
    assert [holder["bytes"] >> 20 for holder in entry["holders"]] == [1500, 1100, 1000, 900]


def test_importing_a_later_file_is_enough(suite):
    suite.write(
        test_a=module(bystanders("before", 2), "def test_victim(): assert 'X' not in os.environ"),
        test_b=module(bystanders("other", 1)),
        test_c=module("os.environ['X'] = '1'", bystanders("innocent", 1)),
    )
    entry = triage(suite).tests["test_victim"]
    assert (blamed(entry), entry["cause"]) == (["test_c.py"], "import")
    assert entry["changed"] == [{"what": "env:X", "before": None, "after": "1"}]
    assert suite.shell(entry["reproduce"]).counts == {"failed": 1, "deselected": 1}


def test_an_altered_fixture_whose_parameters_make_pytest_regroup_the_ids(suite):
    suite.write(
        test_a="""
            import pytest
            @pytest.fixture(scope="session")
            def settings(): return {"precision": "high"}
            @pytest.fixture(scope="module", params=[1, 2])
            def size(request): return request.param
            def test_lowers(settings, size):
                if size == 2: settings["precision"] = "low"
            def test_victim(settings, size): assert settings["precision"] == "high"
        """
    )
    entry = triage(suite).tests["test_victim[2]"]
    assert blamed(entry) == ["test_lowers[2]"]
    assert any("settings" in change["what"] for change in entry["changed"])
    assert suite.shell(entry["reproduce"]).counts == {"failed": 1, "passed": 1}


def test_a_brittle_test_and_the_one_it_needs(suite):
    suite.write(
        test_a=module(
            "def test_setter(): hidden['x'] = 1",
            bystanders("between"),
            "def test_needy(): hidden['x']",
        )
    )
    result = suite.run()
    entry = result.tests["test_needy"]
    assert (result.status, entry["verdict"], blamed(entry)) == (1, "brittle", ["test_setter"])
    assert suite.shell(entry["reproduce"]).counts == {"failed": 1}


@pytest.mark.parametrize(
    ("harm", "kind"), [("os.abort()", "crash"), ("time.sleep(600)", "timeout")]
)
def test_a_victim_that_raises_nothing(suite, harm, kind):
    suite.write(
        test_a=module(
            "import time",
            "def test_culprit(): os.environ['X'] = '1'",
            bystanders("between", 2),
            f"def test_victim(): 'X' in os.environ and {harm}",
            "def test_later(): pass",
        )
    )
    result = triage(suite, "--gpu-timeout=1")
    entry = result.tests["test_victim"]
    assert (blamed(entry), entry["error"]["kind"]) == (["test_culprit"], kind)
    assert result.verdicts["test_later"] == "passed" and "notes" not in entry


def test_a_different_error_is_not_the_same_failure(suite):
    suite.write(
        test_a=module(
            "def test_culprit(): hidden['x'] = 1",
            "def test_other(): hidden.setdefault('x', 2)",
            "def test_victim():",
            "    if hidden.get('x') == 2: raise KeyError",
            "    assert not hidden",
        )
    )
    assert blamed(triage(suite).tests["test_victim"]) == ["test_culprit"]


# Chance that a test can count on: a draw from a fixed series, whichever process asks.
DRAW = """
import random
def draw():
    with open(os.environ["DRAWS"], "ab") as file:
        file.write(b".")
        return random.Random(file.tell()).random()
"""


def test_a_cause_that_works_only_some_of_the_time(suite, tmp_path):
    suite.environ["DRAWS"] = str(tmp_path / "draws")
    suite.write(
        test_a=module(
            DRAW,
            "def test_culprit(): hidden['x'] = draw() < 0.7",
            bystanders("between", 1),
            "def test_victim(): assert not hidden.get('x')",
        )
    )
    entry = triage(suite).tests["test_victim"]
    assert blamed(entry) == ["test_culprit"] and entry["evidence"]["without"]["failed"] == 0
    assert 0 < entry["evidence"]["with"]["failed"] < entry["evidence"]["with"]["runs"]


def test_unseeded_numpy_blames_nobody(suite):
    suite.write(
        test_a=module(
            "import numpy.random",
            "def test_draws(): numpy.random.random()",
            "@pytest.mark.parametrize('n', range(2))",
            "def test_chance(n): assert numpy.random.random() < 0.5",
        )
    )
    result = triage(suite, "--gpu-repeat=8")
    found = [entry for entry in result.tests.values() if entry["verdict"] != "passed"]
    assert "flaky" in {entry["verdict"] for entry in found}
    assert not any(entry["culprits"] or entry["verdict"] == "victim" for entry in found)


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


SLOW_SEARCH = module(
    "import time",
    "def test_culprit(): hidden['x'] = 1",
    "@pytest.mark.parametrize('n', range(16))",
    "def test_slow(n): time.sleep(0.03)",
    "def test_victim():",
    "    with open(os.environ['RUNS'], 'ab') as file: file.write(b'.')",
    "    assert not hidden",
)


def test_out_of_time_gives_suspects_and_a_command_that_goes_on(suite, tmp_path):
    suite.environ["RUNS"] = str(tmp_path / "runs")
    suite.write(test_a=SLOW_SEARCH)
    entry = triage(suite, "--gpu-bisect-time=0.5").tests["test_victim"]
    assert (entry["verdict"], entry["culprits"], entry["confirmed"]) == ("victim", [], False)
    assert "test_a.py::test_culprit" in entry["suspects"]
    assert "Fails after test_a.py::test_culprit." in suite.shell(entry["resume"]).out


def test_ctrl_c_during_the_search_gives_suspects(suite, tmp_path):
    runs = tmp_path / "runs"
    runs.touch()
    suite.environ["RUNS"] = str(runs)
    suite.write(test_a=SLOW_SEARCH)
    process = suite.start("pytest", "--gpu-suite", "--gpu-mode=triage")
    while runs.stat().st_size < 4 and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    result = suite.finish(process)
    assert result.status == 2 and result.counts == {"failed": 1, "passed": 17}
    assert "suspects  test_a.py::test_culprit" in result.out
    assert "gpu-suite bisect test_a.py::test_victim --order" in result.out
