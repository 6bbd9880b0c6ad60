"""Knows whether a test kept to one stream, so that its context can be a cheaper one."""

import sys
from contextlib import suppress
from functools import cache
from types import ModuleType

from gpu_suite.device.imports import when_imported
from gpu_suite.device.observing import before_call

# It about halves the cost of a context, and changes how streams overlap.
ONE_CONNECTION = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
# Their streams are out of our sight.
_UNWATCHED = ("jax", "numba.cuda", "tensorflow", "pycuda", "warp", "cuda.core")


class Streams:
    def __init__(self) -> None:
        self._used = False
        when_imported("cupy", self._watch_cupy)
        when_imported("torch", self._watch_torch)
        when_imported("cuda.bindings.runtime", self._watch_bindings)
        when_imported("cuda.bindings.driver", self._watch_bindings)

    def _note(self, *_: object, **__: object) -> None:
        self._used = True

    def _watch_cupy(self, cupy: ModuleType) -> None:
        with suppress(AttributeError):
            for name in ("__enter__", "use"):
                before_call(cupy.cuda.stream._BaseStream, name, self._note)
            before_call(cupy.cuda.Stream, "__init__", self._note)

    def _watch_torch(self, torch: ModuleType) -> None:
        with suppress(AttributeError):
            before_call(torch.cuda.StreamContext, "__enter__", self._note)
            for name in ("wait_stream", "wait_event", "record_event", "synchronize"):
                before_call(torch.cuda.Stream, name, self._note)

    def _watch_bindings(self, bindings: ModuleType) -> None:
        for name in ("cuStreamCreate", "cudaStreamCreate", "cudaStreamCreateWithFlags"):
            before_call(bindings, name, self._note)

    def restart(self) -> None:
        self._used = False

    def only_one(self) -> bool:
        """As far as can be seen, since `restart`."""
        return not self._used and not any(name in sys.modules for name in _UNWATCHED)


watched_streams = cache(Streams)
