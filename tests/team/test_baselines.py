"""What a run is compared with, and what is done first when time is short."""

import json

import pytest

from gpu_suite import load
from support.repositories import commit, git

GATE = "--gpu-mode=sequence", "--gpu-fail-on=regression"


def test_another_start_method_is_no_regression(suite):
    """A fork does not count the pages of a mapped file that its template has read."""
    suite.write(
        conftest="""
        import mmap
        with open("../weights", "rb") as file:
            WEIGHTS = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        sum(WEIGHTS[::4096])
        """,
        test_it="def test(): pass",
    )
    with open(suite.path.parent / "weights", "wb") as file:
        file.truncate(150 << 20)
    suite.run("--gpu-mode=isolated")
    result = suite.run("--gpu-mode=isolated", "--gpu-start=spawn", "--gpu-fail-on=regression")
    runs = load(suite.path / ".gpu-suite").executions
    assert (result.status, result.json["regressions"]) == (0, [])
    assert list(runs.forked) == [True, False]


def test_a_checkout_that_git_refuses_takes_its_branch_from_ci_and_is_never_the_trunk(suite):
    sha = commit(suite, test_it="def test(): assert False")
    suite.environ |= {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_GLOBAL": "/dev/null"}
    suite.environ["GIT_CONFIG_NOSYSTEM"] = "1"
    unknown = suite.run(*GATE)
    assert unknown.json["run"]["branch"] is None and "safe.directory" in unknown.out
    suite.environ |= {"GITHUB_SHA": sha, "GITHUB_HEAD_REF": "feature"}
    result = suite.run(*GATE)
    assert (result.json["run"]["commit"], result.json["run"]["branch"]) == (sha, "feature")
    assert result.status == 1 and "baseline" not in result.json["run"]


def test_a_time_budget_goes_to_changed_files_and_then_to_recent_findings(suite):
    text = "import os\ndef test(): open('../order', 'a').write(__name__[-1]); assert {}"
    commit(suite, {f"test_{name}.py": text.format(1) for name in "abcd"})
    suite.write(test_b=text.format("'BREAK' not in os.environ"))
    commit(suite)
    suite.environ["BREAK"] = "1"
    assert suite.run("--gpu-mode=sequence").status == 1
    del suite.environ["BREAK"]
    git(suite, "switch", "-qc", "feature")
    commit(suite, test_d=text.format(2))
    suite.write(test_e=text.format(1))
    (order := suite.path.parent / "order").unlink()
    suite.run("--gpu-mode=isolated", "--gpu-time-budget=100", "--gpu-jobs=1")
    assert order.read_text() == "debac"


@pytest.mark.parametrize("broken", ["pyarrow", "pandas", "jinja2"])
@pytest.mark.slow
def test_a_broken_library_costs_no_verdict(suite, tmp_path, broken):
    suite.write({"known.txt": "test_it.py::test_good"})
    suite.write(test_it="def test_good(): pass\ndef test_bad(): assert False")
    suite.run(*GATE)
    suite.write({f"../site/{broken}.py": "raise ImportError('it needs NumPy 2')"})
    suite.environ["PYTHONPATH"] = str(tmp_path / "site")
    options = "--gpu-known=known.txt", "--gpu-time-budget=60", "--gpu-shard=1/1"
    result = suite.run(*options)
    assert (result.status, result.verdicts) == (1, {"test_good": "passed", "test_bad": "failed"})
    assert "FAILED  test_it.py::test_bad" in result.out and "it needs NumPy 2" in result.out
    assert suite.run("-k", "good").status == 0
    assert len(load(suite.path / ".gpu-suite").tests) == 5


@pytest.mark.slow
def test_shards_keep_files_whole_and_an_empty_one_merges(suite, tmp_path):
    suite.write(
        test_big="class TestPair:\n def test_1(s): pass\n def test_2(s): pass\ndef test(): assert 0"
    )

    def shards(name, *args):
        results = [
            suite.run(GATE[0], f"--gpu-shard={k}/2", f"--gpu-store={tmp_path}/{name}", *args)
            for k in (1, 2)
        ]
        return results, [sorted(result.tests) for result in results]

    (first, empty), _ = shards("files")
    assert (len(first.tests), empty.status, empty.tests) == (3, 0, {})
    assert "test_big.py is 100% of the work" in first.out and "--gpu-shard-by class" in first.out
    _, parts = shards("classes", "--gpu-shard-by=class")
    assert parts == [["TestPair::test_1", "TestPair::test_2"], ["test"]]
    merged = suite.command("merge", tmp_path / "files", "--json")
    (joined,) = json.loads(merged.out)["joined"]
    assert (merged.status, joined["complete"], len(joined["findings"])) == (0, True, 1)
    for gate, status in (("failed", 1), ("victim", 0), ("regression", 1), ("fialed", 2)):
        into = f"--store={tmp_path / gate}"
        assert suite.command("merge", tmp_path / "files", into, "--fail-on", gate).status == status
