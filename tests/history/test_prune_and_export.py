"""``gpu-suite prune`` and ``gpu-suite export``."""

import csv
import io
import os
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from support import sample_runs as sample
from support.nights import contents, ran


def test_prune_keeps_the_latest_runs_of_each_card(nights, command):
    rare = nights.add(card=sample.A100)
    run_ids = [nights.add() for _ in range(4)]
    before = contents(nights.path)
    words = ["prune", "--keep=2", "--store", nights.path]
    assert command(*words, "--dry-run")[1].splitlines()[:-1] == run_ids[:2]
    assert contents(nights.path) == before
    assert command(*words, "--json")[1]["removed"] == run_ids[:2]
    assert nights.store.run_ids() == [rare, *run_ids[2:]]


def test_prune_by_age_takes_old_damage_and_leftovers_but_nothing_in_use(nights, command):
    def days_ago(days):
        return (datetime.now(UTC) - timedelta(days=days)).isoformat()

    damaged, _, recent = (nights.add(started=days_ago(days)) for days in (40, 31, 29))
    (nights.store.folder(damaged) / "run.json").unlink()
    killed, running = (sample.run_record(n, started=days_ago(50)) for n in (-2, -1))
    nights.store.begin(killed), nights.store.begin(running)
    stale, fresh = nights.path / "runs/.tmp-old", nights.path / "runs/.tmp-new"
    stale.mkdir(), fresh.mkdir()
    for path in (stale, nights.store.journal(killed["id"])):
        os.utime(path, (0, 0))
    assert command("prune", "--older-than=30", "--store", nights.path)[0] == 0
    assert nights.store.run_ids() == [running["id"], recent]
    assert nights.store.leftovers() == [fresh]


@pytest.mark.parametrize("frame", ["runs", "tests", "executions", "kernels"])
def test_both_formats_hold_the_frame(nights, command, frame):
    nights.add(ran("a", gpu_peak_bytes=-5), ran("é"), verdicts={"é": sample.victim("é")}, times=2)
    expected = getattr(nights.load(), frame)
    for name, read in (("new/out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)):
        assert command("export", frame, "-o", name, "--store", nights.path)[0] == 0
        found = read(name)
        assert list(found) == list(expected)
        assert found.isna().to_numpy().tolist() == expected.isna().to_numpy().tolist()
        if frame == "executions":
            assert found["nodeid"].tolist() == ["a", "é"] * 2
            assert found["gpu_peak_bytes"][0] == -5


def test_csv_cells_are_inert(nights, command):
    cells = {
        "=1+1": "'=1+1",
        " +cmd|' /C calc'!A0": "' +cmd|' /C calc'!A0",
        "-2": "'-2",
        "@SUM(A1)": "'@SUM(A1)",
        "\t=1": "\\t=1",
        'a",=1;=2': 'a",=1;=2',
        "a\r\n::error::b": "a\\r\\n::error::b",
        "\x1b[2J\0\udcff": "\\x1b[2J\\x00\\udcff",
    }
    nights.add(ran("older"))
    nights.add(*map(ran, cells))
    status, out, _ = command("export", "--last=1", "--store", nights.path)
    assert status == 0 and len(out.splitlines()) == len(cells) + 1
    assert [row["nodeid"] for row in csv.DictReader(io.StringIO(out))] == list(cells.values())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["prune"], "--keep N"),
        (["prune", "--keep=0"], "1 or more"),
        (["prune", "--older-than=week"], "1 or more"),
        (["export", "--format=parquet"], "--output FILE"),
        (["export", "-o", "."], "Is a directory"),
        (["export", "-o", "/dev/full"], "No space left"),
        (["export", "-o", "/dev/full", "--format=parquet"], "No space left"),
        (["export", "timings"], "executions"),
    ],
)
def test_bad_input_is_named(nights, command, words, cause):
    run_id = nights.add(ran("a"))
    status, _, err = command(*words, "--store", nights.path)
    assert status == 2 and cause in err
    assert nights.store.run_ids() == [run_id]
