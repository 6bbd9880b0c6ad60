"""Files that Python code in this process wrote, removed or read."""

import os
import re
from collections.abc import Sequence
from os import fsdecode, getcwd, lstat, readlink
from os.path import normpath
from pathlib import Path
from stat import S_ISDIR
from typing import Any, NamedTuple

from gpu_suite.model.records import Change
from gpu_suite.watch import audit
from gpu_suite.watch.ownership import is_installed

KERNELS_ADDED = "kernels added"  # stands for all that a test wrote to a kernel cache

_DIRECTORY = getattr(os, "O_DIRECTORY", 0)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Event -> for each path that it alters, the positions of the path and of its folder's descriptor.
_ALTERED: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.rename": ((0, 2), (1, 3)),
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.mkdir": ((0, 2),),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
    "os.utime": ((0, 3),),
    "os.truncate": ((0, None),),
    "sqlite3.connect": ((0, None),),
}
_SYSTEM = ("/proc/", "/sys/", "/dev/")
_TOOLS = re.compile(
    r"/(__pycache__|\.pytest_cache|\.hypothesis|\.gpu-suite|\.benchmarks|pytest-of-[^/]*"
    r"|pytest-cache-files-[^/]*|\.coverage(\.[^/]*)?)(/|$)"
)
_KERNEL_CACHES = r".*/(?:\.cupy/kernel_cache|\.triton|torch_extensions|torchinductor_[^/]*)"
_MOST_PATHS = 1000  # for one test
_MOST_CHANGES = 50


class _Status(NamedTuple):
    text: str
    modified: int


class Files:
    """Notes how each file stood when it was first touched, to compare when the test is over."""

    def __init__(self, root: Path, ignore: Sequence[Path], deep: bool) -> None:
        self._root = os.path.join(root, "")
        folders = {form(path) for path in ignore for form in (os.path.abspath, os.path.realpath)}
        self._ignored = tuple(os.path.join(folder, "") for folder in folders)
        # A project may itself lie in the temporary folder.
        self._ignored_in_root = tuple(f for f in self._ignored if not self._root.startswith(f))
        self._deep = deep
        chosen = filter(None, map(os.environ.get, ("CUPY_CACHE_DIR", "TRITON_CACHE_DIR")))
        caches = [_KERNEL_CACHES, *(re.escape(os.path.abspath(folder)) for folder in chosen)]
        self._kernel_cache = re.compile(f"(?:{'|'.join(caches)})(?=/|$)")
        self._touched: dict[str, _Status | None] = {}
        self._read: dict[str, None] = {}
        audit.listen(self._opened, "open")
        audit.listen(self._altered, *_ALTERED)

    def changes(self) -> list[Change]:
        if not self._touched:
            return []
        touched, self._touched = self._touched, {}
        found: dict[str, Change] = {}
        for path, old in list(touched.items()):
            new = _status(path)
            if new == old:
                continue
            before, after = old.text if old else None, new.text if new else None
            if before == after:
                after = f"{after}, rewritten"
            if not self._deep and new and (cache := self._kernel_cache.match(path)):
                # With a cold cache every test adds kernels. As one change that many tests share,
                # that does not outrank the test which alone changed something else.
                path, before, after = cache[0], None, KERNELS_ADDED
            found[path] = {"what": f"file:{path}", "before": before, "after": after}
        return list(found.values())[:_MOST_CHANGES]

    def read(self) -> list[str]:
        """Also files that were looked for and missing: an earlier test may have removed them."""
        paths, self._read = self._read, {}
        return list(paths)

    def _opened(self, event: str, arguments: tuple[Any, ...]) -> None:
        name, _, flags = arguments
        if flags & _WRITING:
            self._touch(self._locate(name))
        if self._deep and not flags & (os.O_WRONLY | os.O_TRUNC | _DIRECTORY):
            self._note_read(self._locate(name))

    def _altered(self, event: str, arguments: tuple[Any, ...]) -> None:
        for name, folder in _ALTERED[event]:
            path = self._locate(arguments[name], -1 if folder is None else arguments[folder])
            self._touch(path)
            if self._deep and event == "sqlite3.connect" and arguments[name] != ":memory:":
                self._note_read(path)

    def _touch(self, path: str | None) -> None:
        if path and path not in self._touched and len(self._touched) < _MOST_PATHS:
            self._touched[path] = _status(path)

    def _note_read(self, path: str | None) -> None:
        if not path or len(self._read) >= _MOST_PATHS:
            return
        if not path.endswith((".py", ".pyc")) and not is_installed(path):
            self._read[path] = None

    def _locate(self, name: Any, folder: int = -1) -> str | None:
        """The absolute path, or None for a file that does not matter."""
        if type(name) is int:
            return None
        path = fsdecode(name)
        if not path.startswith(("/", "\\")) and path[1:3] not in (":\\", ":/"):
            path = f"{getcwd() if folder < 0 else readlink(f'/proc/self/fd/{folder}')}/{path}"
        elif path.startswith("/proc/"):
            return None
        path = normpath(path)
        if path.startswith(self._root):
            ignored, start = self._ignored_in_root, len(self._root) - 1
        elif path.startswith(_SYSTEM) and not path.startswith("/dev/shm/"):
            return None
        else:
            ignored, start = self._ignored, 0
        return None if f"{path}/".startswith(ignored) or _TOOLS.search(path, start) else path


def _status(path: str) -> _Status | None:
    try:
        status = lstat(path)
    except (OSError, ValueError):
        return None
    if S_ISDIR(status.st_mode):
        return _Status("a folder", 0)
    size = status.st_size
    return _Status("1 byte" if size == 1 else f"{size:,} bytes", status.st_mtime_ns)
