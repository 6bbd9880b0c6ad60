"""Puts a piece of code into the words of the file that it goes into."""

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpu_suite.patching.source import DEFINITIONS, IMPORTS, CannotEdit

Path = tuple[str, ...]  # a dotted name
Chain = list[ast.Name | ast.Attribute]
_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Binding(NamedTuple):
    name: str
    means: Path = ()  # empty unless it is imported
    loads: Path = ()  # `import a.b` binds a, and loads a.b
    statement: str = ""


_SYS = Binding("sys", ("sys",), ("sys",), "import sys")


class Fitted(NamedTuple):
    code: str
    imports: list[str]  # that the file lacks
    inner: list[str]  # the same, but the file has another use for their names


def bindings(node: ast.AST) -> Iterator[Binding]:
    """The names that a statement binds in its own scope."""
    if isinstance(node, IMPORTS):
        yield from (_imported(node, alias) for alias in node.names)
    elif module := _import_or_skip(node):
        yield module
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield Binding(node.id)
    elif isinstance(node, DEFINITIONS):
        yield Binding(node.name)
        shared = (each.names for each in ast.walk(node) if isinstance(each, ast.Global))
        yield from (Binding(name) for names in shared for name in names)
    elif not isinstance(node, _OWN_SCOPE):
        if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            yield Binding(node.name)
        for child in ast.iter_child_nodes(node):
            yield from bindings(child)


def _imported(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Binding:
    path = tuple(alias.name.split("."))
    if isinstance(node, ast.ImportFrom):
        path = (*("." * node.level + (node.module or "")).split("."), *path)
        statement = ast.unparse(ast.ImportFrom(node.module, [alias], node.level))
        return Binding(alias.asname or alias.name, path, path, statement)
    means = path if alias.asname else path[:1]
    return Binding(alias.asname or path[0], means, path, ast.unparse(ast.Import([alias])))


def _import_or_skip(node: ast.AST) -> Binding | None:
    match node:
        case ast.Assign([ast.Name(name)], ast.Call(call, [ast.Constant(str(module)), *_])):
            if ast.unparse(call).endswith("importorskip"):
                return Binding(name, tuple(module.split(".")), tuple(module.split(".")))
    return None


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _chains(node: ast.AST) -> Iterator[Chain]:
    """Each dotted name, as the nodes for ``a``, ``a.b`` and ``a.b.c``."""
    chain: Chain = []
    while isinstance(node, ast.Attribute):
        chain.insert(0, node)
        node = node.value
    if isinstance(node, ast.Name):
        yield [node, *chain]
    else:
        for child in ast.iter_child_nodes(node):
            yield from _chains(child)


def _rewritten(code: str, words: Mapping[ast.expr, str]) -> str:
    lines = code.encode().splitlines(keepends=True)
    data = b"".join(lines)
    for node in sorted(words, key=lambda each: (each.lineno, each.col_offset), reverse=True):
        start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
        stop = sum(map(len, lines[: (node.end_lineno or 1) - 1])) + (node.end_col_offset or 0)
        data = data[:start] + words[node].encode() + data[stop:]
    return data.decode()


def renamed(code: str, names: Mapping[str, str]) -> str:
    roots = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
    return _rewritten(code, {node: names[node.id] for node in roots if node.id in names})


def _within(path: Path, outer: Path) -> bool:
    return path[: len(outer)] == outer


class _Use(NamedTuple):
    """A dotted name in the code that begins with one of its imports."""

    origin: Binding
    path: Path
    chain: Chain

    @classmethod
    def of(cls, chain: Chain, wanted: Iterable[Binding]) -> "_Use | None":
        root, *rest = ast.unparse(chain[-1]).split(".")
        origins = [each for each in wanted if each.name == root]
        origins.sort(key=lambda o: (_within((*o.means, *rest), o.loads), len(o.loads)))
        return cls(origins[-1], (*origins[-1].means, *rest), chain) if origins else None

    def spelled(self, known: Mapping[Path, str]) -> tuple[ast.expr, str] | None:
        """The longest start of it that has a name, and the words for that."""
        hidden = len(self.origin.means)  # so many parts stand behind its first name
        for length in range(len(self.path), 0, -1):
            if name := known.get(self.path[:length]):
                words = ".".join([name, *self.path[length:hidden]])
                return self.chain[max(0, length - hidden)], words
        return None


class Namespace:
    """What a file's names mean, to code that runs after its first ``lines`` lines."""

    def __init__(self, tree: ast.Module, own_module: str = "", lines: int | None = None) -> None:
        self._meanings: dict[str, set[Path]] = {}
        for each in bindings(tree):
            self._meanings.setdefault(each.name, set()).add(each.means)
        self._used = names_in(tree) | self._meanings.keys()
        self._own = tuple(own_module.split("."))
        self._in_function = lines is None
        self._imported = [
            each
            for node in tree.body
            if lines is None or node.lineno <= lines
            if isinstance(node, IMPORTS) or _import_or_skip(node)
            for each in bindings(node)
            if len(self._meanings[each.name]) == 1
        ]

    def fit(self, code: str, imports: Sequence[str], arguments: Collection[str] = ()) -> Fitted:
        """``code`` needs ``imports``. Each is done without if the file's names can stand in."""
        tree = ast.parse(code)
        local = {*arguments, *(each.name for each in bindings(tree))}
        wanted = list(dict.fromkeys(bindings(ast.parse("\n".join(imports)))))
        uses = [use for chain in _chains(tree) if (use := _Use.of(chain, wanted))]
        assigned = [use.path for use in uses if not isinstance(use.chain[-1].ctx, ast.Load)]
        known = self._known(local, assigned)
        words: dict[ast.expr, str] = {}
        lacking = [each for each in wanted if all(use.origin != each for use in uses)]
        lacking = [each for each in lacking if not self._loaded(each) and each.loads != self._own]
        for origin in dict.fromkeys(use.origin for use in uses):
            mine = [use for use in uses if use.origin == origin]
            usable = known if self._loaded(origin) else _below(known, origin.loads)
            spelled = [use.spelled(usable) for use in mine]
            if not all(spelled) and origin.loads == self._own:
                spelled = [use.spelled({self._own: "sys.modules[__name__]"}) for use in mine]
                lacking += [_SYS] * (_SYS not in self._imported)
            if all(spelled):
                words.update(filter(None, spelled))
            else:
                lacking.append(origin)
        inner = [each for each in lacking if not self._is_free(each)]
        if inner and not self._in_function:
            raise CannotEdit(f"the file has another use for {inner[0].name}")
        outer = [each.statement for each in lacking if each not in inner]
        return Fitted(_rewritten(code, words), outer, [each.statement for each in inner])

    def _known(self, local: Collection[str], assigned: Iterable[Path]) -> dict[Path, str]:
        """A name of the file is only a copy: to assign to it would not change the original."""
        known = {(*self._own, name): name for name in self._meanings}
        known |= {each.means: each.name for each in self._imported}
        for target in assigned:
            known = {path: name for path, name in known.items() if not _within(path, target)}
        return {path: name for path, name in known.items() if name not in local}

    def _loaded(self, wanted: Binding) -> bool:
        return any(_within(each.loads, wanted.loads) for each in self._imported)

    def _is_free(self, wanted: Binding) -> bool:
        """A file that imports something only in functions or under a condition has its reasons."""
        if not self._in_function:
            return self._meanings.get(wanted.name, {wanted.means}) == {wanted.means}
        same = any(each[:2] == wanted[:2] for each in self._imported)
        return same or wanted.name not in self._used


def _below(known: Mapping[Path, str], module: Path) -> dict[Path, str]:
    return {path: name for path, name in known.items() if _within(path, module)}
