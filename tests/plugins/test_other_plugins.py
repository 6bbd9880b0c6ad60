"""With other plugins at work, a run gives what plain pytest gives."""

import html
import json
import re
from importlib.metadata import entry_points

import pytest

from support.comparing import observe
from support.suites import Suite

LIBRARY = """
def double(n):
    if n < 0:
        return -double(-n)
    return 2 * n

def only_alone():
    return 1

def never():
    return 0
"""
HEALTHY = """
import asyncio, random
import hypothesis, hypothesis.strategies as st, pytest, pytest_html
import library

@pytest.mark.asyncio
@pytest.mark.timeout(100)
async def test_async(extras, record_property):
    await asyncio.sleep(0)
    extras.append(pytest_html.extras.url("#an-extra"))
    record_property("drawn", random.random())

@hypothesis.settings(max_examples=5, database=None, deadline=None)
@hypothesis.given(st.integers())
@hypothesis.example(-1)
def test_property(n):
    assert library.double(n) == n + n

@pytest.mark.flaky(reruns=2)
def test_second_time(request):
    assert request.node.execution_count == 2

@pytest.mark.gpu_isolated
def test_alone(benchmark):
    benchmark.extra_info["size"] = library.only_alone()
    benchmark.pedantic(int, rounds=3)

def test_timed(benchmark):
    benchmark.pedantic(library.double, (2,), rounds=4)
"""
BROKEN = """
import os, time
import hypothesis, hypothesis.strategies as st, pytest

@pytest.mark.timeout(0.2)
def test_signalled():
    time.sleep(100)

@hypothesis.settings(database=None, deadline=None, phases=["generate", "shrink"])
@hypothesis.given(st.integers(0, 20))
def test_property(n):
    assert n < 7

@pytest.mark.forked
def test_forked():
    os._exit(5)

@pytest.mark.forked
def test_leaks():
    os.environ["LEAK"] = "1"

def test_fine():
    assert "LEAK" not in os.environ
"""
# pytest-forked 1.7 cannot send the reports of pytest 9.2, with or without this plugin.
MEND_FORKED = """
import pytest_forked

def serialize_report(report, inner=pytest_forked.serialize_report):
    return {k: v for k, v in inner(report).items() if k != "_id"} | {"nodeid": report.nodeid}

pytest_forked.serialize_report = serialize_report
"""
# Asking for the processor's name takes pytest-benchmark a second.
NO_MACHINE_INFO = """
import pytest_benchmark.plugin
pytest_benchmark.plugin.get_cpu_info = dict
"""


def load(suite, *names):
    """Have pytest load these plugins by itself, as it does for users, and no others."""
    installed = {point.name for point in entry_points(group="pytest11")}
    assert installed >= set(names)
    suite.plugins.clear()
    del suite.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
    others = installed - {"gpu_suite", *names}
    suite.environ["PYTEST_ADDOPTS"] = " ".join(f"-p no:{name}" for name in others)


def compared(suite, run, *args):
    result, seen = observe(suite, run, *args)
    # Hypothesis's statistics hold times.
    seen["totals"] = {k: "hypothesis" in k or v for k, v in seen["totals"].items()}
    return result, seen


def healthy_suite(suite):
    load(
        suite,
        *("pytest_cov", "timeout", "randomly", "rerunfailures", "asyncio", "hypothesispytest"),
        *("benchmark", "metadata", "html", "html_fixtures", "xdist"),
    )
    ini = "[pytest]\nasyncio_default_fixture_loop_scope = function\njunit_family = xunit1"
    suite.write({"pytest.ini": ini}, conftest=NO_MACHINE_INFO, library=LIBRARY, test_a=HEALTHY)


def outputs(suite, run, *args):
    result, seen = compared(
        suite,
        run,
        *("--cov=library", "--cov-branch", "--cov-report=json:cov.json", "--randomly-seed=7"),
        *("--html=page.html", "--self-contained-html", "--benchmark-json=timed.json", *args),
    )
    (covered,) = json.loads((suite.path / "cov.json").read_text())["files"].values()
    blob = re.search(r'data-jsonblob="([^"]*)"', (suite.path / "page.html").read_text())[1]
    page = json.loads(html.unescape(blob))["tests"]
    (timed := suite.path / "timed.json").touch()
    benchmarks = json.loads(timed.read_text() or "{}").get("benchmarks", [])
    return result, seen | {
        "coverage": (covered["executed_lines"], covered["executed_branches"]),
        "page": {
            nodeid: [
                (row["result"], [e["content"] for e in row["extras"] if e["format_type"] == "url"])
                for row in rows
            ]
            for nodeid, rows in page.items()
        },
        "benchmarks": {
            b["fullname"]: (b["stats"]["rounds"], b["extra_info"], b["options"]) for b in benchmarks
        },
        "table": "benchmark: 2 tests" in result.out,
        "order": re.findall(r"^(test_a.py::\w+) PASSED", result.out, re.MULTILINE),
    }


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    healthy_suite(suite := Suite(tmp_path_factory.mktemp("plain") / "suite"))
    _, seen = outputs(suite, suite.plain, "-v")
    assert seen["counts"] == {"passed": 5, "rerun": 1} and seen["table"]
    assert len(seen["order"]) == 5 and len(seen["benchmarks"]) == 2
    assert seen["page"]["test_a.py::test_async"] == [("Passed", ["#an-extra"])]
    assert 7 in seen["coverage"][0] and 10 not in seen["coverage"][0]
    return seen


@pytest.mark.parametrize("how", ["--gpu-start=auto", "--gpu-start=spawn --gpu-mode=triage"])
def test_a_healthy_suite(suite, plain, how):
    healthy_suite(suite)
    result, seen = outputs(suite, suite.run, "-v", *how.split())
    if "triage" in how:  # each is reported as it ends, so the one that runs alone comes last
        seen["order"] = [test["nodeid"] for test in result.json["tests"]]
    assert seen == plain
    assert set(result.verdicts.values()) == {"passed"}
    assert not list(suite.path.glob(".coverage.*"))


@pytest.mark.slow
def test_a_healthy_suite_on_xdist_workers(suite, plain):
    healthy_suite(suite)
    result, seen = outputs(suite, suite.run, "-n2", "--gpu-mode=triage")
    assert seen == plain | {"benchmarks": {}, "table": False, "order": []}  # xdist turns them off
    assert "failed workers" not in result.out


def test_failures(suite):
    load(suite, "timeout", "hypothesispytest", "pytest_forked")
    suite.write(conftest=MEND_FORKED, test_a=BROKEN)
    _, expected = compared(suite, suite.plain)
    result, seen = compared(suite, suite.run, "--gpu-mode=sequence")
    assert seen == expected and seen["counts"] == {"failed": 3, "passed": 2}
    assert "Timeout" in result.tests["test_signalled"]["error"]["message"]
    assert "n=7" in result.tests["test_property"]["details"]
    assert "status 5" in result.tests["test_forked"]["error"]["message"]


def test_a_timeout_that_ends_the_process_costs_one_test_and_a_slower_benchmark_fails(suite):
    load(suite, "timeout", "benchmark", "rerunfailures")
    suite.write(
        conftest=NO_MACHINE_INFO,
        test_a="""
        import os, time, pytest

        def test_timed(benchmark):
            ticks = iter(range(0, 1000, int(os.environ.get("TICK", 1))))
            benchmark._timer = lambda: next(ticks)
            benchmark.pedantic(int, rounds=2)

        @pytest.mark.timeout(0.2, method="thread")
        def test_stuck():
            time.sleep(100)  # just here

        @pytest.mark.flaky(reruns=2)
        def test_every_time(): assert False
        """,
    )
    result = suite.run("--gpu-mode=sequence", "--benchmark-autosave")
    assert result.counts == {"failed": 2, "passed": 1, "rerun": 2}
    assert "time.sleep(100)  # just here" in result.tests["test_stuck"]["details"]
    assert "pytest-timeout" in result.tests["test_stuck"]["error"]["message"]
    suite.environ["TICK"] = "3"
    compare = "--benchmark-compare", "--benchmark-compare-fail=min:50%"
    result = suite.run("--gpu-mode=sequence", "-k", "timed", *compare)
    assert result.status != 0 and "Performance has regressed" in result.text


def test_a_failure_in_a_random_order_has_a_command_that_keeps_the_order(suite):
    load(suite, "randomly")
    suite.write(
        test_a="""
        import os, pytest

        @pytest.mark.parametrize("name", "ab")
        def test_first_wins(name):
            assert os.environ.setdefault("WINNER", name) == name
        """
    )
    result = suite.run("--gpu-mode=sequence")
    first, second = result.json["tests"]
    assert (first["verdict"], second["verdict"]) == ("passed", "failed")
    seed = re.search(r"--randomly-seed=\d+", result.out)[0]
    assert seed in second["reproduce"]
    assert f"FAILED {second['nodeid']}" in suite.shell(second["reproduce"]).out
