"""A Python file as lines and statements. An edit leaves every other byte as it was."""

import ast
import codecs
import io
import re
import tokenize
import warnings
from collections.abc import Iterable
from itertools import takewhile

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)


class CannotEdit(Exception):
    """The file is no valid Python, before the edit or after it, or the edit does not fit it."""


class Source:
    """Positions are indices into ``lines``. Text goes in and comes out with ``\\n``."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._bom = codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8)
        self.lines = data.removeprefix(self._bom).splitlines(keepends=True)
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(data)
                compile(data, "", "exec", dont_inherit=True)  # parsing misses some errors
            readline = iter(self.lines).__next__
            self._encoding = tokenize.detect_encoding(readline)[0]
        except (SyntaxError, ValueError, RecursionError) as error:
            raise CannotEdit(error) from error
        first_end = re.search(rb"\r\n|\r|\n", data)
        self._newline = first_end[0] if first_end else b"\n"

    @property
    def unit(self) -> str:
        """One level of the file's indentation."""
        blocks = (node for node in self.tree.body if isinstance(node, DEFINITIONS))
        return next(filter(None, (self.margin(node.body[0]) for node in blocks)), "    ")

    def margin(self, node: ast.stmt) -> str:
        line = self.lines[node.lineno - 1]
        return line[: len(line) - len(line.lstrip(b" \t"))].decode()

    def text(self, start: int, stop: int) -> str:
        lines = (line.rstrip(b"\r\n") + b"\n" for line in self.lines[start:stop])
        return b"".join(lines).decode(self._encoding, "surrogateescape")

    def span(self, node: ast.stmt) -> tuple[int, int]:
        """The lines of a top-level statement, and of those that share them."""
        start, stop = first_line(node), node.end_lineno or node.lineno
        for other in reversed(self.tree.body):
            if first_line(other) < start < (other.end_lineno or 0):
                start = first_line(other)
        for other in self.tree.body:
            if first_line(other) < stop < (other.end_lineno or 0):
                stop = other.end_lineno or stop
        return start, stop

    def before(self, node: ast.stmt) -> int:
        """Above a statement's own comments. Those that open the file stay on top."""
        start = self.span(node)[0]
        earlier = (other.end_lineno or 0 for other in self.tree.body if other.lineno <= start)
        floor = max(earlier, default=0)
        top = start - _comments(reversed(self.lines[floor:start]))
        return start if floor == 0 and top < 2 else top

    def after(self, node: ast.stmt) -> int:
        """Below a statement, and below the comments that belong to no later one."""
        stop = self.span(node)[1]
        end = stop + _comments(self.lines[stop:])
        return stop if b"".join(self.lines[end : end + 1]).strip() else end

    def replaced(self, start: int, stop: int, text: str) -> "Source":
        try:
            new = text.encode(self._encoding, "surrogateescape").replace(b"\n", self._newline)
        except UnicodeEncodeError as error:
            raise CannotEdit(error) from error
        head = b"".join(self.lines[:start])
        if new and head and not head.endswith((b"\n", b"\r")):
            head += self._newline
        return Source(self._bom + head + new + b"".join(self.lines[stop:]))

    def inserted(self, at: int, text: str, above: int = 0, below: int = 0) -> "Source":
        """With at least so many blank lines towards whatever is above and below."""
        has_above, has_below = self._blanks(at, at)
        lacks_above = above - has_above if at > has_above else 0
        lacks_below = below - has_below if at + has_below < len(self.lines) else 0
        return self.replaced(at, at, "\n" * lacks_above + text + "\n" * lacks_below)

    def without(self, start: int, stop: int) -> "Source":
        """Of the blank lines on its two sides, the larger gap stays."""
        above, below = self._blanks(start, stop)
        if start == above or stop + below == len(self.lines):
            return self.replaced(start - above, stop + below, "")
        return self.replaced(start, stop + min(above, below), "")

    def _blanks(self, start: int, stop: int) -> tuple[int, int]:
        sides = reversed(self.lines[:start]), self.lines[stop:]
        above, below = (len(list(takewhile(bytes.isspace, side))) for side in sides)
        return above, below


def _comments(lines: Iterable[bytes]) -> int:
    return len(list(takewhile(lambda line: line.lstrip().startswith(b"#"), lines)))


def first_line(node: ast.stmt) -> int:
    """The position of a statement, or of its first decorator."""
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]) - 1


def indented(text: str, margin: str, unit: str = "    ") -> str:
    """Each line behind ``margin``, with ``unit`` for each four spaces. Strings keep their value."""
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    in_strings = {n for token in tokens for n in range(token.start[0], token.end[0])}
    lines = text.split("\n")
    for n, line in enumerate(lines):
        if line.strip() and n not in in_strings:
            levels = (len(line) - len(line.lstrip(" "))) // 4
            lines[n] = margin + unit * levels + line[4 * levels :]
    return "\n".join(lines)


def unused(name: str, text: str) -> str:
    """``name``, with a number if the text has that word already."""
    words = set(re.findall(r"\w+", text))
    numbered = (f"{name}_{n}" for n in range(2, len(words) + 3))
    return name if name not in words else next(each for each in numbered if each not in words)
