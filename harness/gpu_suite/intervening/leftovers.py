"""Puts back the files that a culprit altered: one that was stopped has not cleaned up."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpu_suite.watch.files import Files
from gpu_suite.watch.ownership import is_installed

_LARGEST = 64 << 20


class Leftovers(Files):
    """In the project and the temporary folder. Kernel caches keep what they gain."""

    def __init__(self, root: Path, ignore: Sequence[Path]) -> None:
        self.listening = False
        self.found: dict[str, bytes | None] = {}  # how each was; None if it did not exist
        self._folders = os.path.join(root, ""), os.path.join(tempfile.gettempdir(), "")
        super().__init__(root, ignore, deep=False)

    def _touch(self, path: str | None) -> None:
        if not self.listening or not path or path in self.found or is_installed(path):
            return
        if path.startswith(self._folders) and not self._kernel_cache.match(path):
            super()._touch(path)
            if not os.path.lexists(path):
                self.found[path] = None
            elif os.path.isfile(path) and os.path.getsize(path) <= _LARGEST:
                self.found[path] = Path(path).read_bytes()

    def put_back(self) -> None:
        self.listening = False
        for name, content in self.found.items():
            path = Path(name)
            with suppress(OSError):
                if content is None and path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                elif content is None:
                    path.unlink()
                elif not path.exists() or path.read_bytes() != content:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
