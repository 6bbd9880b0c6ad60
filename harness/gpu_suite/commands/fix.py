"""``gpu-suite fix``: print the last run's patches, or apply them."""

import argparse
import difflib
import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from gpu_suite.commands.common import add_store, open_store, print_line, print_problems
from gpu_suite.errors import BadInput
from gpu_suite.files import replace_file
from gpu_suite.history.describe import git
from gpu_suite.history.fixes import last_patches
from gpu_suite.history.store import DEFAULT_STORE, Store
from gpu_suite.model.text import count, inert
from gpu_suite.patching import diffs
from gpu_suite.patching.joining import among, joined, original_of
from gpu_suite.patching.source import CannotEdit


class _Refused(Exception):
    """Why a file is left alone."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "nodeid",
        nargs="?",
        metavar="NODEID",
        help="only the patch for this failing test, or for those of this class or file",
    )
    parser.add_argument("--apply", action="store_true", help="change the files")
    add_store(parser)


def run(args: argparse.Namespace) -> int:
    """0 if there was a patch, 1 if none, and 2 if one could not be applied."""
    store = open_store(args, required=True)
    tests = last_patches(store)
    wanted = {patch for _, patch in _chosen(tests, args.nodeid) if patch}
    if not wanted:
        whose = f" for {args.nodeid}" if args.nodeid else ""
        print(inert(f"gpu-suite fix: the last run has no patch{whose}"), file=sys.stderr)
        return 1
    files: dict[tuple[str, str], dict[str, diffs.Patch]] = {}
    for nodeid, text in tests:
        try:
            if text:
                patch = diffs.read(text)
                files.setdefault((patch.path, patch.old), {})[text] = patch
        except ValueError as error:
            if text in wanted:
                raise BadInput(inert(f"the patch for {nodeid} is damaged: {error}")) from error
    status = 0
    for (path, _), patches in files.items():
        if not (texts := [text for text in patches if text in wanted]):
            continue
        try:
            _fix_file(_checked(path, store), patches, texts, args.apply)
        except _Refused as reason:
            if args.apply:
                print(inert(f"gpu-suite fix: {path} {reason}"), file=sys.stderr)
                status = 2
            else:
                print_problems([f"{path} {reason}"])
                _print(texts)
    return status


def _chosen(
    tests: Sequence[tuple[str, str | None]], nodeid: str | None
) -> Sequence[tuple[str, str | None]]:
    if nodeid is None:
        return tests
    name = nodeid.removeprefix("./")
    found = [test for test in tests if test[0] == name]
    found = found or [test for test in tests if test[0].startswith((f"{name}[", f"{name}::"))]
    if not found:
        close = difflib.get_close_matches(name, [each for each, patch in tests if patch], 1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise BadInput(inert(f"the last run has no test {nodeid}{hint}"))
    return found


def _checked(name: str, store: Store) -> Path:
    """A store may come from elsewhere, and a patch of ours is for a Python file of the project."""
    here, path = Path.cwd(), Path(os.path.abspath(name))
    roots = [here, *[store.path.parent] * (store.path.name == DEFAULT_STORE)]
    if not path.is_relative_to(here):
        roots.append(Path(git(here, "rev-parse", "--show-toplevel") or here))
    inside = any(here.is_relative_to(root) and path.is_relative_to(root) for root in roots)
    if os.path.isabs(name) or path.suffix != ".py" or not inside:
        raise _Refused("is not a Python file of this project")
    if not os.path.isfile(path):
        raise _Refused("is not here; run this in the folder where pytest was started")
    return path


def _fix_file(
    path: Path, patches: dict[str, diffs.Patch], wanted: Collection[str], apply: bool
) -> None:
    """``patches`` are all that the run has for this file: some may be in it already."""
    parsed = list(patches.values())
    name = parsed[0].path
    try:
        current = path.read_bytes()
        new = _with_patches(current, patches, wanted)
        if new == current and apply:
            print_line(f"{name}: already applied")
        elif new == current:
            raise _Refused("has its patch already applied")
        elif apply:
            replace_file(path, new)
            print_line(f"{name}: applied {count(len(wanted), 'fix')}")
        else:
            # Only lines that a stored patch shows are known to hold no secret.
            unseen = set(diffs.lines_of(current)).difference(
                *(patch.shown.values() for patch in parsed),
                (line for patch in parsed for edit in patch.edits for line in edit.lines),
            )
            whole = diffs.diff(name, current, new, lambda line: line.encode() in unseen)
            exact = [text for text in wanted if diffs.apply(text, current) == new]
            _print(exact[:1] or ([whole] if whole else wanted))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _Refused(f"cannot be patched: {error.strerror}") from error


def _with_patches(
    current: bytes, patches: dict[str, diffs.Patch], wanted: Collection[str]
) -> bytes:
    changed = _Refused("has changed since the run; run pytest --gpu-suite again for a new patch")
    if all(patches[text].new == diffs.blob_hash(current) for text in wanted):
        return current
    if (old := original_of(current, list(patches.values()))) is None:
        raise changed
    versions = {text: new for text in patches if (new := diffs.apply(text, old)) is not None}
    if not versions.keys() >= set(wanted):
        raise _Refused("has a damaged patch")
    if (applied := among(current, old, list(versions.values()))) is None:
        raise changed
    try:
        return joined(old, [new for t, new in versions.items() if t in wanted or new in applied])
    except CannotEdit as error:
        advice = "apply one by its test's id, and run pytest --gpu-suite again"
        raise _Refused(f"has patches that do not go together; {advice}") from error


def _print(patches: Collection[str]) -> None:
    """Byte for byte, except that a terminal gets nothing that could steer it."""
    data = "".join(patches)
    if sys.stdout.isatty():
        for line in data.removesuffix("\n").split("\n"):
            print_line(line.removesuffix("\r").expandtabs())
    else:
        sys.stdout.buffer.write(data.encode())
