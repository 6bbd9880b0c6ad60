"""What the job summary and the annotations say, and that they keep within GitHub's limits."""

import subprocess
import sys

import pytest

from gpu_suite_reports import render_annotations, render_summary
from support import sample_runs as sample
from support.sample_runs import CULPRIT, VICTIM


@pytest.fixture
def saved(tmp_path):
    def save(entries, **fields):
        run = sample.run_record(**fields)
        return sample.save(tmp_path, run, entries), run["id"]

    return save


def slower(nodeid, confirmed=True):
    figures = {"metric": "call_seconds", "before": 0.01, "after": 0.015}
    return {"nodeid": nodeid, "confirmed": confirmed, **figures}


def test_the_summary_tells_cause_command_regression_and_what_was_not_run(saved):
    not_run = [{"what": what, "reason": "needs a GPU"} for what in ("blocking", "few-sms")]
    run = saved([sample.victim(), sample.entry("a.py::b")], not_run=not_run)
    summary = render_summary(*run, {"regressions": [slower("a.py::b")]})
    assert summary.startswith("## gpu-suite: 1 finding and 1 regression in 2 tests\n")
    assert f"### Broken by `{CULPRIT}` (victim)" in summary
    assert f"```sh\n{sample.victim()['reproduce']}\n```" in summary
    assert "- `a.py::b`: `time: 10 ms → 15 ms (+50%)`" in summary
    assert "- `blocking, few-sms`: `needs a GPU`" in summary


def test_an_annotation_points_at_the_failing_line(saved):
    (line,) = render_annotations(*saved([sample.victim()]), prefix="python/")
    head, message = line[2:].split("::", 1)
    assert head.startswith("error file=python/ops/test_residual.py,line=41,title=victim%3A ")
    assert CULPRIT in message
    assert message.endswith(f"%0AReproduce: pytest {CULPRIT} '{VICTIM}'")


def test_an_annotation_finds_the_line_of_a_crash(saved):
    stack = '  File "/lib/cupy/core.py", line 9 in launch\n  File "/ci/ops/a.py", line 16 in test'
    (line,) = render_annotations(*saved([sample.entry("ops/a.py::test", "failed", details=stack)]))
    assert line.startswith("::error file=ops/a.py,line=16,")


def test_quarantine_and_suspicion_are_not_annotated(saved):
    run = saved([sample.victim() | {"quarantined": "known"}])
    assert render_annotations(*run, {"regressions": [slower("a.py::b", confirmed=False)]}) == []
    assert "No new findings; 1 in quarantine" in render_summary(*run)


def test_one_big_cause_does_not_hide_another(saved):
    entries = [sample.victim(f"a.py::t{n}") for n in range(30)] + [sample.entry("b.py::t", "flaky")]
    lines = render_annotations(*saved(entries))
    assert len(lines) == 11
    assert lines[1].startswith("::error file=b.py,")
    assert lines[-1].startswith("::notice title=gpu-suite::21 more")


def test_the_summary_of_a_wreck_fits_and_says_what_was_cut(saved):
    wide = "\N{GRINNING FACE}" * 500
    entries = [sample.victim(f"{wide}{n}") | {"culprits": [f"{n}{wide}"]} for n in range(1000)]
    shifts = [slower(entry["nodeid"]) for entry in entries]
    summary = render_summary(*saved(entries), {"regressions": shifts, "fixes": shifts})
    assert len(summary.encode()) < 2**20 / 4
    assert summary.count("Cut to fit GitHub's limit") == 3
    assert summary.count("```") % 2 == 0


def test_the_package_imports_nothing_of_the_harness():
    check = "import sys, gpu_suite_reports; sys.exit('gpu_suite' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
