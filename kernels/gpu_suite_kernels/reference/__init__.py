"""The operators in plain NumPy, with the same signatures as in `operators`.

Whatever the dtype of the arguments, they compute in float64 and return float64.
"""

from gpu_suite_kernels.reference.broadcast import broadcast_add, broadcast_add_backward
from gpu_suite_kernels.reference.linear import (
    convolution,
    convolution_backward,
    fully_connected,
    fully_connected_backward,
)
from gpu_suite_kernels.reference.loss import softmax_cross_entropy, softmax_cross_entropy_backward
from gpu_suite_kernels.reference.normalization import (
    batch_norm,
    batch_norm_backward,
    residual_block,
    residual_block_backward,
)
from gpu_suite_kernels.reference.pointwise import (
    FUNCTIONS,
    elementwise,
    elementwise_backward,
    fill,
    relu,
    relu_backward,
    sgd,
)
from gpu_suite_kernels.reference.pooling import roi_pool, roi_pool_backward
from gpu_suite_kernels.reference.reduction import sum_keep_lowest, sum_keep_lowest_backward

__all__ = [
    "FUNCTIONS",
    "batch_norm",
    "batch_norm_backward",
    "broadcast_add",
    "broadcast_add_backward",
    "convolution",
    "convolution_backward",
    "elementwise",
    "elementwise_backward",
    "fill",
    "fully_connected",
    "fully_connected_backward",
    "relu",
    "relu_backward",
    "residual_block",
    "residual_block_backward",
    "roi_pool",
    "roi_pool_backward",
    "sgd",
    "softmax_cross_entropy",
    "softmax_cross_entropy_backward",
    "sum_keep_lowest",
    "sum_keep_lowest_backward",
]
