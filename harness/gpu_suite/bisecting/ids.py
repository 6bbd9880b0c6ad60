"""Match test ids as another machine wrote them with the ids that pytest collected here."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_GROUP = re.compile(r"@[^\[\]@]*$")  # added by xdist's --dist loadgroup
_MOST_COMPARED = 300


class Listed(NamedTuple):
    """One test in a file. ``text`` is the collected id if there is one, else what was written."""

    text: str
    lane: object = None  # the process that ran it
    failed: bool = False


class KnownIds:
    def __init__(self, known: Sequence[str]) -> None:
        self.all = dict.fromkeys(known)
        self._by_name: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        self._files: set[str] = set()
        self._by_parent: defaultdict[str, list[str]] | None = None
        for nodeid in self.all:
            path, _, name = _composed(nodeid).partition("::")
            self._by_name[name].append((path, nodeid))
            self._files.add(path)

    def has_file(self, path: str) -> bool:
        return path in self._files

    def find(self, text: str) -> str | None:
        """The id meant, also if pytest was started in another folder, or on Windows."""
        if text in self.all:
            return text
        path, _, name = _composed(text).partition("::")
        path = re.sub(r"^(\.\.?/)+", "", path.replace("\\", "/"))
        candidates = self._by_name.get(name) or self._by_name.get(_GROUP.sub("", name), [])
        longer = [(len(own), nodeid) for own, nodeid in candidates if _ends(path, own)]
        if longer:
            return max(longer)[1]
        shorter = [nodeid for own, nodeid in candidates if _ends(own, path)]
        return shorter[0] if len(shorter) == 1 else None

    def under(self, text: str) -> list[str]:
        """The tests that a folder, a file, a class or a parametrised function stands for."""
        if self._by_parent is None:
            self._by_parent = defaultdict(list)
            for nodeid in self.all:
                stem = nodeid.partition("[")[0]
                for match in re.finditer(r"/|::|$", stem):
                    self._by_parent[stem[: match.start()]].append(nodeid)
        return self._by_parent.get(text.replace("\\", "/").removeprefix("./").rstrip("/"), [])


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _ends(path: str, tail: str) -> bool:
    return path == tail or path.endswith(f"/{tail}")


def near_matches(nodeid: str, known: Sequence[str]) -> list[str]:
    """Up to five collected ids that the user may have meant, the likeliest first."""
    ids = KnownIds(known)
    if found := ids.find(nodeid):
        return [found]
    wanted, function = nodeid.casefold(), _function(nodeid)
    named = ids.under(nodeid) or [each for each in known if _function(each) == function]
    named = named or [each for each in known if wanted in each.casefold()]
    # difflib takes minutes on a large suite, so it only ranks those that share the most text.
    pieces = _trigrams(wanted)
    pool = sorted(named or known, key=lambda each: -len(pieces & _trigrams(each.casefold())))

    def likeness(each: str) -> float:
        pair = (wanted, each.casefold()) if "::" in nodeid else (function, _function(each))
        return difflib.SequenceMatcher(None, *pair).ratio()

    scores = {each: likeness(each) for each in pool[:_MOST_COMPARED]}
    close = [each for each, score in scores.items() if named or score >= 0.7]
    return sorted(close, key=lambda each: -scores[each])[:5]


def _function(nodeid: str) -> str:
    return nodeid.partition("[")[0].rpartition("::")[2].casefold()


def _trigrams(text: str) -> set[str]:
    return {text[start : start + 3] for start in range(len(text) - 2)}
