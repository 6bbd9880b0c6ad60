"""Takes secrets out of results before they reach the store, the JSON or a page."""

import re
from collections.abc import Mapping
from typing import Any, cast

from gpu_suite.model.records import Entry
from gpu_suite.secrets import Masker

# In these only parameters are masked: a password that is also a file's name must not break ids.
_MADE_OF_IDS = frozenset({"nodeid", "culprits", "suspects", "summary", "holders"})
_PARAMETERS = re.compile(r"\[.*\]", re.DOTALL)


class Mask:
    def __init__(self, pristine: Mapping[str, str]) -> None:
        self.text = Masker(pristine)

    def nodeid(self, text: str) -> str:
        return _PARAMETERS.sub(lambda match: self.text(match[0]), text) if "[" in text else text

    def _ids(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._ids(item) for item in value]
        if isinstance(value, dict):
            return {key: self._ids(item) for key, item in value.items()}
        return self.nodeid(value) if isinstance(value, str) else value

    def entry(self, entry: Entry) -> Entry:
        masked: dict[str, Any] = dict(entry)
        for key, value in masked.items():
            if value and key != "verdict":
                masked[key] = self._ids(value) if key in _MADE_OF_IDS else self.text.deep(value)
        return cast(Entry, masked)
