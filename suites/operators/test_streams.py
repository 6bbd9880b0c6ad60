import numpy as np
import pytest
from comparing import cupy, dense, operators

pytestmark = pytest.mark.gpu_required


def test_launches_go_to_the_current_stream():
    """A capture holds back its own stream's work, so a launch on another would run only once."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        weight, gradient = dense(np.zeros(100)), dense(np.ones(100))
        operators.sgd(weight, gradient, 1)  # loads the kernel, before the capture
        stream.begin_capture()
        try:
            operators.sgd(weight, gradient, 10)
        finally:
            graph = stream.end_capture()
        graph.launch(stream)
        graph.launch(stream)
        assert weight.get().tolist() == [-21] * 100
