"""Small pieces of wording."""

import re
from decimal import Decimal

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("x") else "s")


def percent(rate: float) -> str:
    """To two figures, however small."""
    return f"{Decimal(f'{100 * rate:.2g}'):f}%"


def cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def inert(text: str) -> str:
    """Text that came from tests, as one line that cannot steer a terminal or a CI log."""
    line = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    return re.sub(r"^(\s*):(?=:)", r"\1\\:", line).replace("##[", "##\\[")
