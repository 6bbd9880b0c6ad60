"""Shows what the harness is doing while verdicts are not final and pytest has nothing to print."""

import sys
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pytest

from gpu_suite.model.text import count, inert
from gpu_suite.runner import compat

_LOG_EVERY = 15.0  # seconds between lines, where a line cannot be rewritten
_WORTH_SAYING = 10.0


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def seconds_left(times: Sequence[float], total: int) -> float | None:
    """None until the pace is steady: the first tests pay for imports and for compiling."""
    done = len(times)
    if done < max(12, total / 50):
        return None
    marks = [times[(done - 1) * part // 4] for part in range(1, 5)]
    spans = [later - earlier for earlier, later in pairwise(marks)]
    if max(spans) > 2 * min(spans):
        return None
    return sum(spans) / (0.75 * done) * max(total - done, 0)


class Progress:
    def __init__(self, config: pytest.Config) -> None:
        self._reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
        self._quiet = self._reporter is None or config.getoption("verbose", 0) < -1
        self._rewrites = not self._quiet and bool(getattr(self._reporter, "isatty", False))
        self._writer: Any = self._reporter and compat.writer_of(self._reporter)
        self._phase = ""
        self._times: list[float] = []  # at which each step was done
        self._total = self._failed = 0
        self._counting = False
        self._drawn = 0.0
        self._width = 0

    def say(self, text: str) -> None:
        if not self._quiet:
            self.clear()
            if self._writer.width_of_current_line:
                self._writer.line()
            self._reporter.currentfspath = None
            self._writer.line(inert(f"gpu-suite: {text}"), light=True)
            self._writer.flush()

    def begin(
        self,
        phase: str,
        total: int,
        how: str = "",
        seconds: float = 0,
        counting: bool = True,
        times: int = 1,
    ) -> None:
        """`counting` is off where pytest's own dots show the progress."""
        self._phase, self._counting = phase, counting and not self._quiet
        self._total, self._failed, self._times = total * times, 0, []
        self._drawn = time.monotonic()
        how += f", {times} times" * (times > 1)
        self.say(f"{phase}: {count(total, 'test')}{how}{self.about(seconds)}")

    def count_on(self) -> None:
        """pytest's own dots have stopped."""
        if not self._counting:
            self._counting = not self._quiet
            self.say("a verdict has to wait, and so do the reports of the tests after it")

    @staticmethod
    def about(seconds: float) -> str:
        return f", about {duration(seconds)}" if seconds >= _WORTH_SAYING else ""

    def step(self, failed: bool) -> None:
        self._times.append(now := time.monotonic())
        self._failed += failed
        if not self._counting or now - self._drawn < (0.1 if self._rewrites else _LOG_EVERY):
            return
        self._drawn = now
        left = seconds_left(self._times, self._total) or 0
        text = f"{self._phase}: {min(len(self._times), self._total):,}/{self._total:,}"
        text += f", failing: {self._failed:,}" if self._failed else ""
        text += f"{self.about(left)} to go" if self.about(left) else ""
        if self._rewrites:
            self.clear()
            self._raw(line := f"gpu-suite: {text}")
            self._width = len(line)
        else:
            self.say(text)

    def clear(self) -> None:
        if self._width:
            self._raw("\r" + " " * self._width + "\r")
            self._width = 0

    def _raw(self, text: str) -> None:
        compat.stream_of(self._reporter).write(text)
        self._writer.flush()

    def echo(self, stream: str, data: bytes) -> None:
        """Pass on what a test wrote past pytest's capture, as with `-s`."""
        self.clear()
        if self._reporter is not None:
            self._writer.flush()
        target = sys.stdout if stream == "out" else sys.stderr
        if hasattr(target, "buffer"):
            target.buffer.write(data)
        else:
            target.write(data.decode(errors="replace"))
        target.flush()
