"""What shortens a wait, and what is said meanwhile."""

from itertools import accumulate

import numpy as np
import pytest

from gpu_suite.history.regressions.first_uses import first_uses
from gpu_suite.lab.progress import seconds_left
from support.hasty import hasten

CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"


def test_an_estimate_waits_for_a_steady_pace():
    steady, compiling = [0.5] * 40, [60.0] * 14 + [0.5] * 26
    assert seconds_left(list(accumulate(steady)), 440) == pytest.approx(200)
    assert seconds_left(list(accumulate([300.0, *steady[1:]])), 440) == pytest.approx(200)
    assert seconds_left(list(accumulate(compiling)), 440) is None
    assert seconds_left(list(accumulate(steady[:5])), 440) is None


def test_repeats_are_one_phase_with_one_line(suite):
    suite.write(test_it="def test_a(): pass\ndef test_b(): pass")
    result = suite.run("--gpu-mode=sequence", "--gpu-repeat=4", "-q")
    phases = [line for line in result.out.splitlines() if "sequence" in line]
    assert phases == ["gpu-suite: sequence: 2 tests, 4 times"]


def test_a_cost_that_moved_to_another_test_is_no_slowdown_but_a_new_one_is():
    def moved(series, reordered=True):
        flags = np.full(len(series), reordered)
        return first_uses(np.array(series), flags, floor=0.01, margin=1.15).tolist()

    paid, pays, slower = [1.0, 0.01], [0.01, 1.0], [0.01, 5.0]
    assert moved([paid, pays]) == [True, True]
    assert moved([paid, pays, slower]) == [True, True, False]
    assert moved([pays]) == [False]
    assert moved([paid, pays], reordered=False) == [False, False]


def test_the_cheaper_context_is_only_for_passes_on_one_stream_and_is_never_evidence(suite):
    suite.use_fake_gpu()
    suite.write(
        test_it=f"""
        import os, cupy, pytest

        @pytest.fixture(autouse=True)
        def connections(request):
            cupy.empty(8)
            with open("../" + request.node.name, "a") as log:
                log.write(os.environ.get("{CONNECTIONS}", "-"))

        def test_simple(): pass
        def test_streams(): cupy.cuda.Stream()
        def test_needs_many(): assert os.environ.get("{CONNECTIONS}") != "1"
        """
    )

    def seen():
        logs = {path.name: path for path in suite.path.parent.glob("test_*")}
        return {name: (path.read_text(), path.unlink())[0] for name, path in logs.items()}

    assert suite.run().counts == {"passed": 3}
    assert seen() == {"test_simple": "-1", "test_streams": "--", "test_needs_many": "-1-"}
    suite.environ[CONNECTIONS] = "4"
    assert suite.run("--gpu-store=new").status == 0  # or a slow moment would be timed again
    assert set(seen().values()) == {"44"}


def test_a_long_wait_for_equal_failures_suggests_sampling(suite):
    suite.write(
        conftest="""
        import time
        from gpu_suite.runner import instruments

        instruments.perf_counter = lambda: time.perf_counter() * 1e5  # each test takes a minute
        """,
        test_it="import pytest\n@pytest.mark.parametrize('n', range(12))\ndef test(n): {}['gone']",
    )
    advice = "7 tests fail in the same way as others, and each is run alone. --gpu-sample-failures"
    assert advice in suite.run("--gpu-mode=triage", "--gpu-jobs=2").out
    (suite.path / "conftest.py").unlink()
    assert "--gpu-sample-failures" not in suite.run("--gpu-mode=triage").out


@pytest.mark.slow
def test_independent_failures_each_get_their_own_culprit_side_by_side(suite):
    hasten(suite)
    for name in "ab":
        text = f"""
        import os
        def test_sets_{name}(): os.environ["MODE_{name}"] = "1"
        def test_needs_{name}(): assert os.environ.get("MODE_{name}") is None
        """
        suite.write({f"test_{name}.py": text})
    tests = suite.run("--gpu-mode=triage", "--gpu-jobs=4").tests
    for name in "ab":
        assert tests[f"test_needs_{name}"]["culprits"] == [f"test_{name}.py::test_sets_{name}"]


@pytest.mark.parametrize(("options", "workers"), [((), 1), (("--gpu-seed=5",), 2)])
def test_the_first_worker_starts_before_the_main_process_starts_again(suite, options, workers):
    suite.write(
        sitecustomize="""
        import psutil, sys
        who = "main" if "--gpu-suite" in sys.orig_argv else "worker"
        with open("starts", "a") as file: print(who, len(psutil.Process().children()), file=file)
        """,
        conftest="""
        import os, psutil
        def pytest_sessionfinish():
            with open("hashes", "a") as file: print(hash("a"), file=file)
            assert not [name for name in os.environ if name.startswith("GPU_SUITE_")]
            assert "zombie" not in [child.status() for child in psutil.Process().children()]
        """,
        test_a="def test_it(): pass",
    )
    suite.environ["PYTHONPATH"] = "."
    assert suite.run("--gpu-mode=sequence", *options).status == 0
    starts = [line.split() for line in (suite.path / "starts").read_text().splitlines()]
    assert [children for who, children in starts if who == "main"] == ["0", *"1" * workers]
    assert sum(who == "worker" for who, _ in starts) <= workers  # none is started anew in vain
    in_worker, in_main = (suite.path / "hashes").read_text().split()
    assert in_worker == in_main
