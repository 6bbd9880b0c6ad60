"""What a quarantine covers."""

import re
from typing import NamedTuple

from gpu_suite.model.executions import Execution


class Excuse(NamedTuple):
    reason: str
    errors: tuple[str, ...] = ()  # exceptions' names and kinds of error; empty for any
    cards: tuple[str, ...] = ()  # words of a card's name; empty for any

    def holds_on(self, card: str | None) -> bool:
        """Whole words, so that an A10 is no A100."""
        words = (rf"(?<![a-z\d]){re.escape(each)}(?![a-z\d])" for each in self.cards)
        return not self.cards or bool(re.search("|".join(words), card or "", re.IGNORECASE))

    def covers(self, execution: Execution) -> bool:
        if not self.holds_on(execution.row.get("card")):
            return False
        if not self.errors or execution.failure is None:
            return not self.errors or execution.ran
        names = {execution.failure.kind, execution.failure.exception}
        return any(error.rpartition(".")[2] in names for error in self.errors)
