from fake_card import ERRORS


class CUDADriverError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.driver"

    def __init__(self, status):
        self.status = status
        super().__init__(f"CUDA_ERROR_{ERRORS[status][1]}: {ERRORS[status][2]}")
