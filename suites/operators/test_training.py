import numpy as np
import pytest
from comparing import dense, operators, to_device, to_host

from gpu_suite_kernels import reference
from gpu_suite_kernels.network import Network, make_batch
from gpu_suite_kernels.precision import DTYPES, assert_close

pytestmark = pytest.mark.gpu_required

both_modes = pytest.mark.parametrize("use_global_stats", [False, True], ids=["training", "global"])


def batch(seed, dtype, size=64):
    images, labels = make_batch(seed, size)
    return to_device((images.astype(dtype), labels))


@both_modes
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_loss_falls_on_images_never_seen_before(dtype, use_global_stats):
    network = Network(operators, dense, dtype, use_global_stats=use_global_stats)
    losses = [
        network.step(*batch(seed, dtype), learning_rate=0.05).get().mean() for seed in range(12)
    ]
    assert losses[0] > 2
    assert losses[-1] < 0.25


@both_modes
def test_two_steps_match_the_reference(use_global_stats):
    actual = Network(operators, dense, np.float64, use_global_stats=use_global_stats)
    expected = Network(reference, np.asarray, np.float64, use_global_stats=use_global_stats)
    for seed in range(2):
        data = batch(seed, np.float64, size=8)
        losses = actual.step(*data, learning_rate=0.05).get()
        assert_close(losses, expected.step(*to_host(data), learning_rate=0.05), terms=8 * 24 * 24)
    for name in "filters", "gamma", "dense":
        assert_close(actual.parameters[name].get(), expected.parameters[name], terms=8 * 24 * 24)
