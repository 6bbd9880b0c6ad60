"""Takes secrets out of results before they reach the store, the JSON or a page."""

import re
from collections.abc import Mapping
from typing import Any, cast

from gpu_suite.model.records import Entry
from gpu_suite.secrets import Masker

# In these only parameters are masked: a password that is also a file's name must not break ids.
_MADE_OF_IDS = frozenset({"nodeid", "culprits", "suspects", "summary", "holders"})
_NEVER = frozenset({"verdict", "fix"})
_PARAMETERS = re.compile(r"\[.*\]", re.DOTALL)


class Mask:
    def __init__(self, pristine: Mapping[str, str]) -> None:
        self.text = Masker(pristine)

    def nodeid(self, text: str) -> str:
        masked = _PARAMETERS.sub(lambda match: self.text(match[0]), text) if "[" in text else text
        return text if masked == text else masked  # no copy of each id

    def hides(self, line: str) -> bool:
        return self.text(line) != line

    def _ids(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._ids(item) for item in value]
        if isinstance(value, dict):
            return {key: self._ids(item) for key, item in value.items()}
        return self.nodeid(value) if isinstance(value, str) else value

    def entry(self, entry: Entry) -> Entry:
        masked: dict[str, Any] = dict(entry)
        for key, value in masked.items():
            if value and key not in _NEVER:
                masked[key] = self._ids(value) if key in _MADE_OF_IDS else self.text.deep(value)
        if why := entry.get("why"):
            masked["why"] |= {"file": why["file"], "calls": why["calls"]}
        # A masked patch would not apply. The secret may have been set after the patch was made.
        if (fix := entry.get("fix")) and any(
            self.hides(row[1:]) for row in fix["patch"].partition("\n@@")[2].split("\n")
        ):
            masked["fix"] = None
            masked["notes"] = [*masked.get("notes", ()), "Its patch is withheld: it has a secret."]
        return cast(Entry, masked)
