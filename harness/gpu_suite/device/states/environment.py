"""States that variables in the worker's environment are enough for."""

import os

from gpu_suite.device.states.base import Setting, State
from gpu_suite.device.states.libraries import lacking

_CACHES = (
    "CUPY_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "NUMBA_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
)
# Setting this one would turn on a cache that is otherwise off.
_OPTIONAL_CACHES = ("JAX_COMPILATION_CACHE_DIR",)


class Blocking(State):
    name = "blocking"
    exposes = "the true site of an asynchronous error"
    needs_gpu = True

    def environ(self, setting: Setting) -> dict[str, str]:
        return {"CUDA_LAUNCH_BLOCKING": "1"}


class DebugBuild(State):
    name = "debug-build"
    exposes = "register counts that depend on the build"
    needs_gpu = True

    def unavailable(self, setting: Setting) -> str | None:
        return super().unavailable(setting) or lacking(setting, "cupy")

    def environ(self, setting: Setting) -> dict[str, str]:
        return {"CUPY_CUDA_COMPILE_WITH_DEBUG": "1"}


class ColdStart(State):
    """Points every kernel cache at an empty folder. The user's caches are left as they are."""

    name = "cold-start"
    exposes = "reliance on a stale cache"
    needs_gpu = True
    fresh = True  # CuPy opens its cache when it is imported

    def environ(self, setting: Setting) -> dict[str, str]:
        names = [*_CACHES, *(name for name in _OPTIONAL_CACHES if os.environ.get(name))]
        folders = {name: setting.scratch / name.lower() for name in names}
        for folder in folders.values():
            folder.mkdir(parents=True, exist_ok=True)  # PyTorch warns about a missing one
        return {name: str(folder) for name, folder in folders.items()}
