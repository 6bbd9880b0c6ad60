"""The store under what happens to real ones: other writers, kills, full disks and damage."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import gpu_suite
from gpu_suite.errors import BadInput
from gpu_suite.history.store import FORMAT, Store
from support import sample_runs as sample
from support.nights import contents, ran, used
from support.scripts import run_script

WRITER = """
import os, sys
from pathlib import Path
from gpu_suite.history import frames
from gpu_suite.history.describe import new_run_id
from gpu_suite.history.store import Store
from datetime import UTC, datetime

def write(path, rows=50):
    store, now = Store(path), datetime.now(UTC)
    store.prepare()
    run = {"id": new_run_id(now), "started": now.isoformat(), "complete": True}
    journal = store.begin(run)
    ids = [os.urandom(20).hex() for _ in range(rows)]
    for nodeid in ids:
        journal.add_execution({"nodeid": nodeid, "phase": "sequence", "seconds": 0.1})
    kept = journal.finish(run, [{"nodeid": nodeid, "verdict": "passed"} for nodeid in ids])
    assert kept.table("executions").num_rows == rows
    return journal.problem
"""
# For each line of input, a child that has paid for no imports writes runs until it is killed.
FORKING_WRITER = """
import warnings
warnings.simplefilter("ignore")
write(sys.argv[1])
for line in sys.stdin:
    if not (pid := os.fork()):
        while True:
            write(sys.argv[1])
    print(pid, flush=True)
    os.waitpid(pid, 0)
    print(flush=True)
"""


def rows_of_finished_runs(frames):
    finished = frames.runs.loc[frames.runs["complete"], "id"]
    return [(frames.executions["run_id"] == run_id).sum() for run_id in finished]


def test_frames_hold_what_was_recorded_and_leave_the_rest_missing(nights):
    nights.add(
        ran("a", 0.5, gpu_peak_bytes=2**53 + 1), ran("b"), verdicts={"b": sample.victim("b")}
    )
    frames = gpu_suite.load(nights.path)
    run = frames.runs.iloc[0]
    assert (run["commit"], run["card"], run["dirty"]) == (sample.commit(0), sample.H100, False)
    assert run["started"] == pd.Timestamp("2026-03-01 02:17Z")
    assert run["versions"]["cupy"] == "14.2.0"
    assert frames.tests["culprits"].tolist() == [[], [sample.CULPRIT]]
    assert frames.tests["error"][1]["code"] == 701
    assert frames.executions["gpu_peak_bytes"].tolist() == [2**53 + 1, pd.NA]
    assert frames.executions["cpu_seconds"].isna().all()
    assert frames.kernels.empty
    for name in ("runs", "tests", "executions", "kernels"):
        pd.testing.assert_frame_equal(getattr(frames, name), getattr(nights.frames, name))


def test_any_text_can_be_stored(nights):
    text = "nul\0 \udcff \ud800 \U0001f600 \x1b[31m"
    nights.add(ran(text), verdicts={text: sample.entry(text, notes=[text])}, branch=text)
    frames, shown = nights.load(), "nul\0 \\udcff \\ud800 \U0001f600 \x1b[31m"
    assert (frames.tests["nodeid"][0], frames.tests["notes"][0]) == (shown, [shown])
    assert frames.runs["branch"][0] == shown


def test_a_seed_too_large_for_a_column_costs_no_run(nights):
    nights.add(seed=10**30)
    assert nights.load().runs["seed"].isna().tolist() == [True]


def test_load_reads_only_what_is_asked_for(nights):
    first = nights.add(ran("a"), ran("a", phase="isolated"))
    last = nights.add(ran("a"), times=2)
    assert nights.load(last=1).runs["id"].tolist() == [last]
    frames = nights.load(
        runs=[first], columns={"executions": ["seconds"], "tests": []}, phases=["isolated"]
    )
    assert frames.executions.to_numpy().tolist() == [[first, "a", "isolated", 0.1]]
    assert frames.tests.empty
    for options, cause in [
        ({"runs": ["x"]}, "no run 'x'"),
        ({"columns": {"tests": ["colour"]}}, "no column 'colour'"),
        ({"columns": {"runs": []}}, "not for 'runs'"),
        ({"last": -1}, "cannot be -1"),
    ]:
        with pytest.raises(BadInput, match=cause):
            nights.load(**options)


def test_a_mistyped_path_is_not_an_empty_history(tmp_path):
    with pytest.raises(BadInput, match="no store at"):
        gpu_suite.load(tmp_path / "typo")
    Store(tmp_path / "new").prepare()
    assert "verdict" in gpu_suite.load(tmp_path / "new").tests


def test_a_store_ignores_itself_in_git_but_never_a_folder_of_other_files(tmp_path):
    Store(tmp_path / "own").prepare()
    assert (tmp_path / "own/.gitignore").read_text() == "*\n"
    Store(tmp_path).prepare()
    assert not (tmp_path / ".gitignore").exists()


def test_writers_at_the_same_time_lose_nothing_and_a_reader_sees_no_damage(tmp_path):
    script = WRITER + (
        "children = [os.fork() or os._exit(any([write(sys.argv[1]) for _ in range(8)]))"
        " for _ in range(4)]\n"
        "sys.exit(any(os.waitpid(pid, 0)[1] for pid in children))"
    )
    store = Store(tmp_path / "store")
    with subprocess.Popen([sys.executable, "-c", script, store.path]) as writers:
        while writers.poll() is None:
            if store.exists():
                frames = gpu_suite.load(store, last=6, warn=False)
                assert frames.problems == []
                assert set(rows_of_finished_runs(frames)) <= {50}
            time.sleep(0.01)
    assert writers.returncode == 0
    assert rows_of_finished_runs(gpu_suite.load(store)) == [50] * 32
    assert not store.leftovers() and not os.listdir(store.path / "journals")


def test_a_kill_at_any_moment_leaves_every_earlier_run_whole(tmp_path):
    store, pause = Store(tmp_path / "store"), random.Random(1)
    command = [sys.executable, "-c", WRITER + FORKING_WRITER, store.path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as host:
        for _ in range(20):
            before = {
                k: v for run in store.finished_ids() for k, v in contents(store.folder(run)).items()
            }
            host.stdin.write(b"\n")
            pid = int(host.stdout.readline())
            time.sleep(pause.uniform(0, 0.03))
            os.kill(pid, signal.SIGKILL)
            host.stdout.readline()
            assert all(path.read_bytes() == data for path, data in before.items())
    frames = gpu_suite.load(store, warn=False)
    assert frames.problems == []
    assert set(rows_of_finished_runs(frames)) == {50}
    assert not frames.runs["complete"].all()


def test_a_journal_cut_at_any_byte_is_an_incomplete_run_or_none(nights):
    nights.store.prepare()
    run = sample.run_record()
    journal = nights.store.begin(run)
    journal.add_execution(ran("a"))
    journal.add_test(sample.entry("a", "unresolved"))
    journal.add_test(sample.entry("a", "flaky"))
    path = nights.store.journal(run["id"])
    data = path.read_bytes()
    assert nights.load().tests["verdict"].tolist() == ["unresolved", "flaky"]
    for size in range(0, len(data), 17):
        path.write_bytes(data[:size])
        frames, lines = nights.load(warn=False), data[:size].count(b"\n")
        assert [run["complete"] for run, _ in frames.stored] == [False] * (lines > 0)
        assert frames.table("executions").num_rows == (lines > 1)


def test_a_full_disk_costs_only_the_run_that_meets_it(nights):
    nights.add(ran("a"), times=2)
    before = contents(nights.path)
    out = run_script(
        WRITER,
        f"""
        import resource
        for room in (10, 3000):  # less than a journal's first line, and part of a journal
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
            print(write({str(nights.path)!r}, 500))
        """,
    )
    assert out.count(f"could not save the run in {nights.path}: File too large") == 2
    assert before.items() <= contents(nights.path).items()
    assert sorted(nights.load().runs["complete"]) == [False, True, True]
    assert not nights.store.leftovers()


def flipped(data):
    at = len(data) // 20
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


def with_field(**fields):
    return lambda data: json.dumps(json.loads(data) | fields).encode()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("tests.parquet", lambda data: b""),
        ("tests.parquet", lambda data: data[:-30]),
        ("executions.parquet", flipped),
        ("executions.parquet", None),
        ("run.json", None),
        ("run.json", lambda data: data[:40]),
        ("run.json", lambda data: b"[]"),
        ("run.json", with_field(started="yesterday")),
        ("run.json", with_field(commit=7)),
        ("run.json", with_field(shard="two")),
        ("run.json", with_field(devices=[{}])),
        ("run.json", with_field(versions={"cupy": [14]})),
        ("run.json", with_field(not_run=[{}])),
    ],
)
def test_a_damaged_file_is_named_and_its_run_skipped(nights, command, name, damage):
    rows = [ran(f"{random.Random(n).random()}") for n in range(200)]
    first, middle, last = (nights.add(*rows) for _ in range(3))
    path = nights.store.folder(middle) / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.warns(UserWarning, match=f"{middle}/{name} is damaged"):
        assert nights.load().runs["id"].tolist() == [first, last]
    status, answer, err = command("compare", "--store", nights.path, "--json")
    assert (status, answer["baseline"]) == (0, [first])
    assert str(path) in err
    assert command("compare", middle, "--store", nights.path)[0] == 2


def test_no_odd_value_in_a_record_or_a_journal_ends_in_a_traceback(nights, command):
    def places(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    pick = random.Random(0)
    nights.add(ran("a"))
    run = sample.run_record(1, shard="1/2", suite_size=1, not_run=[{"what": "a", "reason": "b"}])
    for number in range(40):
        lines = [["run", run], ["executions", used("a")], ["tests", sample.entry("a", "failed")]]
        lines = json.loads(json.dumps(lines))
        holder, key = pick.choice(list(places(lines)))
        holder[key] = pick.choice([None, "", "n/a", -1, 1.5, 2**70, True, [], {}, [None], {"a": 1}])
        nights.store.add_journal(run["id"], "".join(f"{json.dumps(x)}\n" for x in lines).encode())
        assert command("compare", "--store", nights.path)[0] in (0, 1), lines
        assert command("merge", nights.path, "--store", f"copy{number}")[0] in (0, 1), lines
        assert len(nights.load(warn=False).runs) in (1, 2)


@pytest.mark.parametrize(
    "words", [["compare"], ["prune", "--keep=1"], ["export"], ["merge", "other"], ["report"]]
)
def test_a_newer_store_is_refused_and_left_untouched(nights, command, words):
    nights.add(ran("a"), times=2)
    shutil.copytree(nights.path, "other")
    (nights.path / "store.json").write_text(json.dumps({"format": FORMAT + 1}))
    before = contents(nights.path)
    status, _, err = command(*words, "--store", nights.path)
    assert status == 2 and "newer" in err and "Upgrade" in err
    assert command("merge", nights.path, "--store", "other")[0] == 2
    for use in (nights.store.prepare, nights.load):
        with pytest.raises(BadInput, match="newer"):
            use()
    assert contents(nights.path) == before


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_store_of_every_format_is_still_read(command, version):
    """Each holds two runs and one that was killed, written by the version that brought it."""
    store = shutil.copytree(Path(__file__).parent / "stores" / f"format-{version}", "store")
    frames = gpu_suite.load(store)
    assert frames.runs["complete"].tolist() == [True, True, False]
    assert frames.tests["verdict"].tolist() == ["passed", "passed", "passed", "victim", "passed"]
    assert frames.tests["evidence"][3]["with"] == {"failed": 8, "runs": 8}
    assert frames.executions["gpu_retained_bytes"].tolist() == [0, 0, 2**26, 0, 0]
    assert frames.kernels["registers"].tolist() == [40, 48]
    _, answer, _ = command("compare", *frames.runs["id"][:2], "--store", store, "--json")
    metrics = {each["metric"] for each in answer["regressions"]}
    assert metrics == {"verdict", "gpu_retained_bytes", "gpu_peak_bytes", "registers"}
    assert command("report", "--store", store, "--site", "site")[0] == 0
