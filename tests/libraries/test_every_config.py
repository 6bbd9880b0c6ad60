"""`every-config` with real Triton kernels, in its interpreter."""

from importlib.util import find_spec

import pytest

from support.gpu_runs import AS_THEY_COME, run, write_suite

pytestmark = pytest.mark.skipif(
    not (find_spec("triton") and find_spec("torch")), reason="needs Triton and PyTorch"
)

KERNELS = """
    import pytest, torch, triton, triton.language as tl
    from triton.runtime.errors import OutOfResources

    def tuned(*tiles, **options):
        configs = [triton.Config({"TILE": tile}) for tile in tiles]
        return triton.autotune(configs, [], do_bench=lambda call, quantiles: [1], **options)

    @tuned(8, 16, 4)
    @triton.jit
    def fill(out, TILE: tl.constexpr):
        at = tl.arange(0, TILE)
        tl.store(out + at, 1, mask=at < 8)

    @tuned(8, 16, 32, reset_to_zero=["out"])
    @triton.jit
    def add(out, TILE: tl.constexpr):
        at = tl.arange(0, TILE)
        tl.atomic_add(out + at, 1, mask=at < 8)
"""


@pytest.fixture
def swept(tmp_path):
    def swept(source, *options):
        write_suite(tmp_path, KERNELS, source)
        return run(tmp_path, "--gpu-states=every-config", *options, TRITON_INTERPRET="1")

    return swept


def test_only_a_configuration_that_applies_can_fail_a_test(swept):
    done = swept(
        """
        def refuse(arguments):
            raise OutOfResources(2, 1, "shared memory")

        def test_fault():
            fill[(1,)](out := torch.zeros(8))
            assert out.sum() == 8

        def test_accumulates():
            out = torch.full((8,), 5.0)
            add.cache.clear()
            add[(1,)](out)
            add[(1,)](out)
            assert out.sum() == 16

        def test_pruned_or_too_large():
            prune = {"early_config_prune": lambda configs, *_, **__: configs[:2]}
            kernel = tuned(8, 2, 4, prune_configs_by=prune)(fill.fn)
            kernel.configs[1].pre_hook = refuse
            kernel[(1,)](out := torch.zeros(8))
            assert out.sum() == 8

        seen = []

        def test_breaks_itself():
            add[(1,)](torch.zeros(8))
            seen.append(1)
            assert seen == [1]

        def test_no_kernel(): pass
        """,
        *AS_THEY_COME,
    )
    assert done.findings == {"test_fault": "state-sensitive"}
    error = done["test_fault"]["error"]
    assert error["kernel"] == "fill" and "TILE=4" in error["detail"]
    reasons = [i["reason"] for i in done.result["run"]["not_run"] if "every-config" in i["what"]]
    assert len(reasons) == 2 and "no kernel with several configurations" in reasons[0]


def test_what_was_tuned_before_a_test_stays_tuned(swept):
    done = swept(
        """
        early = tuned(8, 16, reset_to_zero=["out"])(add.fn)
        early[(1,)](torch.zeros(8))

        @pytest.fixture(scope="module")
        def warm(): add[(1,)](torch.zeros(8))

        def test_only_its_fixture_launches(warm): pass

        @pytest.mark.parametrize("kernel", [add, early], ids=["fixture", "import"])
        def test_accumulates(warm, kernel):
            kernel[(1,)](out := torch.full((8,), 5.0))
            assert out.sum() == 48

        def test_tunes_once():
            for _ in range(2): fill[(1,)](torch.zeros(8))
            assert len(fill.cache) == 1
        """,
        *AS_THEY_COME,
    )
    assert done.findings == {}
    assert [name for name in done.not_run if "every-config" in name] == ["every-config for 1 test"]


@pytest.mark.slow
def test_the_guilty_one_of_two_kernels_is_named(swept):
    done = swept(
        """
        def test_it():
            fill[(1,)](out := torch.zeros(8))  # the launch
            add[(1,)](torch.zeros(8))
            assert out.sum() == 8
        """,
        "--gpu-mode=triage",
    )
    entry = done["test_it"]
    assert entry["confirmed"] and entry["error"]["kernel"] == "fill"
    assert "# the launch" in entry["why"]["code"] and "TILE=4" in entry["why"]["explanation"]
