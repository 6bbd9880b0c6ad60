"""The operators, on CuPy arrays.

Each checks its arguments, launches on the current stream and returns without waiting. Results are
new arrays in C order, and the same inputs always give the same bits.
"""

from gpu_suite_kernels.operators.broadcast import broadcast_add, broadcast_add_backward
from gpu_suite_kernels.operators.linear import (
    convolution,
    convolution_backward,
    fully_connected,
    fully_connected_backward,
)
from gpu_suite_kernels.operators.loss import softmax_cross_entropy, softmax_cross_entropy_backward
from gpu_suite_kernels.operators.normalization import (
    batch_norm,
    batch_norm_backward,
    residual_block,
    residual_block_backward,
)
from gpu_suite_kernels.operators.pointwise import (
    FUNCTIONS,
    elementwise,
    elementwise_backward,
    fill,
    relu,
    relu_backward,
    sgd,
)
from gpu_suite_kernels.operators.pooling import roi_pool, roi_pool_backward
from gpu_suite_kernels.operators.reduction import sum_keep_lowest, sum_keep_lowest_backward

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
