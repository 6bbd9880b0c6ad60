"""Tests that take much of the card. Run these with nothing else on it, and not under xdist."""

import os
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from gpu_suite.device.inventory import inventory
from support.gpu_runs import AS_THEY_COME, KERNELS, on_workers, run, start, write_suite

pytestmark = pytest.mark.gpu_required


@pytest.fixture(autouse=True)
def quiet_card():
    if strangers():
        pytest.skip("needs a card that no other process is using")


def strangers():
    return set(inventory().cards[0].tenants) - {os.getpid()}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("state", "killed"), [("low-memory", "the main process"), ("busy-neighbour", "the worker")]
)
def test_ballast_and_neighbours_die_with_their_trial(state, killed, tmp_path):
    write_suite(
        tmp_path,
        KERNELS,
        """
        import os, pathlib, time

        def test_it():
            launch(fine).get()
            if os.path.exists("first"):
                pathlib.Path("pid").write_text(str(os.getpid()))
                os.rename("pid", "worker")
                time.sleep(60)
            pathlib.Path("first").touch()
        """,
    )
    free = inventory().cards[0].free_bytes
    with start(tmp_path, *AS_THEY_COME, f"--gpu-states={state}") as main:
        try:
            wait_until(lambda: (tmp_path / "worker").exists() or main.poll() is not None)
            assert main.poll() is None, main.stdout.read()
            if state == "low-memory":
                assert inventory().cards[0].free_bytes < free / 10
            else:
                assert len(strangers()) == 2
            worker = psutil.Process(int((tmp_path / "worker").read_text()))
            (worker if killed == "the worker" else main).kill()
            wait_until(
                lambda: not strangers() and inventory().cards[0].free_bytes > 0.99 * free, 10
            )
        finally:
            main.kill()


def test_healthy_tests_stay_green(tmp_path):
    suite = Path(__file__).with_name("healthy_cupy.py")
    done = run(tmp_path, suite, *AS_THEY_COME, "--gpu-states=low-memory,busy-neighbour")
    assert (done.status, done.not_run) == (0, {})
    assert list(done.executions("state")["outcome"]) == ["passed"] * 2 * len(done.result["tests"])


RESERVING = {
    "cupy": "import cupy\nPOOL = cupy.empty(MOST, 'u1')",
    "cupy, from the driver's pool": "import cupy\nPOOL = cupy.cuda.malloc_async(MOST)",
    "torch": "import torch\nPOOL = torch.empty(MOST, dtype=torch.uint8, device='cuda')",
    "jax": "import jax\nPOOL = jax.numpy.ones(3)",
    "jax, told to": "os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] = 'true'\n"
    "import jax\nPOOL = jax.numpy.ones(3)",
}


@pytest.mark.parametrize("how", RESERVING)
def test_what_an_import_reserves_is_left_to_the_worker(tmp_path, how):
    if find_spec(library := how.partition(",")[0]) is None:
        pytest.skip(f"needs {library}")
    head = f"import os\nMOST = {inventory().cards[0].memory_bytes * 6 // 10}"
    body = "jax.numpy.ones(MOST // 6).block_until_ready()" if library == "jax" else "pass"
    write_suite(tmp_path, head, RESERVING[how], f"def test_it(): {body}")
    done = run(tmp_path, "--gpu-mode=triage")
    assert (done.status, done.findings, done.not_run) == (0, {}, {})
    assert " passed in " in done.output.splitlines()[-1]


def test_a_neighbour_that_fills_the_card_is_not_blamed(tmp_path):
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
