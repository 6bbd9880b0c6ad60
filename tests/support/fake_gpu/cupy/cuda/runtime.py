from contextlib import contextmanager

from fake_card import ERRORS, Failure, cards, process

is_hip = False


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"

    def __init__(self, status):
        self.status = status
        super().__init__(f"cudaError{ERRORS[status][0]}: {ERRORS[status][2]}")


@contextmanager
def errors(kind=CUDARuntimeError):
    try:
        yield
    except Failure as failure:
        raise kind(failure.code) from None


def runtimeGetVersion():
    return 13000


@errors()
def getDeviceCount():
    process.init()
    return len(process.devices)


def is_available():
    return bool(cards()) and getDeviceCount() > 0


@errors()
def getDevice():
    process.init()
    return process.contexts[-1] if process.contexts else 0


@errors()
def setDevice(device):
    process.set_device(device)


@errors()
def deviceSynchronize():
    process.use()
    process.synchronize()


@errors()
def memGetInfo():
    device = process.use()
    return process.free_bytes(device), process.devices[device].memory


@errors()
def deviceSetLimit(limit, value):
    assert limit == cudaLimitStackSize
    process.stack[process.use()] = value


cudaLimitStackSize = 0


def streamIsCapturing(stream):
    return stream in process.captures


class Device:
    def __init__(self, device=None):
        self.id = getDevice() if device is None else device

    def use(self):
        setDevice(self.id)
        return self

    def __enter__(self):
        self._before = getDevice()
        return self.use()

    def __exit__(self, *_):
        setDevice(self._before)

    def synchronize(self):
        with self:
            deviceSynchronize()
