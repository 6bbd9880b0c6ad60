"""Where a maintainer would put a new import or fixture."""

import ast
import re
import sys
from collections.abc import Iterable
from itertools import takewhile

from gpu_suite.patching.source import DEFINITIONS, IMPORTS, Source, first_line

_PREPARES_IMPORTS = re.compile(r"\bimport\b|importorskip|sys\.path\b")


def fixture_position(source: Source) -> int:
    """After the imports and constants. A helper that stands among the imports stays there."""
    body = source.tree.body
    start = 0
    for index, node in enumerate(body):
        if isinstance(node, IMPORTS):
            start = index
        elif isinstance(node, ast.ClassDef) or getattr(node, "name", "").startswith("test"):
            break
    start += len(list(takewhile(lambda node: not isinstance(node, DEFINITIONS), body[start:])))
    if start:
        return source.after(body[start - 1])
    return source.before(body[0]) if body else len(source.lines)


def with_imports(source: Source, statements: Iterable[str], above: int) -> Source:
    """Each goes somewhere above the position ``above``."""
    below = len(source.lines) - above
    for statement in sorted(set(statements), key=lambda each: (each != "import pytest", each)):
        source = _with_import(source, statement, len(source.lines) - below)
    return source


def _module(node: ast.stmt) -> str:
    if isinstance(node, ast.ImportFrom):
        return "." * node.level + (node.module or "")
    return node.names[0].name if isinstance(node, ast.Import) else ""


def _is_standard(node: ast.stmt) -> bool:
    return _module(node).partition(".")[0] in sys.stdlib_module_names


def _order(node: ast.stmt) -> tuple[bool, str]:
    return isinstance(node, ast.ImportFrom), _module(node).lower()


def _with_import(source: Source, statement: str, above: int) -> Source:
    new, text = ast.parse(statement).body[0], statement + "\n"
    header = [node for node in source.tree.body if first_line(node) < above]
    opening = header[: ast.get_docstring(source.tree) is not None]
    opening += [node for node in header if _module(node) == "__future__"]
    header = header[len(opening) :]
    # Any other module may depend on what the file does first, so it comes last.
    if _is_standard(new) or _module(new) == "pytest":
        leading = takewhile(lambda node: isinstance(node, IMPORTS), header)
        peers = [node for node in leading if _is_standard(node) == _is_standard(new)]
        if earlier := list(takewhile(lambda node: _order(node) < _order(new), peers)):
            return source.inserted(source.span(earlier[-1])[1], text)
        if peers:
            return source.inserted(source.before(peers[0]), text)
    anchors = [node for node in header if _PREPARES_IMPORTS.search(ast.unparse(node))]
    anchors = [node for node in anchors if not isinstance(node, DEFINITIONS)]
    if anchors and not _is_standard(new):
        apart = _is_standard(anchors[-1]) or not _module(anchors[-1])
        return source.inserted(min(source.after(anchors[-1]), above), text, above=apart)
    following = source.tree.body[len(opening)]
    at = source.after(opening[-1]) if opening else source.before(following)
    gap = 2 if isinstance(following, DEFINITIONS) else 1
    return source.inserted(min(at, above), text, above=1, below=gap)
