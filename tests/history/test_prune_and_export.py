"""``gpu-suite prune`` and ``gpu-suite export``."""

import csv
import io
import json
import os
import shutil
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from gpu_suite.files import temporary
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
    stale, fresh = (temporary(nights.path / "runs") for _ in range(2))
    stale.mkdir(), fresh.mkdir()
    for path in (stale, nights.store.journal(killed["id"])):
        os.utime(path, (0, 0))
    assert command("prune", "--older-than=30", "--store", nights.path)[0] == 0
    assert nights.store.run_ids() == [running["id"], recent]
    assert nights.store.leftovers() == [fresh]


def test_what_a_user_keeps_in_the_store_is_no_run_and_stays(nights, command, tmp_path):
    runs, like_ours = nights.path / "runs", "20200101-000000-000000-abc"
    mine = {
        "runs/2025-11-02-baseline/model.ckpt": "mine",
        f"runs/{like_ours}0/run.json": json.dumps({"id": f"{like_ours}0", "started": "2020-01-01"}),
        f"runs/{like_ours}1/run.json": "{",
        f"runs/{like_ours}1/tests.parquet": "mine",
        f"runs/{like_ours}1/executions.parquet": "mine",
        f"runs/{like_ours}2": "a file",
        f"journals/{like_ours}3.jsonl": '{"loss": 0.1}\n',
        f"journals/{like_ours}4.jsonl/notes": "mine",
        "runs/.tmp-mine/notes": "mine",
        "runs/.tmp-0123456789abcdef/notes": "mine",
        "journals/.tmp-1": "mine",
    }
    for name, text in mine.items():
        (nights.path / name).parent.mkdir(parents=True, exist_ok=True)
        (nights.path / name).write_text(text)
    old, middle, last = (nights.add(ran("a")) for _ in range(3))
    assert not (nights.path / ".gitignore").exists()
    shutil.copytree(runs / old, runs / f"{like_ours}5")
    command("export", "-o", runs / f"{like_ours}6/tests.parquet", "--store", nights.path)
    for path in nights.path.rglob("*"):
        os.utime(path, (0, 0))
    expected = {k: v for k, v in contents(nights.path).items() if k.parent.name != old}

    status, answer, err = command("prune", "--keep=2", "--store", nights.path, "--json")
    assert (status, answer["removed"], answer["kept"], err) == (0, [old], 2, "")
    assert contents(nights.path) == expected
    assert command("merge", nights.path, "--store=all", "--json")[1]["added"] == [middle, last]
    for words in (["compare"], ["report", "--site=site"], ["export"], ["merge"]):
        assert command(*words, "--store", nights.path)[::2] == (0, "")


def test_a_users_files_in_a_run_outlive_it_and_let_it_come_back(nights, command):
    old, last = nights.add(ran("a")), nights.add(ran("a"))
    folder = nights.store.folder(old)
    (folder / "shards").mkdir()
    mine = {folder / "notes.txt": b"why", folder / "shards/0.bin": b"weights"}
    for path, data in mine.items():
        path.write_bytes(data)
    assert command("merge", nights.path, "--store=copy", "--json")[1]["added"] == [old, last]
    assert command("prune", "--keep=1", "--store", nights.path, "--json")[1]["removed"] == [old]
    assert contents(folder) == mine
    assert (nights.load().runs["id"].tolist(), nights.load().problems) == ([last], [])
    assert command("merge", "copy", "--store", nights.path, "--json")[1]["added"] == [old]
    assert nights.load().runs["id"].tolist() == [old, last]
    assert mine.items() <= contents(folder).items()


def test_prune_follows_no_link(nights, command, tmp_path):
    linked, old, last = (nights.add(ran("a")) for _ in range(3))
    archive = nights.store.folder(linked).rename(tmp_path / "archive")
    for link in ("runs/" + linked, f"runs/{old}/shards", "runs/.tmp-0123456789abcdef"):
        (nights.path / link).symlink_to(archive)
    os.utime(archive, (0, 0))
    before = contents(archive)
    assert command("prune", "--keep=1", "--store", nights.path, "--json")[1]["removed"] == [old]
    assert contents(archive) == before
    assert nights.load().runs["id"].tolist() == [linked, last]


@pytest.mark.parametrize("name", ["run.json", "tests.parquet", "executions.parquet"])
def test_a_damaged_run_is_not_one_of_those_to_keep(nights, command, name):
    old, readable, damaged = (nights.add(ran("a")) for _ in range(3))
    os.truncate(nights.store.folder(damaged) / name, 100)
    _, answer, err = command("prune", "--keep=1", "--store", nights.path, "--json")
    assert answer["removed"] == [old] and f"{damaged}/{name} is damaged" in err
    assert nights.load(warn=False).runs["id"].tolist() == [readable]
    last = nights.add(ran("a"), times=2)
    command("prune", "--keep=1", "--store", nights.path)
    assert os.listdir(nights.path / "runs") == [last]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["export", "-o", "out/a.csv"], "a.csv"),
        (["report", "--output", "out/a.html"], "a.html"),
        (["report", "--site", "out"], "index.html"),
    ],
)
def test_a_reader_of_an_output_keeps_the_old_one_whole(nights, command, tmp_path, words, name):
    nights.add(ran("a"))
    command(*words, "--store", nights.path)
    path = tmp_path / "out" / name
    old = path.read_bytes()
    nights.add(ran("b"))
    with path.open("rb") as reader:
        assert command(*words, "--store", nights.path)[0] == 0
        assert reader.read() == old != path.read_bytes()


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
