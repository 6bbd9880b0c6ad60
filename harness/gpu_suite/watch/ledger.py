"""Who changed what, and which of it was not put back. It looks at nothing itself."""

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from gpu_suite.model.executions import Leak
from gpu_suite.watch.wording import change

_HIDDEN = "\0"
_MOST_PARTS = 4
_Key = tuple[str, str]


def hidden(text: str, rest: str) -> str:
    """A value that is shown as ``text``, and is told from others by the ``rest``."""
    return f"{text}{_HIDDEN}{hash(rest)}"


class Step(NamedTuple):
    """One value went from ``before`` to ``after``. None means unset."""

    what: str
    part: str  # one of several that make up ``what``, such as an entry of ``sys.path``
    before: str | None
    after: str | None
    labelled: bool = False  # the part's name is to be shown


class Account:
    """The net doing of a test, of a wide fixture from its set-up to its teardown, or of imports."""

    def __init__(self, fixture: str = "") -> None:
        self.fixture = fixture
        self.steps: dict[_Key, tuple[int, Step]] = {}  # with the time of the latest


class Ledger:
    def __init__(self) -> None:
        self._clock = count()
        self._now: dict[_Key, str | None] = {}
        # For each value that was left behind, the one that was there before any leak.
        self._proper: dict[tuple[_Key, str | None], str | None] = {}

    def charge(self, account: Account, steps: Iterable[Step]) -> None:
        for step in steps:
            self._now[key := (step.what, step.part)] = step.after
            if key in account.steps:
                step = step._replace(before=account.steps[key][1].before)
            account.steps[key] = next(self._clock), step

    def settle(self, accounts: Iterable[Account]) -> list[Leak]:
        """What these accounts, which are closed, have left behind."""
        left: dict[tuple[str, str], list[Step]] = {}
        entries = [(*each, a.fixture) for a in accounts for each in a.steps.values()]
        for _, step, fixture in sorted(entries):
            key = step.what, step.part
            proper = self._proper.get((key, step.before), step.before)
            if step.after not in (step.before, proper):
                self._proper[key, step.after] = proper
                if self._now[key] == step.after:
                    left.setdefault((step.what, fixture), []).append(step)
        return [
            (change(what, _joined(steps, "before"), _joined(steps, "after")), fixture)
            for (what, fixture), steps in left.items()
        ]


def _joined(steps: list[Step], side: str) -> str | None:
    texts = [
        f"{step.part}=" * step.labelled + value.partition(_HIDDEN)[0]
        for step in steps
        if (value := getattr(step, side)) is not None
    ]
    more = len(texts) - _MOST_PARTS
    return ", ".join(texts[:_MOST_PARTS]) + f" and {more:,} more" * (more > 0) if texts else None
