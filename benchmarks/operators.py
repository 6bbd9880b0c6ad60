"""Bandwidth of the element-wise operators and batch norm, beside a device copy and PyTorch.

A "pass" reads or writes one whole tensor, and the copy makes two. Each row is rated twice:

  moved    the passes that the algorithm makes. In training, batch norm needs a sum over the whole
           channel before it can write anything, so it reads its inputs a second time.
  least    every input read once and every output written once, which only a tensor that fits in
           the cache could achieve.

The target, 70% of the copy, is held against `moved`. Per-channel arrays and partial sums are not
counted. Times are for whole calls, allocation included, measured with CUDA events.
"""

import argparse
import importlib.util
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

TARGET = 0.70
SHAPE = (128, 256, 56, 56)  # ResNet-50's largest activation: 200 MB in float16, four times the L2
CALLS = 5
ROUNDS = 5

Call = Callable[[], object]


class Case(NamedTuple):
    name: str
    moved: int
    least: int
    call: Call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", type=int, nargs="+", default=SHAPE, help="N C [H W]")
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")
    parser.add_argument("--only", default="", metavar="TEXT", help="operators whose name has TEXT")
    options = parser.parse_args()
    if len(options.shape) < 2 or min(options.shape) < 1:
        parser.error("--shape needs two or more positive lengths")
    if importlib.util.find_spec("cupy") is None:
        print("Not run: the operator benchmark needs CuPy and a GPU.")
        return
    import cupy

    try:
        card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        print(f"Not run: the operator benchmark needs a GPU ({error}).")
        return

    torch = None if options.no_torch else usable_torch()
    peer = f"PyTorch {torch.__version__}" if torch else "no PyTorch"
    print(f"{card}, shape {tuple(options.shape)}, {peer}. Target: moved at {TARGET:.0%} of copy.\n")
    print("| Operator | dtype | ms | GB/s | Passes | Moved | Least | Target | PyTorch ms |")
    print("|---|---|--:|--:|---|--:|--:|---|--:|")
    for dtype in "float16", "float32", "float64":
        report(tuple(options.shape), dtype, torch, options.only)


def usable_torch() -> Any:
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def report(shape: tuple[int, ...], dtype: str, torch: Any, only: str) -> None:
    import cupy
    import numpy as np

    from gpu_suite_kernels.precision import accumulator

    x, dy, out = (noise(shape, dtype, seed) for seed in range(3))
    channels = [cupy.asarray(np.ones(shape[1], accumulator(dtype))) for _ in range(4)]
    theirs = torch_calls(torch, x, dy, out, *channels) if torch else {}

    copy = seconds(lambda: out.data.copy_from_device_async(x.data, x.nbytes))
    speed = 2 * x.nbytes / copy / 1e9
    print(f"| device copy | {dtype} | {copy * 1e3:.3f} | {speed:,.0f} | 2 | | | | |")
    for name, moved, least, call in our_cases(x, dy, out, *channels):
        if only not in name:
            continue
        took = seconds(call)
        share = copy / 2 / took
        cells = (
            name,
            dtype,
            f"{took * 1e3:.3f}",
            f"{moved * x.nbytes / took / 1e9:,.0f}",
            f"{moved}" if moved == least else f"{moved} (least {least})",
            f"{moved * share:.0%}",
            f"{least * share:.0%}",
            "met" if moved * share >= TARGET else "MISSED",
            f"{seconds(theirs[name]) * 1e3:.3f}" if torch else "",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def noise(shape: tuple[int, ...], dtype: str, seed: int) -> Any:
    """Make a tensor of copies of one random sample: generating it all would take the longest."""
    import cupy
    import numpy as np

    sample = cupy.asarray(np.random.default_rng(seed).normal(size=shape[1:]).astype(dtype))
    return cupy.broadcast_to(sample, shape).copy()


def our_cases(x: Any, dy: Any, out: Any, gamma: Any, beta: Any, *running: Any) -> Iterator[Case]:
    from gpu_suite_kernels import operators as ops

    yield Case("fill", 1, 1, partial(ops.fill, out, 1.5))
    for name in ops.FUNCTIONS:
        yield Case(name, 2, 2, partial(ops.elementwise, name, x))
        yield Case(f"{name} backward", 3, 3, partial(ops.elementwise_backward, name, dy, x))
    yield Case("sgd", 3, 3, partial(ops.sgd, out, dy, 0.01))
    yield Case("add", 3, 3, partial(ops.broadcast_add, x, dy))
    yield Case("broadcast add", 2, 2, partial(ops.broadcast_add, x, per_channel(dy)))

    for mode, is_global in ("training", False), ("global", True):
        again = 0 if is_global else 1
        norm = partial(ops.batch_norm, x, gamma, beta, running, use_global_stats=is_global)
        saved = norm()[1]
        backward = partial(ops.batch_norm_backward, dy, x, gamma, saved)
        yield Case(f"batch norm, {mode}", 2 + again, 2, norm)
        yield Case(f"batch norm backward, {mode}", 3 + 2 * again, 3, backward)

        block = partial(ops.residual_block, x, dy, gamma, beta, running, use_global_stats=is_global)
        backward = partial(ops.residual_block_backward, dy, x, block()[0], gamma, saved)
        yield Case(f"residual block, {mode}", 3 + again, 3, block)
        yield Case(f"residual block backward, {mode}", 5 + 2 * again, 5, backward)


def torch_calls(torch: Any, *arrays: Any) -> dict[str, Call]:
    """The same work on the same memory, by PyTorch's eager operators and its autograd."""
    x, dy, out, gamma, beta, *running = map(torch.from_dlpack, arrays)
    bias = per_channel(dy)
    calls: dict[str, Call] = {
        "fill": lambda: out.fill_(1.5),
        "sgd": lambda: out.add_(dy, alpha=-0.01),
        "add": lambda: x + dy,
        "broadcast add": lambda: x + bias,
    }

    def both_ways(forward: str, backward: str, function: Any, *inputs: Any) -> None:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        y = function(*leaves)
        calls[forward] = lambda: function(*inputs)
        calls[backward] = lambda: torch.autograd.grad(y, leaves, dy, retain_graph=True)

    for name in "relu", "sigmoid", "square", "tanh":
        both_ways(name, f"{name} backward", getattr(torch, name), x)
    for mode in "training", "global":

        def norm(x: Any, gamma: Any, beta: Any, training: bool = mode == "training") -> Any:
            return torch.nn.functional.batch_norm(x, *running, gamma, beta, training)

        def block(x: Any, shortcut: Any, gamma: Any, beta: Any, norm: Any = norm) -> Any:
            return norm(x, gamma, beta).add_(shortcut).relu_()

        both_ways(f"batch norm, {mode}", f"batch norm backward, {mode}", norm, x, gamma, beta)
        names = f"residual block, {mode}", f"residual block backward, {mode}"
        both_ways(*names, block, x, dy, gamma, beta)
    return calls


def per_channel(tensor: Any) -> Any:
    """View a tensor's first values as a bias of shape (C, 1, ...)."""
    channels = tensor.shape[1]
    return tensor.reshape(-1)[:channels].reshape(channels, *[1] * (tensor.ndim - 2))


def seconds(call: Call) -> float:
    """Return the median time of a call. Both libraries work on the default stream."""
    import cupy

    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    times = []
    for _ in range(ROUNDS):
        call()  # compiles, and keeps the card busy while the first timed call is prepared
        start.record()
        for _ in range(CALLS):
            call()
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1e3 / CALLS)
    return float(statistics.median(times))


if __name__ == "__main__":
    main()
