"""Makes Python import the worktree's code wherever it would import the user's checkout.

This file is copied to a folder on PYTHONPATH as ``sitecustomize.py``, beside ``redirect.json``, so
that it also reaches the processes that tests start. Putting the worktree first on the path is not
enough: an editable install may bring a finder of its own, and a module that an old commit lacks
would silently come from the checkout.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any


def _inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


class Redirect:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._checkout: str = plan["checkout"]
        self._worktree: str = plan["worktree"]
        self._tracked = set(plan["tracked"])  # at HEAD, relative to the checkout
        self._packages: dict[str, str] = plan["packages"]  # name -> its folder, likewise
        self._harness: dict[str, str] = plan["harness"]  # name -> the folder that holds it
        self._borrowed: str = plan["borrowed"]  # a file: what was imported from outside git
        self._moves = {self._checkout: self._worktree}
        self._asking: set[str] = set()

    def moved(self, path: str) -> str | None:
        """The place in the worktree for a place in the checkout, or in an installed copy of it."""
        path = os.path.realpath(path)
        for old, new in reversed(self._moves.items()):
            if _inside(path, old) and not _inside(path, self._worktree):
                rest = path[len(old) :]
                in_venv = _inside(path, sys.prefix) and not _inside(old, sys.prefix)
                return None if in_venv or "-packages/" in f"{rest}/" else new + rest
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._harness:
            return PathFinder.find_spec(name, [self._harness[name]])
        if name in self._asking or name.partition(".")[0] in self._harness:
            return None
        spec = self._ask_others(name, path, target)
        if spec is None and path:
            spec = PathFinder.find_spec(name, list(self._originals(path)))
            if spec is not None and not spec.has_location:
                return None
        if spec is None or spec.origin is None or not spec.has_location:
            return spec
        if name in self._packages and "-packages/" in spec.origin:
            installed = os.path.dirname(os.path.realpath(spec.origin))
            self._moves[installed] = os.path.join(self._worktree, self._packages[name])
        new = self.moved(spec.origin)
        return spec if new is None else self._in_worktree(spec, new)

    def _ask_others(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        self._asking.add(name)
        try:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    return spec
            return None
        finally:
            self._asking.discard(name)

    def _originals(self, folders: Sequence[str]) -> list[str]:
        return [
            old + folder[len(new) :]
            for folder in folders
            for old, new in reversed(self._moves.items())
            if _inside(folder, new)
        ]

    def _in_worktree(self, spec: ModuleSpec, new: str) -> ModuleSpec | None:
        stem = new.removesuffix(".py").removesuffix("/__init__")
        for candidate in (new, f"{stem}/__init__.py", f"{stem}.py"):
            if os.path.isfile(candidate):
                return spec_from_file_location(spec.name, candidate)
        if os.path.relpath(new, self._worktree) in self._tracked:
            raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)
        # Built or generated, so no commit has it. The user is told.
        with open(self._borrowed, "a", encoding="utf-8") as file:
            file.write(f"{spec.name}\n")
        return spec


def _install() -> None:
    import json

    here = os.path.dirname(__file__)
    with open(os.path.join(here, "redirect.json"), encoding="utf-8") as file:
        redirect = Redirect(json.load(file))
    # The old entries stay, at the end, for the package metadata and the built files in them.
    entries = [entry for entry in sys.path if entry != here]
    moved = [redirect.moved(entry) for entry in entries]
    sys.path[:] = [new or old for old, new in zip(entries, moved, strict=True)]
    sys.path += [old for old, new in zip(entries, moved, strict=True) if new]
    sys.meta_path.insert(0, redirect)

    hidden = PathFinder.find_spec("sitecustomize")
    if hidden is not None and hidden.loader is not None:
        from importlib.util import module_from_spec

        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize":
    _install()
