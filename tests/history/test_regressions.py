"""What counts as worse than the baseline, and what only looks so."""

import runpy
from pathlib import Path

import pytest

from support import sample_runs as sample
from support.nights import again, ran, used
from support.sample_runs import MIB, commit

RETAINED, PEAK = "gpu_retained_bytes", "gpu_peak_bytes"


def crowd(pace=1.0, **fields):
    return [ran(f"t{n}", (n + 1) / 100 * pace, **fields) for n in range(12)]


@pytest.mark.parametrize(
    ("verdicts", "worse", "fixed"),
    [
        ("passed failed", ["passed"], []),
        ("passed victim", ["passed"], []),
        ("passed flaky", ["passed"], []),
        ("passed skipped", ["passed"], []),
        ("xfailed failed", ["xfailed"], []),
        ("absent failed", [None], []),
        ("passed absent", ["passed"], []),
        ("passed not-run failed", ["passed"], []),
        ("failed passed failed", ["passed"], []),
        ("failed passed", [], ["failed"]),
        ("victim passed", [], ["victim"]),
        ("failed failed", [], []),
        ("failed flaky", [], []),
        ("flaky passed", [], []),
        ("flaky passed flaky", [], []),
        ("skipped skipped", [], []),
        ("absent skipped", [], []),
        ("passed not-run", [], []),
        ("passed absent absent", [], []),
    ],
)
def test_a_change_of_verdict(nights, verdicts, worse, fixed):
    for verdict in verdicts.split():
        nights.add(verdicts={"other": "passed"} | ({} if verdict == "absent" else {"t": verdict}))
    after = None if verdict == "absent" else verdict
    assert nights.worse("nodeid", "before", "after") == [("t", before, after) for before in worse]
    assert [each["before"] for each in nights.compare()["fixes"]] == fixed


@pytest.mark.parametrize("partial", [{"complete": False}, {"shard": "1/2"}, {"selection": "-k a"}])
def test_no_test_vanishes_from_a_run_of_part_of_the_suite(nights, partial):
    nights.add(ran("a"), ran("b"))
    nights.add(ran("a"), **partial)
    assert nights.worse() == []


@pytest.mark.parametrize(
    ("verdict", "attempt"),
    [
        ("state-sensitive", ran("t", phase="state", state="few-sms")),
        ("brittle", ran("t", phase="isolated")),
        ("victim", ran("t")),
    ],
)
def test_only_a_run_that_tried_the_cause_fixes_or_renews_it(nights, verdict, attempt):
    finding = {"t": sample.entry("t", verdict, states=["few-sms"])}
    nights.add(attempt, verdicts=finding, seed=1)
    nights.add(ran("t", phase="state", state="blocking"), seed=2, states=["blocking", "few-sms"])
    assert nights.compare()["fixes"] == []
    nights.add(attempt, verdicts=finding, seed=1)
    assert nights.worse() == []
    nights.add(attempt, seed=1)
    assert len(nights.compare()["fixes"]) == 1
    nights.add(attempt, verdicts=finding, seed=1)
    assert nights.worse("after") == [(verdict,)]


def test_a_case_with_random_parameters_does_not_vanish_every_night(nights):
    nights.add(ran("a.py::random[17]"), ran("a.py::fewer[1]"), ran("a.py::fewer[2]"))
    nights.add(ran("a.py::random[42]"), ran("a.py::fewer[1]"))
    assert nights.worse("nodeid", "after") == [("a.py::fewer[2]", None)]


def test_a_victim_of_a_new_order_is_new(nights):
    nights.add(verdicts={"t": "passed"}, seed=1)
    nights.add(verdicts={"t": "victim"}, seed=2)
    assert nights.worse("after", "since") == [("victim", {"good": commit(0), "bad": commit(1)})]


def test_a_quarantined_test_has_no_regressions(nights):
    nights.add(used("a"), used("b"))
    entries = {n: sample.entry(n, v, quarantined="") for n, v in [("a", "failed"), ("b", "passed")]}
    nights.add(used("b", peak=64), verdicts=entries)
    assert nights.worse() == []


@pytest.mark.parametrize(
    ("before", "after", "counts"),
    [(100, 111, True), (100, 110, False), (0, 1.01, True), (0.1, 1, False), (100, 50, False)],
)
def test_pool_memory_counts_at_once_over_both_limits(nights, before, after, counts):
    nights.add(used("t", before))
    nights.add(used("t", after))
    expected = (PEAK, int(before * MIB), int(after * MIB), True)
    assert nights.worse("metric", "before", "after", "confirmed") == [expected] * counts
    assert nights.baseline().suspected(nights.frames) == []


def test_a_leak_is_dated_to_its_first_run(nights):
    nights.add(used("t", 99), times=6)
    nights.add(used("t", 99, retained=8), times=3)
    [(metric, since, history)] = nights.worse("metric", "since", "history")
    assert (metric, since) == (RETAINED, {"good": commit(5), "bad": commit(6)})
    assert [point["value"] // MIB for point in history] == [0] * 6 + [8] * 3


def test_memory_that_was_saved_and_is_lost_again_is_a_regression(nights):
    for peak in (64, 64, 64, 8, 64):
        nights.add(used("t", peak))
    assert nights.worse("before") == [(8 * MIB,)]


def test_memory_that_keeps_changing_must_pass_its_largest(nights):
    for peak in (8, 64, 8, 32, 8, 64):
        nights.add(used("t", peak))
    assert nights.worse() == []
    nights.add(used("t", 80))
    assert nights.worse("before") == [(64 * MIB,)]


@pytest.mark.parametrize("first_user_stays", [True, False])
def test_a_wide_fixture_that_changes_its_first_user_is_no_leak(nights, first_user_stays):
    nights.add(used("a", retained=64), used("b"), used("c"), times=2, selection="all")
    rest = [used("a")] * first_user_stays
    nights.add(used("b", retained=64), *rest, used("c", 200, retained=100))
    assert nights.worse("nodeid", "metric") == [("c", RETAINED), ("c", PEAK)]


def test_in_a_new_order_isolation_decides(nights):
    def alone(leak):
        return used("a", 99, phase="isolated"), used("b", 99, retained=leak, phase="isolated")

    nights.add(used("a", 99, retained=64), used("b", 99), *alone(0))
    nights.add(used("b", 99, retained=64), used("a", 99), *alone(0))
    assert nights.worse() == []
    nights.add(used("b", 99, retained=72), used("a", 99), *alone(8))
    assert nights.worse("nodeid", "metric") == [("b", RETAINED)]


def test_a_fixed_leak_does_not_hide_a_new_one(nights):
    nights.add(used("a", 99, retained=64), used("b", 99))
    nights.add(used("a", 99), used("b", 99, retained=8))
    assert nights.worse("nodeid", "metric") == [("b", RETAINED)]


@pytest.mark.parametrize(
    ("column", "fields"),
    [(PEAK, {"gpu_source": "nvml"}), ("host_peak_bytes", {"phase": "isolated"})],
)
def test_inexact_memory_is_measured_again(nights, column, fields):
    def row(size):
        return ran("t", **fields, **{column: size * MIB})

    def remeasured(size):
        return again("t", 0.1, gpu_source="nvml", **{column: size * MIB})

    nights.add(row(200), times=5)
    nights.add(row(230))
    assert nights.worse() == []
    nights.add(row(400))
    assert nights.baseline().suspected(nights.frames) == ["t"]
    assert nights.worse() == [("t", column, False)]
    nights.add(row(400), *remeasured(200))
    assert nights.worse() == []
    nights.add(row(400), *remeasured(400))
    assert nights.worse() == [("t", column, True)]


def test_a_library_that_makes_every_process_larger_is_no_regression(nights):
    nights.add(*crowd(phase="isolated", host_peak_bytes=200 * MIB))
    nights.add(*crowd(phase="isolated", host_peak_bytes=500 * MIB))
    assert nights.worse() == []


@pytest.mark.parametrize(
    ("tonight", "new", "confirmed"),
    [
        (0.114, [], []),
        (0.116, [], [False]),
        (9.0, [], [False]),
        (0.13, [0.13], [True]),
        (0.13, [0.13, 0.13], [False]),
        (0.13, [0.13, 0.11, 0.13, 0.13, 0.131], [True]),
        (0.3, [0.3, 0.3, 0.099, 0.3, 0.3], []),
        (0.3, [0.1], []),
        (0.3, [0.11, 0.3, 0.11, 0.3, 0.11], []),
    ],
)
def test_only_new_measurements_confirm_a_slowdown(nights, tonight, new, confirmed):
    nights.add(ran("t", 0.1), times=5)
    nights.add(ran("t", tonight), *again("t", *new))
    assert nights.worse() == [("t", "call_seconds", each) for each in confirmed]


def test_a_test_whose_time_always_varies_needs_a_larger_slowdown(nights):
    for seconds in (0.06, 0.15, 0.1, 0.07, 0.14, 0.08, 0.13):
        nights.add(ran("t", seconds))
    nights.add(ran("t", 0.15))
    assert nights.baseline().suspected(nights.frames) == []
    nights.add(ran("t", 0.4), *again("t", 0.15, 0.11, 0.13, 0.14, 0.12))
    assert nights.worse() == []
    nights.add(ran("t", 0.4), *again("t", 0.4, 0.3, 0.5, 0.35, 0.45))
    assert nights.worse("confirmed") == [(True,)]


def test_a_growth_of_microseconds_counts_only_in_a_benchmark(nights):
    nights.add(ran("tiny", 1e-4), ran("kernel", 0.1, benchmark_seconds=1e-4), times=5)
    slower = {"benchmark_seconds": 2e-4}
    nights.add(ran("tiny", 9e-4), ran("kernel", 0.2, **slower), *again("kernel", 0.2, **slower))
    assert nights.worse() == [("kernel", "benchmark_seconds", True)]


@pytest.mark.parametrize(
    "unlike",
    [
        {"traced": True},
        {"outcome": "failed"},
        {"phase": "isolated"},
        {"phase": "state", "state": "blocking"},
        {"card": sample.A100},
    ],
)
def test_times_are_compared_like_with_like(nights, unlike):
    nights.add(ran("now", 0.1), ran("then", 0.01, **unlike), times=5)
    nights.add(ran("now", 1.0, **unlike), ran("then", 0.1))
    assert nights.worse() == []


def test_compilation_is_no_slowdown_and_hides_none(nights):
    def rows(seconds):
        return [ran(nodeid, seconds, warmup=True) for nodeid in ("same", "slower")]

    nights.add(*rows(3.0), times=3)
    nights.add(ran("same"), ran("slower"), times=2)
    nights.add(*rows(3.0))
    assert nights.worse() == []
    assert nights.baseline().suspected(nights.frames) == ["same", "slower"]
    nights.add(*rows(3.0), *again("same", 0.1), *again("slower", 0.2))
    assert nights.worse("nodeid", "before", "after") == [("slower", 0.1, 0.2)]


def test_the_test_that_always_creates_the_context_can_regress(nights):
    nights.add(ran("t", 0.4, warmup=True), times=5)
    nights.add(ran("t", 1.3, warmup=True), *again("t", 1.0))
    assert nights.worse("confirmed") == [(True,)]


def test_a_slower_fixture_counts_but_one_that_moved_does_not(nights):
    def rows(*nodeids, slow=None):
        return [ran(nodeid) | {"seconds": 0.5 if nodeid == slow else 0.1} for nodeid in nodeids]

    nights.add(*rows("a", "b"), times=5)
    nights.add(*rows("b", "a", slow="b"), *again("b", 0.1, seconds=0.5))
    assert nights.worse() == []
    nights.add(*rows("a", "b", slow="b"), *again("b", 0.1, seconds=0.5))
    assert nights.worse() == [("b", "seconds", True)]


def test_a_slow_machine_is_told_as_that_and_hides_no_slower_test(nights):
    nights.add(*crowd(), ran("x"), times=5)
    assert nights.compare()["machine"] is None
    nights.add(*crowd(1.5), ran("x", 0.3), *again("x", 0.3))
    assert nights.worse() == [("x", "call_seconds", True)]
    assert nights.compare()["machine"]["ratio"] == 1.5


@pytest.mark.parametrize(("pace", "confirmed"), [(1.0, [("x",)]), (2.0, [])])
def test_controls_show_a_machine_that_was_slow_during_the_second_look(nights, pace, confirmed):
    nights.add(*crowd(), ran("x"), times=5)
    nights.add(*crowd(), ran("x", 0.2))
    controls = nights.baseline().controls(nights.frames)
    assert sorted(controls) == ["t10", "t8", "t9"]
    rows = [row for each in crowd(pace)[8:11] for row in again(each["nodeid"], each["seconds"])]
    nights.add(*crowd(), ran("x", 0.2), *again("x", 0.2), *rows)
    assert nights.worse("nodeid") == confirmed


def test_each_shard_has_its_own_pace(nights):
    nights.add(*crowd(), times=5)
    nights.add(*crowd(shard="1/2")[:7], *crowd(2.0, shard="2/2")[7:])
    assert nights.worse() == []
    assert "5 tests" in nights.compare()["machine"]["words"]


def test_the_suspects_are_few_and_the_strongest_come_first(nights):
    nights.add(*(ran(f"t{n}") for n in range(200)))
    nights.add(*(ran(f"t{n}", n / 10 if n > 120 else 0.1) for n in range(200)))
    assert nights.baseline().suspected(nights.frames) == [f"t{n}" for n in range(199, 139, -1)]


def test_a_kernel_that_grew_is_told_once_with_its_headroom(nights):
    def kernels(registers, local):
        sizes = {"kernel": "norm", "registers": registers, "local_bytes": local}
        return [{"nodeid": "a", "block": 256} | sizes, {"nodeid": "b", "block": 1024} | sizes]

    nights.add(ran("a"), ran("b"), kernels=kernels(40, 0), traced=True)
    nights.add(ran("a"), ran("b"), times=11)
    nights.add(ran("a"), ran("b"), kernels=kernels(62, 16), traced=True)
    assert nights.worse("nodeid", "kernel", "metric", "before", "after") == [
        ("b", "norm", "registers", 40, 62),
        ("b", "norm", "local_bytes", 0, 16),
    ]
    assert nights.compare()["regressions"][0]["headroom"] == 2
    nights.add(ran("a"), ran("b"), kernels=kernels(62, 0), traced=True)
    assert nights.worse() == []


def test_what_changed_in_the_environment_is_listed(nights):
    nights.add()
    nights.add(driver="590.1", versions={"python": "3.12.3", "torch": "2.11"})
    assert [tuple(change.values()) for change in nights.compare()["environment"]] == [
        ("driver", "580.65", "590.1"),
        ("cupy", "14.2.0", None),
        ("torch", None, "2.11"),
    ]


def test_the_rates_of_false_alarms_and_detection_on_seeded_histories(tmp_path):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/regressions.py"))
    tally = benchmark["trial"](tmp_path, 100, benchmark["FIVE_PERCENT"])
    assert tally["peer_false"] > tally["nights"]  # the noise is enough to fool a single sample
    assert tally["false"] < tally["nights"] / 20
    assert tally["slow_false"] == 0
    assert tally["found"] >= 0.9 * tally["slowed"]
    assert tally["dated"] >= 0.85 * tally["slowed"]
    assert tally["false_steps"] == 0


def twins(nights, *verdicts, rows=()):
    entries = [sample.entry("t", verdict) for verdict in verdicts]
    nights.frames = sample.save(nights.path, sample.run_record(nights.count), entries, rows)
    nights.count += 1


@pytest.mark.parametrize("pair", [("passed", "failed"), ("failed", "passed")])
def test_the_worst_verdict_stands_for_a_shared_id(nights, pair):
    twins(nights, "passed", "passed")
    twins(nights, *pair)
    assert nights.worse("before", "after") == [("passed", "failed")]
    twins(nights, *pair)
    assert (nights.worse(), nights.compare()["fixes"]) == ([], [])
    twins(nights, "passed", "not-run")
    assert nights.compare()["fixes"] == []
    twins(nights, "skipped", "passed")
    assert [(fix["before"], fix["after"]) for fix in nights.compare()["fixes"]] == [
        ("failed", "passed")
    ]
    nights.add(ran("other"))
    assert nights.worse("nodeid", "after") == [("t", None)]


def test_a_test_does_not_hide_the_leak_of_another_with_its_id(nights):
    twins(nights, "failed", "passed", rows=[used("t", 99, outcome="failed"), used("t", 9)])
    twins(nights, "passed", "passed", rows=[used("t", 99), used("t", 9)])
    assert nights.worse() == []
    twins(nights, "passed", "passed", rows=[used("t", 99), used("t", 9, retained=8)])
    assert nights.worse("metric", "after") == [(RETAINED, 8 * MIB)]
