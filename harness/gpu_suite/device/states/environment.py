"""States that a variable in the worker's environment is enough for."""

from gpu_suite.device.states.base import Setting, State


class Blocking(State):
    name = "blocking"
    exposes = "the true site of an asynchronous error"
    needs_gpu = True

    def environ(self, setting: Setting) -> dict[str, str]:
        return {"CUDA_LAUNCH_BLOCKING": "1"}
