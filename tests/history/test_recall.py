"""What a run records about itself, what it recalls from earlier ones, and how it is sharded."""

import os
import random
import subprocess

import pytest

from gpu_suite.history import recall
from gpu_suite.history.describe import describe_run
from gpu_suite.history.shards import pick_shard
from support import sample_runs as sample
from support.nights import ran


@pytest.mark.parametrize("seed", range(10))
def test_shards_are_disjoint_cover_the_suite_and_are_balanced(seed):
    pick = random.Random(seed)
    seconds = {f"t{n}": pick.lognormvariate(0, 1) for n in range(pick.choice([3, 40, 300]))}
    nodeids, n = list(seconds), pick.randint(1, 8)
    # Each machine collects in its own order.
    parts = [
        pick_shard(pick.sample(nodeids, len(nodeids)), k + 1, n, seconds, "test").nodeids
        for k in range(n)
    ]
    assert sorted(nodeid for part in parts for nodeid in part) == sorted(nodeids)
    loads = [sum(seconds[nodeid] for nodeid in part) for part in parts]
    assert max(loads) - min(loads) <= max(seconds.values()) + 0.1
    sizes = [len(pick_shard(nodeids, k + 1, n, {}, "test").nodeids) for k in range(n)]
    assert max(sizes) - min(sizes) <= 1


def test_a_shard_that_ends_first_does_not_change_the_split_for_the_others(nights):
    for seconds in (1.0, 9.0, 2.0):
        nights.add(ran("a", seconds), ran("a", 50.0, "isolated"), ran("b", 3.0, "isolated"))
    nights.add(ran("a", 99.0), shard="1/2", times=3)
    assert recall.recorded_seconds(nights.store) == {"a": 2.0, "b": 3.0}


def test_the_last_check_of_each_test_is_recalled(nights):
    nights.add(ran("a", phase="isolated"), ran("b", phase="state"), ran("c"))
    nights.add(ran("a"), ran("b", phase="isolated"), ran("c"))
    first, second = (sample.run_record(night)["started"] for night in (0, 1))
    assert recall.last_checked(nights.store) == {"a": first, "b": second}


def test_the_last_order_is_that_of_the_tests_own_process(nights):
    nights.add(ran("old"), ran("t", position=1))
    odd = "\udcff.py::a"
    nights.add(ran(odd), ran("elsewhere", worker=1), ran("t", position=1), ran("z", position=2))
    damaged = nights.add(ran("t"))
    (nights.store.folder(damaged) / "executions.parquet").write_bytes(b"")
    assert recall.last_order(nights.store, "t") == [odd]
    assert recall.last_order(nights.store, "never") is None


def test_a_run_knows_its_checkout_its_job_and_its_libraries(tmp_path, monkeypatch):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    def checkout():
        run = describe_run(tmp_path)
        return run["commit"], run["branch"], run["dirty"]

    for name in [name for name in os.environ if name.startswith(("GITHUB_", "CI_"))]:
        monkeypatch.delenv(name)
    assert checkout() == (None, None, None)
    (tmp_path / "file").write_text("1")
    git("init", "-qb", "trunk"), git("add", "."), git("commit", "-qm", "a")
    head = git("rev-parse", "HEAD")
    (tmp_path / "untracked").touch()
    assert checkout() == (head, "trunk", False)
    git("checkout", "-q", "--detach")
    (tmp_path / "file").write_text("22")
    monkeypatch.setenv("GITHUB_HEAD_REF", "feature")
    assert checkout() == (head, "feature", True)
    monkeypatch.setenv("CI_JOB_URL", "https://user:secret@ci.example/jobs/7")
    assert describe_run(tmp_path)["ci_url"] == "https://ci.example/jobs/7"
    assert describe_run(tmp_path)["versions"]["pytest"] == pytest.__version__
