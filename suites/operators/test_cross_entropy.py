import numpy as np
import pytest
from comparing import cases, check, strided

from gpu_suite_kernels.precision import DTYPES, accumulator

pytestmark = pytest.mark.gpu_required


@cases(
    empty=[(0, 10)],
    single=[(1, 1)],
    odd=[(13, 37)],
    strided=[(13, 37), strided],
    many_rows=[(66_001, 3)],
    many_classes=[(5, 30_011)],
)
def test_forward_and_backward(normal, shape, layout):
    rows, classes = shape
    labels = np.random.default_rng(0).integers(classes, size=rows)
    how = {"layout": layout, "terms": classes}
    for dtype in DTYPES:
        logits, dlosses = normal(shape, dtype), normal(rows, accumulator(dtype))
        losses = check("softmax_cross_entropy", logits, labels, **how)
        dlogits = check("softmax_cross_entropy_backward", dlosses, logits, labels, **how)
        assert (losses.dtype, dlogits.dtype) == (accumulator(dtype), dtype)


def test_large_and_masked_logits_do_not_overflow():
    logits = np.float16([[60_000, 0, -60_000], [-np.inf, 7, 7]])
    losses = check("softmax_cross_entropy", logits, np.int32([2, 1]))
    assert losses.tolist() == pytest.approx([120_000, np.log(2)])


def test_a_label_that_names_no_class_gives_nan(normal):
    logits, labels = normal((3, 4), np.float32), np.int64([-1, 2, 4])
    losses = check("softmax_cross_entropy", logits, labels, terms=4)
    check("softmax_cross_entropy_backward", np.ones(3, np.float32), logits, labels, terms=4)
    assert np.isnan(losses).tolist() == [True, False, True]
