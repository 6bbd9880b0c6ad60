"""``gpu-suite report``: which run it shows, where it writes, and what it refuses."""

import json
import re

import pytest

from gpu_suite.commands.main import main
from gpu_suite.history.store import Store
from support import sample_runs as sample


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for night, verdict in enumerate(["passed", "failed", "passed"]):
        row = {"nodeid": "a.py::t", "phase": "sequence", "outcome": verdict, "call_seconds": 0.1}
        run = sample.run_record(night, branch=f"b{night}")
        sample.save(".gpu-suite", run, [sample.entry("a.py::t", verdict)], [row])
    return Store(".gpu-suite")


def title(path):
    return re.search("<title>(.*) · ", path.read_text("utf-8"))[1]


def test_by_default_the_last_run_goes_into_the_store(store, capsys):
    assert main(["report"]) == 0
    assert capsys.readouterr().out == f"{store.path / 'report.html'}\n"
    assert title(store.path / "report.html") == "No findings in 1 test"


@pytest.mark.parametrize("ref", [sample.run_record(1)["id"], sample.commit(1)[:8], "b1"])
def test_a_run_is_chosen_by_id_commit_or_branch(store, tmp_path, ref):
    assert main(["report", ref, "--output", "new/folder/page.html"]) == 0
    assert title(tmp_path / "new/folder/page.html") == "1 finding in 1 test"


def test_an_old_run_is_compared_only_with_the_runs_before_it(store, tmp_path):
    assert main(["report", "b0", "--output", "page.html"]) == 0
    assert "There is no comparable earlier run" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("recorded", [True, False])
def test_recorded_marks_every_page(store, tmp_path, recorded):
    assert main(["report", "--site", "site", *["--recorded"] * recorded]) == 0
    pages = list(tmp_path.glob("site/**/*.html"))
    assert ["Recorded sample" in page.read_text("utf-8") for page in pages] == [recorded] * 4


def test_a_rebuilt_site_drops_its_stale_files_and_no_others(store, tmp_path):
    site = tmp_path / "site"
    assert main(["report", "--site", "site"]) == 0
    mine = [site / "CNAME", site / "runs/mine.html", tmp_path / "outside.html"]
    for path in mine:
        path.write_text("mine")
    manifest = site / "gpu-suite-site.json"
    manifest.write_text(json.dumps([*json.loads(manifest.read_text()), "../outside.html"]))
    store.remove(sample.run_record(0)["id"])
    assert main(["report", "--site", "site"]) == 0
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert len(list(site.glob("runs/2026*"))) == 2
    assert len(list(site.glob("data/*"))) == 1


def test_a_damaged_run_is_named_and_a_killed_one_is_marked(store, tmp_path, capsys):
    damaged = store.folder(sample.run_record(2)["id"]) / "tests.parquet"
    damaged.write_bytes(b"not Parquet")
    journal = store.begin(sample.run_record(3, complete=False))
    journal.add_execution({"nodeid": "a.py::t", "phase": "sequence", "outcome": "passed"})
    assert main(["report", "--site", "site"]) == 0
    assert str(damaged) in capsys.readouterr().err
    assert "This run is incomplete" in (tmp_path / "site/index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--store", "nowhere"], "no store at"),
        (["--store", "empty"], "no readable run"),
        (["--store", "empty", "--site", "site"], "no readable run"),
        (["no-such-run"], "no-such-run"),
        (["b1", "--site", "site"], "add --output"),
        (["--output", "empty"], "empty: Is a directory"),
        (["--site", "index.html"], "index.html"),
        (["--site", "."], "not the page of an earlier site"),
    ],
)
def test_bad_input_is_named(store, tmp_path, capsys, arguments, cause):
    Store("empty").prepare()
    (tmp_path / "index.html").write_text("mine")
    assert main(["report", *arguments]) == 2
    assert cause in capsys.readouterr().err
    assert (tmp_path / "index.html").read_text() == "mine"
