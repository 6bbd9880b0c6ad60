"""Several xdist workers on one real card."""

import pytest

from support.gpu_runs import on_workers

pytestmark = pytest.mark.gpu_required

HEALTHY = """
    @pytest.mark.parametrize("n", range(3))
    def test_{}(n):
        assert cupy.cuda.runtime.getDeviceCount() == 1
        assert launch(fine).get()[0] == 1
"""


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
