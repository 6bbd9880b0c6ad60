"""The CUDA source files, as the text that the compiler gets."""

import re
from pathlib import Path

FOLDER = Path(__file__).with_name("cuda")
OPTIONS = ("--std=c++17",)

_LOCAL_INCLUDE = re.compile(r'#include "(.+)"')


def source_text(file: str) -> str:
    """Return a file of `FOLDER` with its own headers pasted in.

    CuPy keys its disk cache by the text that it is given. Headers found through an include path
    are not part of that key, so an edit to one would leave stale kernels in use.
    """
    return "\n".join(_expand(file, set())) + "\n"


def _expand(file: str, seen: set[str]) -> list[str]:
    if file in seen:
        return []
    seen.add(file)
    lines = [f'#line 1 "{file}"']
    for number, line in enumerate((FOLDER / file).read_text("utf-8").splitlines(), start=1):
        if include := _LOCAL_INCLUDE.match(line):
            lines += [*_expand(include[1], seen), f'#line {number + 1} "{file}"']
        else:
            lines.append("" if line == "#pragma once" else line)
    return lines
