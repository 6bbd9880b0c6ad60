"""The known list in a run: what it excuses, which entries have had their day, and its next form."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from gpu_suite.diagnosis import gate
from gpu_suite.history.store import Store
from gpu_suite.masking import Mask
from gpu_suite.model.excuses import Excuse
from gpu_suite.model.records import NotRun
from gpu_suite.model.text import count
from gpu_suite.orders.ids import KnownIds
from gpu_suite.orders.known import Line, excuses_in, new_line, read_known
from gpu_suite.session.outcomes import Outcome
from gpu_suite.session.settings import Settings

if TYPE_CHECKING:
    from gpu_suite.history.frames import StoredRun


class Quarantine:
    """Also a plugin: an entry whose test is only deselected is not stale."""

    def __init__(self, config: pytest.Config, settings: Settings, mask: Mask) -> None:
        self._config, self._settings, self._mask = config, settings, mask
        self._items: list[pytest.Item] = []
        self._files: set[Path] = set()  # that have tests
        self._cards: list[str | None] = []
        self._lists: dict[Path, list[Line]] = {}
        self._stale: dict[str, str] = {}  # by the line's text
        # The list that `--gpu-write-known` builds on.
        target = settings.write_known
        self._base = target and (target if target.is_file() else settings.known)
        self._read(KnownIds([]))  # so that a bad file costs no collection

    def _read(self, ids: KnownIds) -> None:
        paths = dict.fromkeys(filter(None, (self._settings.known, self._base)))
        self._lists = {path: read_known(path, ids) for path in paths}

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items += [item] * bool(self._lists)

    def excuses(
        self, items: Sequence[pytest.Item], cards: Sequence[str]
    ) -> dict[str, tuple[Excuse, ...]]:
        """Once collection is over. `cards` has the names of this run's."""
        if self._lists:
            self._items += items
            self._files = {item.path for item in self._items}
            self._cards = [*cards] or [None]
            self._read(KnownIds([item.nodeid for item in self._items], self._mask.nodeid))
        return excuses_in(self._in_force(self._settings.known))

    def _in_force(self, path: Path | None) -> list[Line]:
        lines = self._lists[path] if path else ()
        return [line for line in lines if any(map(line.excuse.holds_on, self._cards))]

    def find_unmatched(self) -> None:
        for line in (line for lines in self._lists.values() for line in lines):
            if line.pattern and not line.tests and self._was_searched(line.pattern):
                self._stale[line.text] = "it matches no test"

    def _was_searched(self, pattern: str) -> bool:
        """Whether collection went through all that the pattern could stand for."""
        config, (file, star, _) = self._config, pattern.partition("::")[0].partition("*")
        path = config.rootpath / (os.path.dirname(file) if star else file)
        if not os.path.exists(path):
            return not config.getoption("pyargs")
        if config.getoption("lf", False) or not (star or path in self._files):
            return False
        given = (Path(os.path.normpath(config.invocation_params.dir / arg)) for arg in config.args)
        return config.args_source.name == "TESTPATHS" or any(map(path.is_relative_to, given))

    def find_mended(self, outcome: Outcome, now: "StoredRun") -> None:
        from gpu_suite.history.releases import streaks

        hide = self._mask.nodeid
        pairs = zip(outcome.entries, outcome.findings, strict=True)
        troubled = {entry["nodeid"] for entry, each in pairs if each.is_finding or each.leaks}
        passed = {each["nodeid"] for each in outcome.entries if each["verdict"] == "passed"}
        lines = {
            line.text: ids
            for path in self._lists
            for line in self._in_force(path)
            if (ids := set(map(hide, line.tests))) & passed and not ids & troubled
        }
        if not lines:
            return
        found = streaks(Store(self._settings.store), now, set().union(*lines.values()))
        for text, ids in lines.items():
            # A pattern also covers tests that were never the trouble.
            own = [found[each] for each in ids if found[each].rate] or [found[each] for each in ids]
            if all(streak.is_enough for streak in own):
                passes, rate = min(own, key=lambda streak: streak.passes)
                end = f", which rules out its old failure rate of {rate:.0%}" if rate else ""
                self._stale[text] = f"it has passed {count(passes, 'run')} in a row{end}"

    def stale(self) -> list[NotRun]:
        lines = self._lists[self._settings.known] if self._settings.known else ()
        return [
            NotRun(what=self._mask.nodeid(line.pattern), reason=self._stale[line.text])
            for line in lines
            if line.text in self._stale
        ]

    def rewritten(self, outcome: Outcome) -> bytes:
        old = [line.text for line in self._lists[self._base]] if self._base else []
        kept = [text for text in old if text not in self._stale]
        lines = [*kept, *(text for text in dict.fromkeys(self._new(outcome)) if text not in kept)]
        return "".join(f"{text}\n" for text in lines).encode(errors="backslashreplace")

    def _new(self, outcome: Outcome) -> Iterator[str]:
        known = {self._mask.nodeid(k): v for k, v in excuses_in(self._in_force(self._base)).items()}
        for entry, finding in zip(outcome.entries, outcome.findings, strict=True):
            if entry.get("cause") == "machine":
                continue
            if finding.is_finding or gate.objects_to(finding, outcome.policy):
                own = known.get(entry["nodeid"], ())
                if not all(any(e.covers(run) for e in own) for run in finding.at_stake):
                    errors = (run.failure.label for run in finding.at_stake if run.failure)
                    yield new_line(entry["nodeid"], list(dict.fromkeys(errors)))
