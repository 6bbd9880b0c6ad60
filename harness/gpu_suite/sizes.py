"""Amounts of memory as people write and read them."""

import math
import re

from gpu_suite.errors import BadInput

_BINARY = ("KiB", "MiB", "GiB", "TiB")
_FACTORS = {
    **dict.fromkeys(("", "b", "byte", "bytes"), 1),
    **{unit.lower(): 1024**power for power, unit in enumerate(_BINARY, 1)},
    **{unit: 1000**power for power, unit in enumerate(("kb", "mb", "gb", "tb"), 1)},
}
_SIZE = re.compile(r"\s*([0-9]{1,30})(?:\.([0-9]{1,30}))?\s*([a-z]*)\s*", re.IGNORECASE)


def parse_size(size: object) -> int:
    """Bytes in ``"64 MiB"``, ``"1.5GB"`` or a plain number.

    A bare "64M" is refused, because tools disagree on whether that is binary.
    """
    if isinstance(size, str):
        match = _SIZE.fullmatch(size)
        if match and match[3].lower() in _FACTORS:
            fraction = match[2] or ""
            scaled = int(match[1] + fraction) * _FACTORS[match[3].lower()]
            return int(scaled // 10 ** len(fraction))
    elif isinstance(size, float):
        if math.isfinite(size) and size >= 0:
            return int(size)
    elif hasattr(size, "__index__") and not isinstance(size, bool) and size.__index__() >= 0:
        return int(size.__index__())
    raise BadInput(
        f"{size!r} is not a size. Give a number of bytes, or text such as '64 MiB' "
        "(units: B, KiB, MiB, GiB, TiB, kB, MB, GB, TB)."
    )


def format_size(size: int) -> str:
    """``"400 B"``, ``"64 MiB"``, ``"1.5 GiB"``: at most one decimal, in binary units."""
    amount, unit = float(size), "B"
    for larger in _BINARY:
        if round(abs(amount), 1) < 1024:
            break
        amount, unit = amount / 1024, larger
    return f"{amount:.1f}".removesuffix(".0") + f" {unit}"
