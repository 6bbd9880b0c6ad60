"""Two real processes that meet in collectives, started as a launcher starts them."""

import json

import pytest

from gpu_suite import load

# The ranks join at import, as with mpi4py. A second process of one rank would find its name taken.
GROUP = """
    import os, time
    RANK, turns = os.environ[os.environ["RANK_VARIABLE"]], []
    open(f"../joined-{RANK}", "x").close()

    def gather(value):
        turns.append(value)
        with open(f"../sent-{RANK}", "a") as file:
            print(value, file=file)
        for _ in range(3000):
            sent = [f"../sent-{n}" for n in "01"]
            sent = [open(path).read().split() for path in sent if os.path.exists(path)]
            if len(sent) == 2 and min(map(len, sent)) >= len(turns):
                return [each[len(turns) - 1] for each in sent]
            time.sleep(0.01)
        raise TimeoutError
"""


@pytest.mark.parametrize(
    ("own", "size"), [("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")]
)
def test_each_rank_runs_the_sequence_once_and_has_its_own_result(suite, own, size):
    suite.write(
        {"known.txt": "test_it.py::test_known  # only-error=KeyError"},
        conftest=GROUP,
        test_it="""
        import pytest
        from conftest import RANK, gather

        def test_on_one_rank(): assert gather("a") == ["a", "a"] and RANK == "0"
        def test_known(): {}[gather("b")[0]]
        @pytest.mark.gpu_isolated
        def test_last(): assert gather(RANK) == ["0", "1"]
        """,
    )
    processes = []
    for rank in "01":
        suite.environ |= {"RANK_VARIABLE": own, own: rank, size: "2"}
        options = "--gpu-states=twice", "--gpu-known=known.txt", "--gpu-json=result.json"
        processes.append(suite.start("pytest", "--gpu-suite", *options))
    first, second = map(suite.finish, processes)
    assert (first.status, second.status) == (0, 1)
    assert second.counts == {"failed": 1, "xfailed": 1, "passed": 1}
    assert "Not run: isolation" in first.out and f"rank 0 of 2, by {size}" in first.out
    for name, verdict in (("result.json", "passed"), ("result.rank1.json", "failed")):
        tests = json.loads((suite.path / name).read_text())["tests"]
        assert [entry["verdict"] for entry in tests] == [verdict, "failed", "passed"]
    assert sorted(load(suite.path / ".gpu-suite").runs["rank"]) == [0, 1]


def test_what_would_put_ranks_out_of_step_is_refused(suite):
    suite.write(test_it="def test(): pass")
    suite.environ |= {"SLURM_PROCID": "0", "SLURM_NTASKS": "2"}
    assert suite.run().json["cost"]["executions"] == 2  # a batch script is no rank
    suite.environ["SLURM_STEP_NUM_TASKS"] = "2"
    refused = suite.run("--gpu-order=random")
    assert refused.status == 4 and "random:SEED" in refused.err
    refused = suite.command("bisect", "test_it.py::test")
    assert refused.status == 2 and "2 ranks" in refused.err
