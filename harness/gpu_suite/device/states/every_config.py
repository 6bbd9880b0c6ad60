"""A test runs once for each configuration of its autotuners, and not only with the fastest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from gpu_suite.device import captures, driver, libraries
from gpu_suite.device.libraries.base import Ability, Library
from gpu_suite.device.states.kinds import Aimed, project_calls
from gpu_suite.model.clues import Blame, Clue, Target
from gpu_suite.model.records import Error

_SHOWN = 3
_NO_CHOICE = "no kernel with several configurations was launched, except by wide fixtures"


class EveryConfig(Aimed):
    """In its n-th run, each autotuner takes its n-th configuration."""

    name = "every-config"
    exposes = "kernels that are right only in the configuration that wins on this card"
    needs = (Ability.TUNING,)
    needs_gpu = False  # Triton's interpreter will do
    repeats = True

    def __init__(self) -> None:
        super().__init__()
        self._undo: list[Callable[[], object]] = []
        self._run = self._runs = 0

    @contextmanager
    def around(self) -> Iterator[None]:
        self._run = self._runs = 0
        self._undo.clear()  # what earlier tests had tuned stays so, as in a normal run
        self._begin()
        yield

    def _begin(self) -> None:
        """A cached block may hold the right answer, where a kernel then fails to write it."""
        self.met.clear()
        while self._undo:
            self._undo.pop()()
        if captures.open_captures() or captures.wait_for_device() is not None:
            return
        with suppress(driver.DriverError):
            for library in libraries.loaded(Ability.MEMORY):
                for address, size in library.idle_memory():
                    driver.call("cuMemsetD8Async", address, 0, size, 0)
        captures.wait_for_device()

    def within(self, library: Library) -> AbstractContextManager[object]:
        return library.tune_with(self._choose, self._undo)

    def _choose(self, kernel: str, configs: list[str]) -> Iterator[int]:
        if self.in_wide_fixture:  # which runs only once
            return
        # Confined to nothing, it shows whether the test bears a second run.
        self._runs = max(self._runs, len(configs) if self.only is None else 1 + (not self.only))
        calls = project_calls()
        for step in range(len(configs)):
            number = (self._run + step) % len(configs)
            if self.aims_at(target := Target(calls, kernel=kernel, config=configs[number])):
                yield number
                self.met.pop(target, None)  # the card or the arguments rule it out

    def another(self, failed: bool) -> bool:
        self._run += 1
        if failed or self._run >= self._runs or captures.wait_for_device() is not None:
            return False
        self._begin()
        return True

    def untouched(self, users: Sequence[Library], failed: bool) -> str | None:
        return None if self._runs else _NO_CHOICE

    def clue(self) -> Clue:
        targets = super().clue().targets
        chosen = list(dict.fromkeys((target.kernel, target.config) for target in targets))
        words = [f"{kernel} with {config}" for kernel, config in chosen[:_SHOWN]]
        error = {"detail": "; ".join(words + ["and others"] * (len(chosen) > _SHOWN))}
        return Clue(error | ({"kernel": chosen[0][0]} if len(chosen) == 1 else {}), targets)

    def explain(self, target: Target, clue: Clue, error: Error) -> Blame:
        words = f"launches {target.kernel}. With {target.config}, the test fails."
        return Blame(target.calls, words, clue.error)
