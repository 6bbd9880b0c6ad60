"""What the built-in states can do beyond a project's own."""

import os
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import FrameType

from gpu_suite.device import libraries
from gpu_suite.device.libraries.base import Ability, Library
from gpu_suite.device.states.base import Setting, State
from gpu_suite.model.clues import Blame, Clue, Target
from gpu_suite.model.failures import Failure
from gpu_suite.model.records import Error

_MOST_TARGETS = 512
_HERE = os.getcwd()  # where pytest was started: a worker imports this before any conftest


class BuiltIn(State):
    in_all = True
    sociable = False  # its findings depend neither on timing nor on what else is on the card
    repeats = False  # it may ask for `another` run of a test
    spent = False  # its worker can run no further test
    in_wide_fixture = False  # one is being set up
    # It changes more than it means to, so a failure counts only if the test passes with `only`
    # empty. All then stays as it is under the state, but for the bad luck.
    intrusive = False
    only: frozenset[Target] | None = None

    def another(self, failed: bool) -> bool:
        """After a run of the test, whether to run it again. Only the last run is reported."""
        return False

    def untouched(self, users: Sequence[Library], failed: bool) -> str | None:
        """Why the test counts as not run. `users` are the libraries that it used."""
        return None

    def is_proof(self, failure: Failure) -> bool:
        """Whether nothing but what it exposes can cause such a failure."""
        return False

    def clue(self) -> Clue | None:
        """After a test has failed."""
        return None

    def excuse(self, failure: Failure) -> str | None:
        """In the main process: why the failure is the state's doing, and not the test's."""
        return None


class LibraryState(BuiltIn):
    """Acts through the libraries that have the abilities in `needs`. It never imports one."""

    needs_gpu = True
    needs: tuple[Ability, ...] = ()  # a library with only the first takes part, but is not enough
    acts_on_arrays = True  # so it does nothing to a test that makes none with those libraries

    def __init__(self) -> None:
        self.libraries: list[Library] = []
        self._running: tuple[ExitStack, int] | None = None  # the open test, and its thread

    def unavailable(self, setting: Setting) -> str | None:
        able = {kind.name for kind in libraries.KINDS if kind.abilities >= {*self.needs}}
        lacking = f"needs a suite that uses {libraries.titles(self.needs)}"
        return super().unavailable(setting) or (None if setting.libraries & able else lacking)

    def imported(self, library: Library) -> None:
        """Called once for each library, for what must also cover module-level code."""

    def around(self) -> AbstractContextManager[object]:
        """Entered around each test, outside the libraries' parts."""
        return nullcontext()

    def within(self, library: Library) -> AbstractContextManager[object]:
        """Entered around each test, or from the import on if the test does that."""
        return nullcontext()

    @contextmanager
    def process(self, setting: Setting) -> Iterator[None]:
        libraries.for_each(self._arrive)
        yield

    @contextmanager
    def test(self, setting: Setting) -> Iterator[None]:
        with self.around(), ExitStack() as stack:
            for library in self.libraries[:]:
                stack.enter_context(self.within(library))
            self._running = stack, threading.get_ident()
            try:
                yield
            finally:
                self._running = None

    def _arrive(self, library: Library) -> None:
        if not library.on_card or any(map(library.lacks, self.needs[:1])):
            return
        self.libraries.append(library)
        self.imported(library)
        # Streams, hooks and modes belong to a thread, and must be left where they were entered.
        if self._running and self._running[1] == threading.get_ident():
            self._running[0].enter_context(self.within(library))

    def untouched(self, users: Sequence[Library], failed: bool) -> str | None:
        if failed or self.only is not None or not self.acts_on_arrays:
            return None
        reasons = [next(filter(None, map(each.lacks, self.needs)), None) for each in users]
        if None in reasons:
            return None
        return reasons[0] if users else f"no GPU array was made with {libraries.titles(self.needs)}"

    def excuse(self, failure: Failure) -> str | None:
        for kind in libraries.KINDS:
            if any(words in failure.details for words in kind.refusals):
                return f"the test needs a feature of {kind.title} that the state takes away"
        return None


class Aimed(LibraryState):
    """A replay can confine it to `only` some of its targets, to find the one that matters."""

    sociable = intrusive = True

    def __init__(self) -> None:
        super().__init__()
        self.met: dict[Target, None] = {}  # the latest last

    def aims_at(self, target: Target) -> bool:
        if self.only is not None and target not in self.only:
            return False
        self.met.pop(target, None)
        self.met[target] = None
        if len(self.met) > _MOST_TARGETS:
            del self.met[next(iter(self.met))]
        return True

    def clue(self) -> Clue:
        return Clue({}, [*reversed(self.met)])

    def explain(self, target: Target, clue: Clue, error: Error) -> Blame:
        """`clue` is from a replay that was confined to the target."""
        raise NotImplementedError


def project_calls() -> tuple[str, ...]:
    """The project's frames that led here. A thread of native code works for the main one."""
    frame: FrameType | None = sys._getframe()
    for _ in range(2):
        places = []
        while frame and (name := _shown(frame.f_code.co_filename)) is not None:
            if name:
                places.append(f"{name}:{frame.f_lineno}")
            frame = frame.f_back
        if places or frame:
            break
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return tuple(reversed(places))


def place_of(path: str, line: int) -> str | None:
    """If it is in the project's own code."""
    return f"{name}:{line}" if (name := _shown(path)) else None


@cache
def _shown(path: str) -> str | None:
    """Empty for a library's file, and None for pytest's, beyond which there is no project."""
    parts = Path(path).parts
    if "_pytest" in parts:
        return None
    packages = [Path(each.module.__file__).parent for each in libraries.loaded()]
    folders = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2], *packages
    installed = {"site-packages", "dist-packages"} & {*parts} or {*folders} & {*Path(path).parents}
    return "" if installed or not os.path.isabs(path) else os.path.relpath(path, _HERE)
