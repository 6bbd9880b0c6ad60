"""States that variables in the worker's environment are enough for."""

import os
from contextlib import nullcontext

from gpu_suite.device.libraries import KINDS
from gpu_suite.device.libraries.base import Ability, Library
from gpu_suite.device.states.base import Setting
from gpu_suite.device.states.kinds import BuiltIn, LibraryState


class Blocking(BuiltIn):
    name = "blocking"
    exposes = "the true site of an asynchronous error"
    needs_gpu = True

    def environ(self, setting: Setting) -> dict[str, str]:
        return {"CUDA_LAUNCH_BLOCKING": "1"}


class DebugBuild(LibraryState):
    name = "debug-build"
    exposes = "register counts that depend on the build, and assertions that it turns on"
    needs = (Ability.DEBUG,)
    sociable = True
    fresh = True  # a plugin may import a library, which then reads its variables

    def environ(self, setting: Setting) -> dict[str, str]:
        return {name: value for kind in KINDS for name, value in kind.debug.items()}

    def imported(self, library: Library) -> None:
        if library.lacks(Ability.MEMORY):  # so only its launches show that a test used it
            library.watch_launches(nullcontext)


class ColdStart(BuiltIn):
    """Points every kernel cache at an empty folder. The user's caches are left as they are."""

    name = "cold-start"
    exposes = "reliance on a stale cache"
    needs_gpu = sociable = True
    fresh = True  # a library may open its cache when it is imported

    def environ(self, setting: Setting) -> dict[str, str]:
        names = ["CUDA_CACHE_PATH", *(name for kind in KINDS for name in kind.caches)]
        names += (name for kind in KINDS for name in kind.optional_caches if os.environ.get(name))
        folders = {name: setting.scratch / name.lower() for name in names}
        for folder in folders.values():
            folder.mkdir(parents=True, exist_ok=True)  # or a library may warn
        return {name: str(folder) for name, folder in folders.items()}
