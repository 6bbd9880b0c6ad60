"""History through the front door: real runs of ``pytest --gpu-suite``, on a pretend GPU."""

import os
import shutil
import signal
import time

import pytest

import gpu_suite

OPS = """
import os, time
import cupy

kept = []
WORSE = "WORSE" in os.environ

def test_context():
    cupy.zeros(1, "u1")

def test_slows():
    time.sleep(0.15 if WORSE else 0.02)

def test_slow_once():
    if WORSE and not os.path.exists("was slow"):
        open("was slow", "w").close()
        time.sleep(0.3)

def test_leaks():
    array = cupy.zeros(8 << 20, "u1")
    if WORSE:
        kept.append(array)
"""
QUICK = "--gpu-mode=sequence"


@pytest.mark.slow
def test_a_slowdown_and_a_leak_fail_the_build_and_one_slow_execution_does_not(suite):
    suite.use_fake_gpu()
    suite.write(test_ops=OPS)
    first = suite.run(QUICK, "--gpu-fail-on=regression")
    assert first.status == 0

    unknown = suite.run(QUICK, "--gpu-baseline=nope")
    assert unknown.status == 4 and "'nope' is not the id, commit or branch" in unknown.text

    suite.environ["WORSE"] = "1"
    baseline = first.json["run"]["id"]
    second = suite.run(QUICK, "--gpu-fail-on=regression", f"--gpu-baseline={baseline}")
    assert second.status == 1 and set(second.verdicts.values()) == {"passed"}
    found = {(r["nodeid"], r["metric"]): r for r in second.json["regressions"] if r["confirmed"]}
    assert set(found) == {
        ("test_ops.py::test_slows", "call_seconds"),
        ("test_ops.py::test_leaks", "gpu_retained_bytes"),
    }
    assert found["test_ops.py::test_leaks", "gpu_retained_bytes"]["after"] == 8 << 20

    rows = gpu_suite.load(suite.path / ".gpu-suite", phases=["remeasure"]).executions
    assert rows[rows["nodeid"] == "test_ops.py::test_slow_once"]["worker"].nunique() == 5
    compared = suite.command("compare", "--json")
    assert (compared.status, compared.json["regressions"]) == (1, second.json["regressions"])


def test_shards_are_balanced_by_history_and_merge_into_the_whole_suite(suite):
    suite.write(
        test_ops="""
        import time, pytest

        @pytest.mark.parametrize("n", range(5))
        def test(n):
            time.sleep(0.5 * (n == 3))
        """
    )
    whole = suite.run(QUICK, "--gpu-store=history")
    parts = []
    for k in (1, 2):
        shutil.copytree(suite.path / "history", suite.path / f"shard{k}")
        shard = f"--gpu-shard={k}/2", "--gpu-shard-by=test", f"--gpu-store=shard{k}"
        parts.append(sorted(suite.run(QUICK, *shard).tests))
    assert parts == [["test[3]"], ["test[0]", "test[1]", "test[2]", "test[4]"]]

    early = suite.command("merge", "shard2", "--store=history")
    assert early.status == 1
    assert "missing: shard 1/2" in early.out and "test_ops.py::test[3]" in early.out
    assert suite.command("merge", "shard1", "--store=history").status == 0
    frames = gpu_suite.load(suite.path / "history")
    assert frames.runs["complete"].tolist() == [True, True]
    assert frames.tests["nodeid"].value_counts().to_dict() == {
        entry["nodeid"]: 2 for entry in whole.json["tests"]
    }


def test_a_run_that_is_killed_stays_readable(suite):
    suite.write(test_ops="import time\ndef test_first(): pass\ndef test_second(): time.sleep(60)")
    process = suite.start("pytest", "--gpu-suite", start_new_session=True)
    while process.poll() is None:
        if any("test_first" in f.read_text() for f in suite.path.glob(".gpu-suite/*/*.jsonl")):
            os.killpg(process.pid, signal.SIGKILL)
            break
        time.sleep(0.02)
    suite.finish(process)
    frames = gpu_suite.load(suite.path / ".gpu-suite")
    assert frames.runs["complete"].tolist() == [False]
    assert frames.executions["nodeid"].tolist() == ["test_ops.py::test_first"]
