"""``gpu-suite compare``, and the choice of a baseline."""

import subprocess

import pytest

from gpu_suite.history.choosing import WINDOW
from support import sample_runs as sample
from support.nights import ran, used
from support.sample_runs import A100, commit


@pytest.fixture
def compare(nights, command):
    return lambda *words: command("compare", *words, "--store", nights.path)


def test_the_default_is_the_recent_runs_on_the_same_card_and_line_of_work(nights):
    wanted = [nights.add() for _ in range(WINDOW + 1)]
    wanted.append(nights.add(branch="mine"))
    nights.add(card=A100)
    nights.add(branch="theirs")
    nights.add(shard="1/2")
    nights.add(selection="-k one", times=WINDOW)
    nights.store.begin(sample.run_record(nights.count))  # killed
    nights.count += 1
    nights.add(branch="mine")
    assert nights.baseline().run_ids == wanted[-WINDOW:]


def test_the_first_run_on_a_card_has_no_baseline(nights, compare):
    nights.add(card=A100)
    nights.add(verdicts={"t": "failed"})
    assert "no comparable earlier run" in compare()[1]
    status, answer, _ = compare("--json")
    assert (status, answer["regressions"]) == (0, [])


def test_a_stored_run_keeps_the_baseline_that_it_was_given(nights, compare):
    first, _ = nights.add(), nights.add()
    nights.add(baseline=[first, "pruned"])
    assert compare("--json")[1]["baseline"] == [first]


def test_runs_are_named_by_id_commit_branch_or_git_revision(nights, compare):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "a"], ["tag", "v1"]):
        subprocess.run([*git, *words], check=True)
    tagged = subprocess.check_output(["git", "rev-parse", "v1"], text=True).strip()
    first = nights.add(commit=tagged, branch="release")
    nights.add(commit=tagged, dirty=True)
    later = [nights.add(branch="next") for _ in range(2)]
    last = nights.add()
    for ref in (first, first[:8], tagged[:8].upper(), "release", "origin/release", "v1", "HEAD"):
        assert compare(ref, "--json")[1]["baseline"] == [first], ref
    assert compare("next", "--json")[1]["baseline"] == later
    answer = compare(last, "next", "--json")[1]
    assert (answer["baseline"], answer["run"]) == ([last], later[-1])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["nope"], "'nope' is not the id, commit or branch of a run"),
        (["main", "nope"], "branches: main"),
        ([""], "is not the id"),
        (["main", ""], "is not the id"),
        (["2026"], "ambiguous"),
        ([commit(0)], f"ran on {A100}"),
        ([commit(2)], "only the run that is to be compared"),
    ],
)
def test_a_name_that_cannot_be_used_is_explained(nights, compare, words, cause):
    nights.add(card=A100)
    nights.add(times=2)
    status, out, err = compare(*words, "--json")
    assert (status, out) == (2, "")
    assert cause in err


def test_only_a_confirmed_regression_makes_the_exit_code_1(nights, compare):
    nights.add(used("slow"), used("leaky", 99), times=5, verdicts={"mended": "failed"})
    nights.add(used("slow", seconds=0.2), used("leaky", 99), ran("mended"))
    status, out, _ = compare()
    assert status == 0
    assert "SUSPECT  slow\n         time: 100 ms -> 200 ms (+100%)" in out
    assert "FIXED    mended\n" in out
    nights.add(used("slow"), used("leaky", 99, retained=8), ran("mended"), driver="590.1")
    status, out, _ = compare()
    assert status == 1
    good, bad = commit(5)[:8], commit(6)[:8]
    assert out.splitlines()[1:] == [
        "WORSE    leaky",
        f"         retained GPU memory: 0 B -> 8 MiB (+8 MiB), since {good}..{bad}",
        "changed  driver: 580.65 -> 590.1",
        "1 regression.",
    ]


def test_ids_cannot_steer_the_terminal_or_the_ci_log(nights, compare):
    nights.add()
    nights.add(verdicts={"a\n::error::b\x1b[2J\udcff": "failed"})
    assert "a\\n::error::b\\x1b[2J\\udcff\n" in compare()[1]
