"""Several xdist workers on one real card."""

import os
from textwrap import dedent

import pytest

from gpu_suite.device.inventory import inventory
from support.gpu_runs import KERNELS, run

pytestmark = pytest.mark.gpu_required

HEALTHY = """
    @pytest.mark.parametrize("n", range(3))
    def test_{}(n):
        assert cupy.cuda.runtime.getDeviceCount() == 1
        assert launch(fine).get()[0] == 1
"""


def on_workers(folder, workers, *options, **files):
    """Each file runs on a worker of its own, and all on the first card."""
    (folder / "pytest.ini").write_text("[pytest]\n")
    for name, parts in files.items():
        (folder / f"{name}.py").write_text("\n".join(map(dedent, [KERNELS, *parts])))
    options = "-p", "xdist.plugin", f"-n{workers}", "--dist=loadfile", *options
    return run(folder, *options, CUDA_VISIBLE_DEVICES=inventory().cards[0].selector)


def test_a_polluter_is_found_on_its_own_worker(tmp_path):
    pair = """
        def test_polluter():
            cupy.get_default_memory_pool().set_limit(size=1 << 20)

        def test_victim():
            cupy.zeros(8 << 20, "u1")
        """
    files = {f"test_{name}": [HEALTHY.format(name)] for name in "ab"}
    done = on_workers(tmp_path, 3, "--gpu-mode=triage", test_c=[pair], **files)
    assert done.findings == {"test_victim": "victim"}
    victim = done["test_victim"]
    assert (victim["culprits"], victim["cause"]) == (["test_c.py::test_polluter"], "tests")
    assert victim["reproduce"].endswith("test_c.py::test_polluter test_c.py::test_victim")
    assert {entry["lane"] for entry in done.result["tests"]} == {0, 1, 2}


def test_an_illegal_access_costs_one_test(tmp_path):
    files = {f"test_{name}": [HEALTHY.format(name)] for name in "abc"}
    files["test_a"].insert(0, "def test_wild(): launch(wild)")
    done = on_workers(tmp_path, 3, **files)
    assert done.findings == {"test_wild": "failed"}
    assert done["test_wild"]["error"]["kind"] == "illegal-address"
    assert "1 failed, 9 passed" in done.output
    sequence = done.executions("sequence")
    assert (len(sequence), sequence["worker"].nunique()) == (10, 4)
    assert (sequence.drop("test_wild")["gpu_peak_bytes"] > 0).all()
    assert len(done.executions("isolated")) == 10


def test_a_neighbour_that_fills_the_card_is_not_blamed(tmp_path):
    if set(inventory().cards[0].tenants) - {os.getpid()}:
        pytest.skip("needs a card that no other process is using")
    meeting = """
        import os, time

        def wait_for(path):
            deadline = time.monotonic() + 20
            while not os.path.exists(path) and time.monotonic() < deadline:
                time.sleep(0.01)

        def most_of_the_card():
            return cupy.empty(cupy.cuda.runtime.memGetInfo()[1] * 6 // 10, "u1")
        """
    hog = """
        def test_hog():
            memory = most_of_the_card()
            open("held", "w").close()
            wait_for("met")
        """
    squeezed = """
        def test_squeezed():
            wait_for("held")
            try:
                most_of_the_card()
            finally:
                open("met", "w").close()
        """
    files = {"test_a": [meeting, hog], "test_b": [meeting, squeezed]}
    done = on_workers(tmp_path, 2, "--gpu-mode=triage", **files)
    assert done.findings == {"test_squeezed": "flaky"}
    entry = done["test_squeezed"]
    assert (entry["cause"], entry["error"]["kind"]) == ("neighbour", "out-of-memory")
    assert entry["culprits"] == entry["suspects"] == []
