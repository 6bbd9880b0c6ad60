"""No state raises a false alarm. `make demo` shows that each catches its fault."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from support.gpu_runs import AS_THEY_COME, run, write_suite

pytestmark = pytest.mark.gpu_required

# In groups, so that xdist can share them out. The other states are in test_whole_card.py.
CASES = [
    ("cupy", "dirty-memory,dirty-shared,guard-pages,guard-bands,blocking,gc-storm"),
    ("cupy", "side-stream,slow-streams,few-sms"),
    ("cupy", "debug-build"),
    ("cupy", "cold-start"),
    ("torch", "dirty-memory,dirty-shared,guard-pages,guard-bands"),
    ("torch", "side-stream,slow-streams,few-sms,gc-storm"),
    ("numba", "dirty-memory,dirty-shared,guard-pages,guard-bands,debug-build"),
]


@pytest.mark.parametrize(("library", "states"), CASES)
def test_healthy_tests_stay_green(library, states, tmp_path):
    if find_spec(library) is None:
        pytest.skip(f"needs {library}")
    suite = Path(__file__).with_name(f"healthy_{library}.py")
    done = run(tmp_path, suite, *AS_THEY_COME, f"--gpu-states={states}")
    assert done.status == 0 and all("before the first array" in r for r in done.not_run.values())
    aside = sum(int(what.split()[2]) for what in done.not_run)
    executions = len(states.split(",")) * len(done.result["tests"]) - aside
    assert list(done.executions("state")["outcome"]) == ["passed"] * executions
    assert aside < executions / 3


def test_what_side_stream_cannot_do_to_a_test_is_not_run(tmp_path):
    pytest.importorskip("torch")
    source = """
        import pytest, threading, torch

        @pytest.fixture(scope="class")
        def device():
            with torch.device("cuda"): yield

        class TestUnderAMode:
            def test_one(self, device): assert torch.ones(1).is_cuda
            def test_two(self, device): assert torch.ones(1).is_cuda

        def test_thread_first():
            threading.Thread(target=int).start()
            torch.ones(1, device="cuda")

        def test_where_a_warning_points():
            x = torch.ones(2, 2, device="cuda")
            with pytest.warns(UserWarning) as caught: torch.nn.functional.softmax(x)
            assert caught[0].filename == __file__
    """
    write_suite(tmp_path, source)
    done = run(tmp_path, *AS_THEY_COME, "--gpu-states=side-stream")
    aside, intruded = (item["reason"] for item in done.result["run"]["not_run"])
    assert done.status == 0 and "stepped aside" in aside and "dispatch" in intruded
