"""Work on every stream but the default one starts late."""

from contextlib import AbstractContextManager

from gpu_suite.device.libraries.base import DEFAULT_STREAMS, Ability, Library, Listener
from gpu_suite.device.states.delays import Delays
from gpu_suite.device.states.kinds import LibraryState

_SECONDS = 0.03


class SlowStreams(LibraryState, Listener):
    name = "slow-streams"
    exposes = "missing waits between streams"
    needs = (Ability.WORK,)
    thorough = intrusive = True

    def __init__(self) -> None:
        super().__init__()
        self._delays = Delays()

    def around(self) -> AbstractContextManager[object]:
        return self._delays.test()

    def within(self, library: Library) -> AbstractContextManager[object]:
        return library.listen(self)

    def working(self, stream: int) -> None:
        """One stream at a time: a consumer as late as its producer would be in time again."""
        if self.only is not None:
            return
        if stream not in DEFAULT_STREAMS and self._delays.held() in ([], [stream]):
            self._delays.hold(stream, _SECONDS)

    loaded = selecting = working
