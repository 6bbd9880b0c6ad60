"""PyTorch, and with it whatever allocates through it: Triton and C++ extensions."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from gpu_suite.device import captures, context
from gpu_suite.device.imports import when_imported
from gpu_suite.device.libraries import torch_calls, torch_memory, torch_streams
from gpu_suite.device.libraries.base import (
    USUAL_STREAM,
    Ability,
    Allocator,
    Library,
    Listener,
    Readers,
    Usage,
)
from gpu_suite.device.observing import before_call
from gpu_suite.model.handles import attribute, clearing, pair
from gpu_suite.model.interventions import Handle
from gpu_suite.sizes import format_size

if TYPE_CHECKING:
    from gpu_suite.device.libraries.torch_allocator import Replacement

_COMPILERS = {
    "torch._dynamo.convert_frame": "_compile",
    "torch.utils.cpp_extension": "_jit_compile",
}
_NEW_GENERATOR = (
    "generator = torch.cuda.default_generators[torch.cuda.current_device()]\n"
    "generator.graphsafe_set_state(generator.clone_state())"
)


class Torch(Library):
    name, title, module_name = "torch", "PyTorch", "torch"
    abilities = frozenset(Ability) - {Ability.LAUNCHES, Ability.DEBUG, Ability.TUNING}
    caches = ("PYTORCH_KERNEL_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
    unpooled: ClassVar = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    unfilled = "empty", "empty_like", "empty_strided", "Tensor.new_empty"
    refusals = ("CUDAPluggableAllocator does not",)
    defaults: ClassVar = {
        "torch:anomaly-detection": "False",
        "torch:autocast": "False",
        "torch:cudnn-benchmark": "False",
        "torch:cudnn-deterministic": "False",
        "torch:cudnn-enabled": "True",
        "torch:current-device": "0",
        "torch:current-stream": USUAL_STREAM,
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
    restorers = (
        attribute("torch:tf32-matmul", "torch.backends.cuda.matmul.allow_tf32"),
        attribute("torch:tf32-cudnn", "torch.backends.cudnn.allow_tf32"),
        attribute("torch:cudnn-benchmark", "torch.backends.cudnn.benchmark"),
        attribute("torch:cudnn-deterministic", "torch.backends.cudnn.deterministic"),
        attribute("torch:cudnn-enabled", "torch.backends.cudnn.enabled"),
        pair("torch:default-dtype", "torch.get_default_dtype", "torch.set_default_dtype"),
        pair("torch:default-device", "torch.get_default_device", "torch.set_default_device"),
        pair("torch:grad-enabled", "torch.is_grad_enabled", "torch.set_grad_enabled"),
        pair("torch:autocast", "torch.is_autocast_enabled", "torch.set_autocast_enabled"),
        pair("torch:anomaly-detection", "torch.is_anomaly_enabled", "torch.set_anomaly_enabled"),
        pair(
            "torch:deterministic",
            "torch.are_deterministic_algorithms_enabled",
            "torch.use_deterministic_algorithms",
        ),
        pair(
            "torch:flash-attention",
            "torch.backends.cuda.flash_sdp_enabled",
            "torch.backends.cuda.enable_flash_sdp",
        ),
        pair("torch:current-device", "torch.cuda.current_device", "torch.cuda.set_device"),
        pair("torch:current-stream", "torch.cuda.current_stream", "torch.cuda.set_stream")._replace(
            read="torch.cuda.current_stream().cuda_stream"
        ),
        pair(
            "torch:memory-fraction",
            "torch.cuda.get_per_process_memory_fraction",
            "torch.cuda.set_per_process_memory_fraction",
        ),
        pair(
            "torch:sync-debug-mode",
            "torch.cuda.get_sync_debug_mode",
            "torch.cuda.set_sync_debug_mode",
        ),
    )

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._cuda = cuda = module.cuda
        self.on_card = isinstance(module.version.cuda, str)
        self.other_streams = self._captured = self._routed = False
        self._pool = torch_memory.Pool(module) if hasattr(module._C, "_cuda_memoryStats") else None
        self._replacement: Replacement | None = None
        self._calls: torch_calls.Calls | None = None
        if tuple(map(int, module.__version__.split(".")[:2])) < torch_calls.OLDEST:
            oldest = ".".join(map(str, torch_calls.OLDEST))
            self.lost[Ability.WORK] = f"needs PyTorch {oldest} or later, not {module.__version__}"
        before_call(cuda.StreamContext, "__enter__", self._note_stream)
        for name in ("wait_stream", "wait_event", "record_event", "synchronize"):
            before_call(cuda.Stream, name, self._note_stream)
        before_call(cuda.CUDAGraph, "capture_begin", self._note_capture)
        for name, function in _COMPILERS.items():
            when_imported(name, partial(before_call, name=function, listener=self._note_compiling))

    def _note_stream(self, *_: object, **__: object) -> None:
        self.other_streams = True

    def _note_capture(self, *_: object, **__: object) -> None:
        self._captured = True
        captures.begun(self.current_stream(), self.name)  # it never destroys a stream of its pool

    def restart(self) -> None:
        self.compiled = self.other_streams = False
        if self._replacement is not None:
            self._replacement.calls = 0
        elif self._pool is not None:
            self._pool.restart()

    def used(self) -> bool:
        if self._replacement is not None:
            return self._replacement.calls > 0
        return self._pool is not None and self._pool.allocated()

    def usage(self) -> Usage | None:
        return self._pool.usage() if self._pool and not self._replacement else None

    def settings(self, device: int | None, deep: bool) -> Readers:
        torch, cuda = self.module, self._cuda
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        yield "torch:tf32-matmul", lambda: _tf32(matmul, matmul)
        yield "torch:tf32-cudnn", lambda: _tf32(getattr(cudnn, "conv", None), cudnn)
        yield "torch:default-dtype", torch.get_default_dtype
        yield "torch:default-device", self._default_device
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
        if device is not None and cuda.is_initialized():
            stream = self.current_stream
            yield "torch:current-stream", lambda: "another stream" if stream() else USUAL_STREAM
            fraction = getattr(cuda, "get_per_process_memory_fraction", None)
            yield "torch:memory-fraction", lambda: float(f"{fraction and fraction(device):.3g}")
            yield "torch:sync-debug-mode", lambda: cuda.get_sync_debug_mode()

    def _default_device(self) -> object:
        """`torch.get_default_device()` makes a tensor to find out, and that would start CUDA."""
        mode = getattr(self.module._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        return "cpu" if mode is None else mode.device

    def remedies(self) -> Iterator[tuple[Handle, str]]:
        if not self._cuda.is_initialized():
            return
        yield clearing("gpu:queued-work", "torch", "", "torch.cuda.synchronize()"), "queued"
        if self._captured:
            yield clearing("torch:generator-capture", "torch", "", _NEW_GENERATOR), "capturing"
        if (usage := self.usage()) and usage.reserved:
            read, free = "torch.cuda.memory_reserved()", "torch.cuda.empty_cache()"
            yield clearing("torch:cached-memory", "torch", read, free), format_size(usage.reserved)

    def current_stream(self) -> int:
        return int(self._cuda.current_stream().cuda_stream) if self._cuda.is_initialized() else 0

    def detour(self, stream: int) -> AbstractContextManager[Callable[[], None]]:
        return torch_streams.detour(self._cuda, stream)

    @contextmanager
    def listen(self, listener: Listener) -> Iterator[None]:
        with ExitStack() as stack:
            if listener.thorough:
                self._calls = self._calls or torch_calls.Calls(self.module)
                stack.enter_context(self._calls.heard_by(partial(self._called, listener)))
            if listener.hears_streams and not self.lacks(Ability.WORK):
                stack.enter_context(torch_streams.heard_by(self.module, listener))
            yield

    def _called(self, listener: Listener, function: Any, args: Any, kwargs: Any) -> None:
        if not self._cuda.is_initialized():
            return
        if self._copies_to_host(getattr(function, "__name__", ""), args, kwargs):
            listener.copying_to_host(self.current_stream())
        listener.working(self.current_stream())

    def _copies_to_host(self, name: str, args: Any, kwargs: Any) -> bool:
        """Without waiting for the copy."""
        if name not in ("copy_", "to") or not args:
            return False
        tensor, rest = args[0], [*args[1:], *kwargs.values()]
        if not kwargs.get("non_blocking") and not any(each is True for each in args):
            return False
        if name == "copy_":
            return not tensor.is_cuda and any(getattr(each, "is_cuda", False) for each in rest)
        places = (str(getattr(each, "device", each)) for each in rest)
        if not tensor.is_cuda or "cpu" not in places:
            return False
        with suppress(RuntimeError):  # taking pinned memory waits for the device, unless cached
            self.module.empty(tensor.nbytes, dtype=self.module.uint8, device="cpu", pin_memory=True)
        return True

    def allocate_with(self, allocator: Allocator) -> None:
        """As PyTorch starts CUDA: by then a suite with an allocator of its own has set it."""
        if not self._routed:
            self._routed = True
            before_call(self.module._C, "_cuda_init", partial(self._replace, allocator))
            if self._cuda.is_initialized():
                self.lost[Ability.ALLOCATIONS] = "PyTorch started CUDA before any conftest"

    def _replace(self, allocator: Allocator) -> None:
        try:
            from gpu_suite.device.libraries.torch_allocator import Replacement

            replacement = Replacement(allocator)
            replacement.install(self._cuda)
        except Exception as error:
            self.lost[Ability.ALLOCATIONS] = f"PyTorch's allocator cannot be replaced: {error}"
        else:
            self._replacement = replacement

    def report_frees(self) -> None:
        if self._replacement is not None:
            self._replacement.report_frees()

    def idle_memory(self) -> Iterator[tuple[int, int]]:
        known = self.usage() is not None and context.active_devices()
        for segment in self._cuda.memory_snapshot() if known else ():
            address = segment["address"]
            for block in segment["blocks"] if segment["segment_pool_id"] == (0, 0) else ():
                if block["state"] == "inactive":
                    yield address, block["size"]
                address += block["size"]

    def select_device(self, number: int) -> int:
        count: int = self._cuda.device_count()
        if number < count:
            self._cuda.set_device(number)
        return count


def _tf32(new: Any, old: Any) -> bool:
    """From PyTorch 2.9 the old flag warns, and raises once a test has set the new one."""
    try:
        return bool(new.fp32_precision == "tf32")
    except (AttributeError, AssertionError):
        return bool(old.allow_tf32)
