"""States, limits and fatal errors through `pytest --gpu-suite`, on the fake card."""

import pytest

from support import gpu_runs
from support.gpu_runs import AS_THEY_COME, KERNELS
from support.scripts import fake_gpu_path

MIB = 1 << 20


@pytest.fixture
def run(tmp_path):
    def run(source, *options, **environ):
        gpu_runs.write_suite(tmp_path, KERNELS, source)
        return gpu_runs.run(tmp_path, *options, PYTHONPATH=fake_gpu_path(), **environ)

    return run


def test_a_finding_is_confirmed_and_its_command_shows_it(run):
    done = run(
        """
        def test_fault(): assert cupy.empty(1).get() == [0]
        def test_fixed(): assert cupy.zeros(1).get() == [0]
        """,
        "--gpu-mode=triage",
        "--gpu-states=dirty-memory",
    )
    assert (done.status, done.findings) == (1, {"test_fault": "state-sensitive"})
    entry = done["test_fault"]
    assert (entry["states"], entry["confirmed"]) == (["dirty-memory"], True)
    assert entry["evidence"] == {
        "with": {"failed": 8, "runs": 8},
        "without": {"failed": 0, "runs": 8},
    }
    assert done.executions("state")["worker"].nunique() == 1
    # The harness has run this command, and would have noted it if the failure had not shown.
    assert "--gpu-states=dirty-memory" in entry["reproduce"] and "notes" not in entry


def test_each_state_catches_its_own_fault(run):
    done = run(
        """
        import os

        table = cupy.zeros(8)  # gives the main process a context, which makes it no tenant

        @pytest.mark.gpu_isolated
        def test_kept_apart(): cupy.get_default_memory_pool().set_limit(512)

        def test_debug(): launch(kernel("k", "// debug_registers: 96"), 1024)
        def test_device(): assert cupy.cuda.Device().id == 0
        def test_cache(): assert os.environ["CUPY_CACHE_DIR"] == "warm"
        def test_large(): cupy.empty(20 << 30, "u1")
        def test_local(): launch(kernel("k", "// stack: 32768"))
        def test_after_local(): launch(fine)

        @pytest.mark.gpu_states(skip="other-device")
        def test_spared(): assert cupy.cuda.Device().id == 0
        """,
        *AS_THEY_COME,
        "--gpu-states=low-memory,debug-build,cold-start,other-device",
        FAKE_GPU_CARDS="2",
        CUPY_CACHE_DIR="warm",
    )
    assert list(done.not_run) == ["debug-build for 4 tests"]  # they made no array
    assert {
        name: (done[name]["states"], done[name]["error"]["kind"]) for name in done.findings
    } == {
        "test_debug": (["debug-build"], "launch-resources"),
        "test_device": (["other-device"], "exception"),
        "test_cache": (["cold-start"], "exception"),
        "test_local": (["low-memory"], "out-of-memory"),
    }


def test_a_state_that_cannot_apply_is_not_run_and_says_why(run):
    done = run(
        "def test_it(): launch(fine)",
        *AS_THEY_COME,
        "--gpu-states=other-device,low-memory,few-sms",
        FAKE_GPU_TENANTS="4194301",
    )
    assert (done.status, done.findings) == (0, {})
    assert done.not_run == {
        "other-device": "needs 2 GPUs, found 1",
        "low-memory": "would starve other processes on the card (found 1)",
        "few-sms": "needs cuda-bindings 12.5 or later",
    }
    assert "Not run: other-device" in done.output and done.executions("state").empty


def test_what_a_state_did_not_reach_is_said_without_probes_too(run):
    source = "def test_array(): launch(fine)\ndef test_none(): pass"
    done = run(source, *AS_THEY_COME, "--gpu-states=dirty-memory", "--gpu-probes=off")
    assert list(done.not_run) == ["dirty-memory for 1 test"]


def test_debug_build_is_set_before_a_plugin_imports_anything(run, tmp_path):
    (tmp_path / "early.py").write_text("import os; SEEN = os.environ.get('TRITON_DEBUG')")
    source = """
        import early, os
        def test_it(): launch(fine); assert early.SEEN == os.environ.get("TRITON_DEBUG")
    """
    done = run(source, *AS_THEY_COME, "--gpu-states=debug-build", "-p", "early")
    assert (done.status, done.not_run) == (0, {})


def test_low_memory_gives_way_to_a_process_that_comes_later(run, tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import fake_card, os\nfake_card.tenants = lambda: [4194301] * os.path.exists('came')"
    )
    done = run(
        """
        def test_local(): launch(kernel("k", "// stack: 32768"))

        def test_first():
            launch(fine)
            from cuda.bindings import driver
            if driver.cuMemGetInfo()[1] < 20 << 30: open("came", "w").close()

        def test_second(): launch(fine)
        """,
        "--gpu-mode=triage",
        "--gpu-states=low-memory",
    )
    assert "has come to the card" in done.not_run["low-memory for 1 test"]
    assert done.findings == {"test_local": "unresolved"}
    assert "would starve other processes" in str(done["test_local"]["notes"])


def test_states_that_an_interrupt_cut_short_are_not_taken_as_passed(run):
    done = run(
        """
        import os, pathlib, signal, sys, time

        if "gpu_suite.session.takeover" in sys.modules:
            pathlib.Path("main").write_text(str(os.getpid()))

        def test_it():
            assert not cupy.empty(1).get()[0]
            if "CUDA_LAUNCH_BLOCKING" in os.environ:
                os.kill(int(pathlib.Path("main").read_text()), signal.SIGTERM)
                time.sleep(60)
        """,
        *AS_THEY_COME,
        "--gpu-states=dirty-memory,blocking,gc-storm",
    )
    assert done.not_run == dict.fromkeys(("blocking", "gc-storm"), "the run was interrupted")
    assert done.findings == {"test_it": "state-sensitive"}


def test_a_project_adds_its_own_state(run, tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import gpu_suite\n"
        "class Small(gpu_suite.State):\n"
        "    name = 'small-tiles'\n"
        "    def environ(self, setting): return {'TILE': '1'}\n"
        "def pytest_gpu_states(config): return [Small()]\n"
    )
    source = "import os\ndef test_it(): assert 'TILE' not in os.environ"
    assert run(source, *AS_THEY_COME, "--gpu-states=small-tiles")["test_it"]["states"] == [
        "small-tiles"
    ]
    refused = run(source, "--gpu-states=smal-tiles")
    assert refused.status == 4 and "twice, small-tiles" in refused.output


MEMORY = """
    kept = []

    @pytest.mark.gpu_limit(peak="1 MiB")
    def test_peak(): cupy.empty(2 << 20, "u1")

    @pytest.mark.gpu_limit(retained=0)
    def test_leak(): kept.append(cupy.empty(3 << 20, "u1"))

    @pytest.mark.gpu_limit(peak="4 MiB", retained=0)
    def test_garbage():
        cycle = [cupy.empty(4 << 20, "u1")]
        cycle.append(cycle)

    def test_speed(gpu_benchmark): gpu_benchmark(launch, naps)
"""


def test_limits_leaks_and_benchmarks_reach_the_store(run):
    done = run(MEMORY, "--gpu-mode=sequence")
    assert done.findings == {"test_peak": "failed", "test_leak": "failed"}
    assert done["test_peak"]["error"]["kind"] == "limit"
    assert "retained GPU memory was 3 MiB" in done["test_leak"]["error"]["message"]
    rows = done.executions("sequence")
    assert list(rows["gpu_peak_bytes"][:3]) == [2 * MIB, 3 * MIB, 4 * MIB]
    assert list(rows["gpu_retained_bytes"]) == [0, 3 * MIB, 0, 0]
    assert rows["benchmark_seconds"].dropna().to_dict() == {"test_speed": pytest.approx(0.002)}


def test_limits_hold_with_the_probes_off(run):
    done = run(MEMORY, "--gpu-mode=sequence", "--gpu-probes=off")
    assert done.findings == {"test_peak": "failed", "test_leak": "failed"}


def test_a_fatal_error_is_traced_to_its_launch_and_harms_no_later_test(run, tmp_path):
    (tmp_path / "cache").mkdir()
    done = run(
        """
        import os, pathlib

        def test_compiles(): pathlib.Path(os.environ["CUPY_CACHE_DIR"], "k.cubin").touch()

        def test_left_behind(): launch(wild)

        def test_copied():
            memory = cupy.zeros(1)
            wild((1,), (1,), (memory,))  # the launch
            memory.get()  # the copy

        @pytest.mark.parametrize("number", range(50))
        def test_later(number): launch(fine).get()
        """,
        "--gpu-mode=triage",
        CUPY_CACHE_DIR=str(tmp_path / "cache"),
    )
    assert done.findings == {"test_left_behind": "failed", "test_copied": "failed"}
    for name in done.findings:
        error = done[name]["error"]
        assert (error["kind"], error["sticky"], error["kernel"]) == (
            "illegal-address",
            True,
            "wild",
        )
    (note,) = done["test_left_behind"]["notes"]  # a cold kernel cache is no lead
    assert "came to light in test_copied" in note
    assert "# the launch" in done.line(done["test_copied"]["error"]["source"])
    assert "# the copy" in done["test_copied"]["details"]


def test_a_refused_launch_gets_its_sum_unless_the_test_failed_for_another_reason(run):
    done = run(
        """
        fat = kernel("fat", "// registers: 96")

        def test_refused(): launch(fat, 1024)

        def test_other_reason():
            with pytest.raises(RuntimeError):
                launch(fat, 1024)
            cupy.cuda.Device(9).use()
        """,
        "--gpu-mode=triage",
        "--gpu-trace",
    )
    error = done["test_refused"]["error"]
    assert (error["kernel"], error["code"]) == ("fat", 701)
    assert error["detail"] == "96 registers \N{MULTIPLICATION SIGN} 1,024 threads; at most 640 fit"
    assert done["test_other_reason"]["error"]["kernel"] is None
