"""Runs the project's finalisers as plain pytest's last collection does: once, in whole modules.

A worker's own collection cannot, since our watchers hold the suite to the last. Its objects would
go only when the names that they need are gone.
"""

import gc
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import compress
from traceback import walk_stack
from types import GeneratorType, ModuleType


def waiting(project: Collection[str]) -> Iterator[object]:
    """The objects, frozen ones aside, whose end would run code from the modules of these names."""
    objects = gc.get_objects()
    wanted: set[type] = {GeneratorType}
    with suppress(Exception):  # a metaclass may refuse to be hashed
        for kind in {*map(type, objects)}:
            if vars(kind).get("__module__") in project and hasattr(kind, "__del__"):
                wanted.add(kind)
        for each in compress(objects, map(wanted.__contains__, map(type, objects))):
            if type(each) is not GeneratorType or (
                each.gi_frame and str(each.gi_frame.f_globals.get("__name__")) in project
            ):
                yield each


def finalise(project: Collection[str]) -> None:
    gc.unfreeze()
    gc.collect()  # which also puts owners before what they own
    objects, in_use = list(waiting(project)), _held_by_threads(project)
    gc.freeze()
    with suppress(ImportError):
        import ctypes

        run_once = ctypes.pythonapi["PyObject_CallFinalizer"]
        for each in objects:
            if id(each) not in in_use:
                run_once(ctypes.py_object(each))


def _held_by_threads(project: Collection[str]) -> set[int]:
    """The ids of what the other threads can reach without going through a library's module."""
    libraries = (module for name, module in [*sys.modules.items()] if name not in project)
    seen = {id(vars(module)) for module in libraries if type(module) is ModuleType}
    reached: list[object] = []
    for thread, innermost in sys._current_frames().items():
        for frame, _ in walk_stack(innermost) if thread != threading.get_ident() else ():
            reached += frame.f_globals, *frame.f_locals.values()
    while reached:
        fresh = {id(each): each for each in reached if id(each) not in seen}
        seen.update(fresh)
        reached = gc.get_referents(*fresh.values())
    return seen
