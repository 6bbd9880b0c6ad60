"""Process-wide GPU settings that a test can leave changed for the next one."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from gpu_suite.device import captures, context
from gpu_suite.device.imports import imported, when_imported
from gpu_suite.device.mapped import cuda_libraries
from gpu_suite.device.pools import CupyPool, device_pools
from gpu_suite.device.problems import attempt
from gpu_suite.sizes import format_size

DEFAULTS: dict[str, str] = {
    "context:current-device": "0",
    "context:heap-limit": "8388608",
    "context:stack-limit": str(context.DEFAULT_STACK_BYTES),
    "context:stream-capture": "none",
    "cudart:pending-error": "none",
    "cupy:allocator": "the default pool",
    "cupy:current-device": "0",
    "cupy:current-stream": "the default stream",
    "cupy:fft-nd-planning": "True",
    "cupy:linalg-errors": "ignore",
    "cupy:memory-hooks": "none",
    "cupy:pool-limit": "none",
    "cupy:stream-capture": "none",
    "torch:anomaly-detection": "False",
    "torch:autocast": "False",
    "torch:cudnn-benchmark": "False",
    "torch:cudnn-deterministic": "False",
    "torch:cudnn-enabled": "True",
    "torch:current-device": "0",
    "torch:current-stream": "the default stream",
    "torch:default-device": "cpu",
    "torch:default-dtype": "torch.float32",
    "torch:deterministic": "False",
    "torch:flash-attention": "True",
    "torch:grad-enabled": "True",
    "torch:half-reduction": "True",
    "torch:memory-fraction": "1.0",
    "torch:stream-capture": "none",
    "torch:sync-debug-mode": "0",
    "torch:tf32-cudnn": "True",
    "torch:tf32-matmul": "False",
}

# Each setting is read on its own, so that one which a version lacks hides no other.
Readers = Iterator[tuple[str, Callable[[], object]]]


def gpu_settings(deep: bool) -> dict[str, str]:
    """The settings that are not at their default. ``deep`` adds those that are rarely the cause."""
    captures.watch()
    _watch_jax()
    settings = {}
    with attempt("reading GPU settings"):
        for key, read in _readers(deep):
            # A version or a build may lack it, and a fatal error hides those of the context.
            with suppress(Exception):
                if (text := str(read())) != DEFAULTS[key]:
                    settings[key] = text
    return settings


def _readers(deep: bool) -> Readers:
    cupy, torch = _ready("cupy"), _ready("torch")
    devices = context.active_devices()
    # Without a context on this thread, asking a library for its stream would create one.
    device = context.current_device() if devices else None
    if devices:
        yield "context:stack-limit", partial(_limit, devices, "STACK_SIZE")
        yield "context:heap-limit", partial(_limit, devices, "MALLOC_HEAP_SIZE")
        yield "cudart:pending-error", _pending_error
        for owner in captures.open_captures():
            yield f"{owner}:stream-capture", lambda: "open"
    if device is not None:
        owner = "cupy" if cupy else "torch" if torch else "context"
        yield f"{owner}:current-device", lambda: device
    if cupy:
        yield from _cupy_readers(cupy, device, deep)
    if torch:
        yield from _torch_readers(torch, device, deep)
    if jax := _ready("jax"):
        yield from _jax_readers(jax)


def _ready(name: str) -> Any:
    """The library, once its import is over."""
    module = imported(name)
    return None if getattr(module and module.__spec__, "_initializing", False) else module


_jax_first: dict[str, object] = {}


@cache
def _watch_jax() -> None:
    def note_first(jax: Any) -> None:
        list(_jax_readers(jax))

    when_imported("jax", note_first)


def _jax_readers(jax: Any) -> Readers:
    """Its options differ by version and environment, so each is held against its first value."""
    with suppress(Exception):
        for name, value in jax.config.values.items():
            if name not in _jax_first:
                _jax_first[name], DEFAULTS[f"jax:{name}"] = value, str(value)
            elif value is not _jax_first[name]:
                yield f"jax:{name}", partial(str, value)


def _limit(devices: list[int], name: str) -> int:
    return max(context.limit(device, name) for device in devices)


def _pending_error() -> str:
    """Each copy of the runtime keeps its own last error, until somebody takes it. We only look."""
    peeks = [_peek(path) for path in cuda_libraries() or () if "/libcudart" in path]
    if runtime := imported("cuda.bindings.runtime"):
        peeks.append(lambda: runtime.cudaPeekAtLastError()[0])
    return next((f"CUDA error {code}" for peek in peeks if (code := int(peek()))), "none")


@cache
def _peek(path: str) -> Callable[[], int]:
    """The bindings may hold a runtime of their own, so a library's copy must be asked directly."""
    import ctypes

    return ctypes.CDLL(path).cudaPeekAtLastError


def _stream(is_default: bool) -> str:
    return "the default stream" if is_default else "another stream"


def _cupy_readers(cupy: Any, device: int | None, deep: bool) -> Readers:
    yield "cupy:allocator", lambda: _allocator(cupy)
    yield "cupy:pool-limit", lambda: _pool_limit(cupy)
    if device is not None:
        # 0, 1 and 2 are the null, the legacy and the per-thread stream.
        yield "cupy:current-stream", lambda: _stream(cupy.cuda.get_current_stream(device).ptr <= 2)
    if deep:
        yield "cupy:memory-hooks", lambda: _memory_hooks(cupy)
        yield "cupy:fft-nd-planning", lambda: cupy.fft.config.enable_nd_planning
        if cupyx := imported("cupyx"):
            yield "cupy:linalg-errors", lambda: cupyx.geterr()["linalg"]


def _allocator(cupy: Any) -> str:
    allocator = cupy.cuda.get_allocator()
    owner = getattr(allocator, "__self__", None)
    if owner is cupy.get_default_memory_pool():
        return DEFAULTS["cupy:allocator"]
    if isinstance(owner, cupy.cuda.MemoryPool):
        return "another MemoryPool"
    name = str(getattr(allocator, "__qualname__", type(allocator).__qualname__))
    return "no pool" if name == "_malloc" else name


def _pool_limit(cupy: Any) -> str:
    limits = [part.get_limit() for part in device_pools(cupy.get_default_memory_pool())]
    # A pool takes this limit at its first use, and the test that gets there first changed nothing.
    given = os.environ.get("CUPY_GPU_MEMORY_LIMIT")
    default = _limit_for(given, limits[0]) if given and limits else 0
    return next((format_size(size) if size else "0" for size in limits if size != default), "none")


_percentages: dict[str, int] = {}


def _limit_for(given: str, found: int) -> int:
    return _percentages.setdefault(given, found) if given.endswith("%") else int(given)


def _memory_hooks(cupy: Any) -> str:
    names = cupy.cuda.memory_hook.get_memory_hooks()
    return ", ".join(name for name in names if name != CupyPool.name) or "none"


def _torch_readers(torch: Any, device: int | None, deep: bool) -> Readers:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    yield "torch:tf32-matmul", lambda: _tf32(matmul, matmul)
    yield "torch:tf32-cudnn", lambda: _tf32(getattr(cudnn, "conv", None), cudnn)
    yield "torch:default-dtype", torch.get_default_dtype
    yield "torch:default-device", lambda: _default_device(torch)
    yield "torch:grad-enabled", torch.is_grad_enabled
    yield "torch:deterministic", torch.are_deterministic_algorithms_enabled
    yield "torch:cudnn-benchmark", lambda: cudnn.benchmark
    yield "torch:cudnn-deterministic", lambda: cudnn.deterministic
    yield "torch:cudnn-enabled", lambda: cudnn.enabled
    yield "torch:autocast", torch.is_autocast_enabled
    if deep:
        yield "torch:anomaly-detection", torch.is_anomaly_enabled
        yield "torch:flash-attention", lambda: torch.backends.cuda.flash_sdp_enabled()
        yield "torch:half-reduction", lambda: matmul.allow_fp16_reduced_precision_reduction
    if device is not None and torch.cuda.is_initialized():
        yield "torch:current-stream", lambda: _stream(not torch.cuda.current_stream().cuda_stream)
        yield "torch:memory-fraction", lambda: _memory_fraction(torch, device)
        yield "torch:sync-debug-mode", lambda: torch.cuda.get_sync_debug_mode()


def _tf32(new: Any, old: Any) -> bool:
    """From PyTorch 2.9 the old flag warns, and raises once a test has set the new one."""
    try:
        return bool(new.fp32_precision == "tf32")
    except (AttributeError, AssertionError):
        return bool(old.allow_tf32)


def _default_device(torch: Any) -> object:
    """``torch.get_default_device()`` makes a tensor to find out, and that would start CUDA."""
    mode = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return "cpu" if mode is None else mode.device


def _memory_fraction(torch: Any, device: int) -> float:
    return float(f"{torch.cuda.get_per_process_memory_fraction(device):.3g}")
