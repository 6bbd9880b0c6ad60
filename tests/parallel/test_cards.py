"""Which cards the workers get, on a pretend machine."""

GPU = "GPU-a1345678-0000-1111-2222-333344445555"
MIG = "MIG-b1345678-0000-1111-2222-333344445555"
ONE_CARD = """
import cupy, pytest

COUNT = cupy.cuda.runtime.getDeviceCount()  # CUDA starts during collection

@pytest.mark.gpu_required
@pytest.mark.parametrize("n", range(6))
def test_one(n):
    assert COUNT == 1
    cupy.zeros(8)
"""


def test_workers_share_out_the_visible_cards(suite, runs):
    visible = ["3", GPU, MIG]
    suite.use_fake_gpu(FAKE_GPU_CARDS="4", FAKE_GPU_MIG="2", CUDA_VISIBLE_DEVICES=",".join(visible))
    cards = [*visible, "3"]
    suite.write(test_a=ONE_CARD)
    result = suite.run("--gpu-mode=sequence", f"-n{len(cards)}")
    assert result.counts == {"passed": 6}
    given = {(run.worker, run.cards) for run in runs()}
    assert given == {(f"gw{lane}", card) for lane, card in enumerate(cards)}


def test_a_test_for_two_cards_gets_two(suite, runs):
    suite.use_fake_gpu(FAKE_GPU_CARDS="4")
    pair = """
        import cupy, pytest

        def test_mate(): pass

        @pytest.mark.gpu_required(count=2)
        def test_two():
            assert cupy.cuda.runtime.getDeviceCount() == 2
        """
    five = "import pytest\n@pytest.mark.gpu_required(count=5)\ndef test_five(): pass"
    suite.write(test_a=pair, test_b=pair, test_c="def test_one(): pass", test_d=five)
    result = suite.run("-n2", "--dist=loadfile", "-rs")
    assert (result.status, result.counts) == (0, {"passed": 5, "skipped": 1})
    assert "needs 5 GPUs, found 4" in result.out
    ran = runs()
    assert {run.nodeid: run.cards for run in ran[:5]} == {
        "test_c.py::test_one": "0",
        "test_a.py::test_mate": "0,1",
        "test_a.py::test_two": "0,1",
        "test_b.py::test_mate": "2,3",
        "test_b.py::test_two": "2,3",
    }
    alone = [(run.nodeid.endswith("two"), len(run.cards.split(","))) for run in ran[5:]]
    assert sorted(alone) == [(False, 1)] * 3 + [(True, 2)] * 2


def test_a_fatal_error_costs_one_test_and_the_worker_keeps_its_card(suite, runs):
    suite.use_fake_gpu(FAKE_GPU_CARDS="3")
    fatal = """
        import cupy

        def test_fatal():
            cupy.RawKernel("// fault: 700", "stray")((1,), (1,), ())

        def test_next():
            cupy.zeros(8).get()
        """
    suite.write(test_a=fatal, test_b=fatal)
    specs = "--tx=popen", "--tx=popen//env:CUDA_VISIBLE_DEVICES=0,2"
    result = suite.run("--gpu-mode=sequence", "--dist=loadfile", *specs, "--gpu-states=blocking")
    assert result.counts == {"failed": 2, "passed": 2}
    assert result.tests["test_fatal"]["error"]["kind"] == "illegal-address"
    ran = runs()
    assert len({run.pid for run in ran}) == 8  # each: the sequence, a replay, its rest, the state
    assert {(run.worker, run.cards) for run in ran} == {("gw0", "1"), ("gw1", "0,2")}
