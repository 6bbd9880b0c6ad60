"""What `pytest --gpu-suite` promises, on a real card. `make demo` covers the verdicts."""

from importlib.util import find_spec

import pytest

from gpu_suite.device import sanitizer, trace
from support.gpu_runs import AS_THEY_COME, KERNELS, run, write_suite

pytestmark = pytest.mark.gpu_required


def test_an_illegal_access_left_behind_keeps_the_next_400_tests_green(tmp_path):
    write_suite(
        tmp_path,
        KERNELS,
        """
        def test_guilty(): launch(wild)

        @pytest.mark.parametrize("number", range(400))
        def test_later(number): assert launch(fine).get()[0] == 1
        """,
    )
    done = run(tmp_path, "--gpu-mode=sequence")
    assert done.findings == {"test_guilty": "failed"} and len(done.result["tests"]) == 401
    assert done["test_guilty"]["error"]["kind"] == "illegal-address"
    assert done.result["cost"]["processes"] <= 3  # one may have traced the error back


def test_memory_time_and_kernels_reach_the_store(tmp_path):
    write_suite(
        tmp_path,
        KERNELS,
        """
        kept = []

        @pytest.mark.gpu_limit(peak="1 MiB", retained=0)
        def test_modest(): launch(fine, 32), launch(fine, 32)

        @pytest.mark.gpu_limit(retained=0)
        def test_leak(): kept.append(cupy.empty(3 << 20, "u1"))

        def test_speed(gpu_benchmark): gpu_benchmark(launch, naps)
        """,
    )
    done = run(tmp_path, "--gpu-mode=sequence", "--gpu-trace")
    assert done.findings == {"test_leak": "failed"}
    rows = done.executions("sequence")
    assert list(rows["gpu_retained_bytes"]) == [0, 3 << 20, 0]
    assert 0.002 <= rows["benchmark_seconds"]["test_speed"] < 0.2  # the card may be shared
    kernels = done.frames.kernels.set_index("kernel")
    assert (kernels["launches"]["fine"], kernels["block"]["fine"]) == (2, 32)
    assert kernels["registers"]["fine"] > 0
    assert trace.missing() or kernels["seconds"]["naps"] >= 0.002 * kernels["launches"]["naps"]


def test_the_sanitizer_gives_an_overrun_its_kernel_and_line(tmp_path):
    if sanitizer.missing():
        pytest.skip(sanitizer.missing())
    write_suite(tmp_path, KERNELS, 'def test_it(): launch(kernel("spill", "p[128] = 1;"))')
    done = run(tmp_path, "--gpu-mode=triage", "--gpu-states=guard-bands", "--gpu-sanitize")
    assert done.findings == {"test_it": "state-sensitive"} and not done.not_run
    error = done["test_it"]["error"]
    assert (error["kind"], error["kernel"]) == ("overrun", "spill")
    assert "p[128] = 1;" in error["detail"]
    assert "cupy.zeros(128" in done.line(error["message"].partition("allocated at ")[2])


def test_the_states_catch_faults_in_pytorch(tmp_path):
    if find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    write_suite(
        tmp_path,
        """
        import pytest, torch

        @pytest.fixture
        def x():
            x = torch.ones(8, device="cuda")
            x.add_(x).zero_().tolist()  # loading a kernel would wait for the whole device
            return x

        @pytest.mark.gpu_states("dirty-memory")
        def test_uninitialised(x):
            torch.zeros(8, device="cuda")  # the allocator hands this block out again
            assert torch.empty(8, device="cuda").tolist() == [0] * 8

        @pytest.mark.gpu_states("side-stream")
        def test_wrong_stream(x):
            x.fill_(1)
            with torch.cuda.stream(torch.cuda.default_stream()):
                x.add_(x)
            assert x.tolist() == [2] * 8

        @pytest.mark.gpu_states("slow-streams")
        def test_missing_wait(x):
            with torch.cuda.stream(torch.cuda.Stream()):
                x.fill_(1)
            torch.ones(8, device="cuda").tolist()
            assert x.tolist() == [1] * 8
        """,
    )
    done = run(tmp_path, *AS_THEY_COME)
    assert {name: done[name]["states"] for name in done.findings} == {
        "test_uninitialised": ["dirty-memory"],
        "test_wrong_stream": ["side-stream"],
        "test_missing_wait": ["slow-streams"],
    }
