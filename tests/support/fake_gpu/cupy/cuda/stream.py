import itertools

from fake_card import process

from cupy.cuda import runtime

_handles = itertools.count(0x100)


class _BaseStream:
    done = True

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(_handles)
        self.is_non_blocking = non_blocking
        if not null:
            with runtime.errors():
                process.use()

    def use(self):
        _current[-1] = self
        return self

    def __enter__(self):
        _current.append(self)
        return self

    def __exit__(self, *_):
        _current.pop()

    def synchronize(self):
        runtime.deviceSynchronize()

    def begin_capture(self, mode=None):
        process.captures[self.ptr] = [self.is_non_blocking, 1]

    def end_capture(self):
        if process.captures.pop(self.ptr)[1] == 2:
            raise runtime.CUDARuntimeError(901)
        return "a graph"


class Stream(_BaseStream):
    pass


Stream.null = Stream(null=True)
_current = [Stream.null]


def get_current_stream(device_id=-1):
    runtime.getDeviceCount()
    return _current[-1]
