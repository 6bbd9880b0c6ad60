"""Whatever a trial saw is in the result, and nothing is claimed that the runs do not show."""

import pytest

from support.hasty import hasten

COUNTING = """
    import os
    def test_it():
        with open("count", "a") as file:
            file.write(".")
        run = os.path.getsize("count")
        assert {}
"""


def test_one_failure_with_nothing_beside_it_is_a_finding(suite):
    hasten(suite)
    suite.write(test_a=COUNTING.format("run != 2"))
    result = suite.run("--gpu-jobs=1")
    assert (result.status, result.verdicts) == (1, {"test_it": "flaky"})
    assert result.tests["test_it"]["evidence"]["alone"]["failed"] == 1
    assert "beside" not in result.out


def test_bisect_tells_of_a_first_failure(suite):
    hasten(suite)
    suite.write(test_a=COUNTING.format("run != 1"))
    result = suite.command("bisect", "test_a.py::test_it", "--json")
    assert (result.status, result.json["verdict"]) == (1, "flaky")
    assert "Failed at first" in result.json["summary"]


def test_an_outcome_that_changes_for_good_is_not_put_down_to_chance(suite):
    hasten(suite)
    suite.write(test_a=COUNTING.format("run < 3"))
    entry = suite.run("--gpu-states=gc-storm").tests["test_it"]
    assert entry["verdict"] == "unresolved" and "changed for good" in entry["summary"]


def test_coin_flips_make_no_victim(suite):
    cases = "@pytest.mark.parametrize('n', range(40))\ndef test(n): assert os.urandom(1)[0] % 2"
    suite.write(test_a=f"import os, pytest\n{cases}")
    result = suite.run("--gpu-mode=triage", "--gpu-bisect-time=2")
    assert result.status == 1 and "victim" not in result.verdicts.values()


def test_generated_code_fails_in_the_same_way_in_every_folder(suite):
    hasten(suite)
    suite.write(
        test_a="""
        import os, runpy

        def test_polluter(): os.environ["WIDE"] = "1"

        def test_victim(tmp_path):
            code = tmp_path / f"k{os.getpid()}.py"
            code.write_text(f"import os; 'WIDE' in os.environ and {os.getpid()} / 0")
            runpy.run_path(str(code))
        """
    )
    entry = suite.run("--gpu-mode=triage").tests["test_victim"]
    assert entry["culprits"] == ["test_a.py::test_polluter"]


@pytest.mark.slow
def test_garbage_that_breaks_whichever_test_meets_the_collector(suite):
    hasten(suite)
    suite.write(
        {"pytest.ini": "[pytest]\nfilterwarnings = error"},
        test_a="""
        import gc

        def test_litters():
            cycle = [open(__file__)]
            cycle.append(cycle)
            gc.collect()

        def test_between(): pass
        def test_unlucky(): pass
        """,
    )
    answer = suite.command("bisect", "test_a.py::test_unlucky", "--json").json
    assert (answer["verdict"], answer["culprits"]) == ("victim", ["test_a.py::test_litters"])
    assert "garbage collector" in str(answer["notes"]) and "UnboundLocalError" not in str(answer)
    assert "gc:enabled" not in str(answer["changed"])
    if pytest.version_tuple >= (8, 4):  # older ones do not collect garbage at the end
        assert suite.shell(answer["reproduce"]).status


def test_another_tests_failure_is_in_the_answer(suite):
    hasten(suite)
    suite.write(test_a="def test_other(): raise KeyError('odd')\ndef test_it(): pass")
    result = suite.command("bisect", "test_a.py::test_it", "--gpu-states=cold-start")
    assert "test_a.py::test_other failed in 3 of 3 runs: KeyError: 'odd'" in result.out


@pytest.mark.slow
def test_a_command_that_passed_is_not_printed(suite):
    hasten(suite)
    suite.write(
        test_a="""
        import os

        def test_polluter(): os.environ["X"] = "1"
        def test_victim(): assert "X" not in os.environ or "PYTEST_ADDOPTS" in os.environ
        """
    )
    entry = suite.run("--gpu-mode=triage").tests["test_victim"]
    assert entry["confirmed"] and entry["reproduce"] is None
    assert "no command" in entry["notes"][0]


def test_only_a_sample_of_tests_with_one_error_is_isolated(suite):
    suite.write(
        lib="def work(): return {}['gone']",
        test_a="import lib\n"
        + "".join(f"def test_{n}(): lib.work(), {n}\n" for n in range(6))
        + "def test_other(): 1 / 0",
    )
    result = suite.run("--gpu-mode=triage", "--gpu-sample-failures=2")
    assert list(result.verdicts.values()) == ["failed"] * 2 + ["unresolved"] * 4 + ["failed"]
    assert "--gpu-sample-failures" in result.tests["test_5"]["summary"]


@pytest.mark.parametrize("jobs", [1, 4])
@pytest.mark.slow
def test_replays_that_disturb_each_other_still_find_the_culprit(suite, jobs):
    hasten(suite)
    suite.write(
        sharing="""
        import contextlib, os, time

        def take():
            with contextlib.suppress(FileExistsError):
                os.mkdir("taken")
                time.sleep(0.3)
                os.rmdir("taken")
                return True
        """,
        test_a="""
        import os, sharing

        def test_polluter(): os.environ["X"] = "1"
        def test_victim(): assert sharing.take() and "X" not in os.environ
        """,
    )
    result = suite.run("--gpu-mode=triage", f"--gpu-jobs={jobs}")
    assert result.tests["test_victim"]["culprits"] == ["test_a.py::test_polluter"]
    assert "probably broken by test_a.py::test_polluter (not confirmed yet)" in result.out


@pytest.mark.slow
def test_tests_that_need_one_set_up_share_its_confirmation(suite):
    needy = "".join(f"def test_{n}(): assert READY, {n}\n" for n in range(3))
    suite.write(test_a=f"READY = []\ndef test_set_up(): READY.append(1)\n{needy}")
    result = suite.run()
    assert {tuple(result.tests[f"test_{n}"]["culprits"]) for n in range(3)} == {
        ("test_a.py::test_set_up",)
    }
    assert result.json["cost"]["processes"] < 68  # a series for each would take 32 more
