"""Which names a module's own code fills on first use, or counts with. Read from its source."""

import ast
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

_ADDERS = ("add", "append", "extend", "insert", "update", "setdefault")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Habits(NamedTuple):
    fills: set[str]
    counts: set[str]


@cache
def habits(path: str) -> Habits:
    found = Habits(set(), set())
    try:
        with open(path, "rb") as file:
            tree = compile(file.read(), path, "exec", ast.PyCF_ONLY_AST)
    except (OSError, SyntaxError, ValueError):  # compiled, or changed since its import
        return found
    for function in ast.walk(tree):
        if isinstance(function, _Function) and not _is_a_tests(function):
            _read(function, found)
    return found


def _is_a_tests(function: _Function) -> bool:
    return function.name.startswith("test")


def _read(function: _Function, found: Habits) -> None:
    """A function fills a name if it asks about it and then stores a value of its own making."""
    given = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    nodes = list(ast.walk(function))
    asked = {name for node in nodes for name in _asked(node)}
    stores = [store for node in nodes for store in _stores(node)]
    for target, value in stores:  # ``found = table.get(key)``, and then ``if found is None``
        if isinstance(target, ast.Name) and target.id in asked:
            asked |= _mentioned(value)
    made = {_stored_in(t) for t, value in stores if getattr(value, "id", None) not in given}
    shared = {_stored_in(target) for target, _ in stores if not isinstance(target, ast.Name)}
    shared.update(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
    once = any("cache" in name for each in function.decorator_list for name in _mentioned(each))
    if once or made & shared & asked:
        found.fills.update(made & shared)
    for target, value in stores:
        if isinstance(value, ast.BinOp) and (name := _stored_in(target)) in _mentioned(value):
            found.counts.update({name} & shared)


def _asked(node: ast.AST) -> set[str]:
    match node:
        case ast.If(test=test) | ast.IfExp(test=test) | ast.BoolOp(values=[test, *_]):
            return _mentioned(test)
        case ast.Try(body=[first, *_], handlers=[_, *_]):
            return _mentioned(first)
        case ast.Attribute(value=owner, attr="setdefault"):
            return _mentioned(owner)
    return set()


def _stores(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each place that it writes to, and the value."""
    match node:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                parts = target.elts if isinstance(target, ast.Tuple) else [target]
                yield from ((part, value) for part in parts)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield target, value
        case ast.AugAssign(target=target, op=operator, value=value):
            yield target, ast.BinOp(target, operator, value)
        case ast.Call(func=ast.Attribute(value=owner, attr=method), args=[*_, value]):
            if method in _ADDERS:
                # What a set of things seen is given is no setting, even if it was passed in.
                yield ast.Subscript(owner, value, ast.Store()), node if method == "add" else value


def _stored_in(target: ast.expr) -> str:
    while isinstance(target, ast.Subscript):
        target = target.value
    return str(getattr(target, "attr", None) or getattr(target, "id", ""))


def _mentioned(tree: ast.AST) -> set[str]:
    """Also in strings, as in ``hasattr(cls, "instance")``."""
    words = (vars(node).get(field) for node in ast.walk(tree) for field in ("id", "attr", "value"))
    return {word for word in words if type(word) is str}
