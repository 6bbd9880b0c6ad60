"""A failure on a worker is explained by that worker's own order, or by its neighbours."""

import pytest


@pytest.mark.slow
def test_a_victim_is_diagnosed_against_its_own_workers_order(suite, runs):
    suite.use_fake_gpu(FAKE_GPU_CARDS="2")
    polluter = "import os\ndef test_{}(): os.environ['TUNED'] = '1'\n"
    suite.write(
        test_a=polluter.format("elsewhere") + "def test_a(): pass\ndef test_b(): pass",
        test_b=polluter.format("polluter") + "def test_victim(): assert 'TUNED' not in os.environ",
    )
    result = suite.run("--gpu-mode=triage", "-n", "2", "--dist", "loadfile")
    victim = result.tests["test_victim"]
    assert (victim["verdict"], victim["confirmed"], victim["lane"]) == ("victim", True, 1)
    assert victim["culprits"] == ["test_b.py::test_polluter"]
    assert victim["reproduce"] == "pytest test_b.py::test_polluter test_b.py::test_victim"
    assert "notes" not in victim  # the command was seen to work
    replays = [run for run in runs()[5:] if run.worker != "master"]
    assert {(run.worker, run.cards) for run in replays} == {("gw1", "1")}
    assert "test_a.py::test_elsewhere" not in {run.nodeid for run in replays}


def test_a_neighbours_memory_is_no_pollution(suite):
    """Processes on the pretend card do not see each other's memory, so a file stands for it."""
    suite.use_fake_gpu()
    suite.write(
        meeting="""
        import os, time

        def wait_for(path):
            deadline = time.monotonic() + 60
            while not os.path.exists(path) and time.monotonic() < deadline:
                time.sleep(0.01)
        """,
        test_a="""
        import os, meeting

        def test_hog():
            open("../held", "w").close()
            meeting.wait_for("../met")
            os.remove("../held")
        """,
        test_b="""
        import os, cupy, meeting

        def test_squeezed():
            if not os.path.exists("../met"):
                meeting.wait_for("../held")
            try:
                cupy.empty((100 if os.path.exists("../held") else 1) << 30, "u1")
            finally:
                open("../met", "w").close()
        """,
    )
    result = suite.run("--gpu-mode=triage", "-n2")
    entry = result.tests["test_squeezed"]
    assert (entry["cause"], entry["error"]["kind"]) == ("neighbour", "out-of-memory")
    assert (entry["verdict"], entry["culprits"], entry["suspects"]) == ("flaky", [], [])
    assert result.verdicts["test_hog"] == "passed"
    assert entry["reproduce"] == "pytest --gpu-suite --gpu-mode=sequence -n2"
    assert "use fewer workers for each card" in result.out
