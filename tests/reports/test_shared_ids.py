"""Tests that share an id: each is shown and counted, and a pass hides no finding."""

import pytest
from playwright.sync_api import expect

from gpu_suite import load
from gpu_suite.commands.main import main
from gpu_suite.history.store import Store
from gpu_suite_reports import render_annotations, render_summary
from support import sample_runs as sample
from support.nights import ran

ID = "a.py::test_op"
PASSED, FAILED = sample.entry(ID), sample.entry(ID, "failed", error=sample.error("Boom"))


@pytest.mark.parametrize("step", [1, -1])
def test_both_are_shown_and_the_finding_stands(visitor, tmp_path, step):
    store, run = tmp_path / "store", sample.run_record(1)
    sample.save(store, sample.run_record(0), [PASSED, PASSED])
    rows = [ran(ID, 2.0), ran(ID, 3.0, outcome="failed")][::step]
    rows += [ran(ID, phase="isolated", outcome="failed"), ran(ID, phase="isolated")]
    frames = sample.save(store, run, [PASSED, FAILED][::step], rows)
    assert "1 finding in 2 tests" in render_summary(frames, run["id"])
    assert [line[:7] for line in render_annotations(frames, run["id"])] == ["::error"]

    assert (
        main(["report", f"--store={store}", f"--site={tmp_path}", f"--output={store}/r.html"]) == 0
    )
    page = visitor.open(store / "r.html")
    cells = [row.split() for row in page.locator("#tests tbody tr").all_inner_texts()]
    assert [row[:3] for row in cells] == [[ID, "failed", "3"], [ID, "passed", "2"]]
    page.locator("#tests tbody a").last.click()
    parts = page.locator("#test .body").inner_text().lower().split("with this id")[1:][::step]
    assert [("boom" in part, "failed" in part) for part in parts] == [(False, False), (True, True)]
    expect(visitor.open(tmp_path / "index.html").locator("h1")).to_have_text("1 test broke")


@pytest.mark.slow
def test_a_killed_run_shows_the_failure_that_got_no_verdict(tmp_path):
    Store(tmp_path).prepare()
    journal = Store(tmp_path).begin(run := sample.run_record())
    journal.add_execution(ran(ID))
    journal.add_test(PASSED)
    journal.add_execution(ran(ID, outcome="failed"))
    assert "1 not-run · 1 passed" in render_summary(load(tmp_path), run["id"])
