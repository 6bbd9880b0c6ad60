"""The ``gpu_limit`` marker: a ceiling on the device memory that one test may use or keep."""

from dataclasses import dataclass
from typing import Self

from gpu_suite.errors import BadInput
from gpu_suite.model.records import ExecutionRow
from gpu_suite.sizes import format_size, parse_size

_USAGE = "as in gpu_limit(peak='64 MiB', retained=0)"


@dataclass
class Limit:
    """Bytes above what was in use when the test began. None is no limit."""

    peak: int | None
    retained: int | None

    @classmethod
    def parse(
        cls, *unnamed: object, peak: object = None, retained: object = None, **unknown: object
    ) -> Self:
        """Read the marker's arguments. A misspelt limit must not pass as no limit."""
        if unknown:
            raise BadInput(f"gpu_limit has no argument {', '.join(unknown)}; use it {_USAGE}.")
        if unnamed or (peak is None and retained is None):
            raise BadInput(f"gpu_limit needs peak= or retained=, {_USAGE}.")
        return cls(_size("peak", peak), _size("retained", retained))

    def violation(self, row: ExecutionRow) -> str | None:
        """What the test exceeded, in one line. What was not measured exceeds nothing."""
        measures = (
            ("peak", row.get("gpu_peak_bytes"), self.peak),
            ("retained", row.get("gpu_retained_bytes"), self.retained),
        )
        excesses = [
            _excess(what, used, limit)
            for what, used, limit in measures
            if used is not None and limit is not None and used > limit
        ]
        return "; ".join(excesses) or None


def _size(name: str, value: object) -> int | None:
    try:
        return None if value is None else parse_size(value)
    except BadInput as problem:
        raise BadInput(f"gpu_limit({name}=...): {problem}") from None


def _excess(what: str, used: int, limit: int) -> str:
    shown, allowed = format_size(used), format_size(limit)
    if shown == allowed:
        shown, allowed = f"{used:,} B", f"{limit:,} B"
    return f"{what} GPU memory was {shown}, over the limit of {allowed}"
