"""Record docs/sample-store on a GPU: real runs of a small project, as its commits break it.

Usage: python suites/sample/record.py STORE. It goes on after the last commit that STORE has.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa

from gpu_suite.history.describe import git
from gpu_suite.history.journal import TABLES
from gpu_suite.history.store import Store
from gpu_suite.history.tables import read_tables, write_files

HERE = Path(__file__).absolute().parent
FAULTS = HERE.parent / "faults"
Edit = tuple[str, str, str]  # a file, some text in it, and what that becomes

COPIED = {
    "conftest.py": "conftest.py",
    "test_report_14091.py": "test_batch_norm.py",
    "test_report_8564.py": "test_residual.py",
    "test_dirty_memory.py": "test_total.py",
}
POOL = ("ops.py", "rows // 2, 2, columns // 2, 2)", "columns // 2, 2, rows // 2, 2)")
BOUNDS = ("tests/test_batch_norm.py", '"batch_norm_backward_fixed"', '"batch_norm_backward"')
CLEAR = ("tests/test_total.py", "cupy.zeros) ==", "cupy.empty) ==")
TUNING = (
    "tests/test_residual.py",
    'assert not os.environ.get("OPS_BLOCK")',
    'os.environ["OPS_BLOCK"] = "1024"\n    assert block_size() == 1024',
)
BY_ROWS = (
    "ops.py",
    "def layer_norm(x):\n",
    "def layer_norm(x):\n    if x.ndim == 2 and len(x) > 1024:\n"
    "        return cupy.get_array_module(x).concatenate([layer_norm(row[None]) for row in x])\n",
)
KEEP = (
    "ops.py",
    "    return (differences *",
    '    vars(distances).setdefault("history", []).append(differences)\n    return (differences *',
)


def undone(edit: Edit) -> Edit:
    return edit[0], edit[2], edit[1]


# A commit and a run for each.
NIGHTS: list[tuple[str, list[Edit]]] = [
    ("Add the operators", []),
    ("Describe the operators", []),
    ("Describe the tests", []),
    ("Pool by columns", [POOL]),
    ("Pool by rows again", [undone(POOL)]),
    ("Describe pooling", []),
    ("Describe the shapes", []),
    ("Describe normalisation", []),
    ("Describe distances", []),
    ("Normalise large batches row by row", [BY_ROWS]),
    ("Describe debugging", []),
    ("Keep differences for debugging", [KEEP]),
    ("Drop the launch bounds of batch norm", [BOUNDS]),
    ("Tune the block size, and skip a memset", [TUNING, CLEAR]),
]


def start_project(project: Path) -> None:
    """The faults come in mended: each ``test_fault`` is healthy until its commit."""
    shutil.copytree(HERE / "project", project, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(FAULTS / "kernels", project / "tests/kernels")
    for source, name in COPIED.items():
        text = re.sub(r"\n\ndef test_fixed.*\n.*\n", "", (FAULTS / source).read_text())
        text = text.replace("test_fault", name.removesuffix(".py"))
        (project / "tests" / name).write_text(text.replace("test_polluter", "test_tuning"))
    for edit in (BOUNDS, CLEAR, TUNING):
        apply(project, undone(edit))
    subprocess.run(["git", "init", "-q", "-b", "main"], cwd=project, check=True)


def apply(project: Path, edit: Edit) -> None:
    name, old, new = edit
    head, found, tail = (project / name).read_text().rpartition(old)
    if not found:
        sys.exit(f"record.py: {name} no longer holds {old!r}")
    (project / name).write_text(head + new + tail)


def commit(project: Path, message: str) -> None:
    """With a fixed author and date, so that a later call makes the same commits."""
    identity = {"NAME": "Sample", "EMAIL": "sample@example.org", "DATE": "2026-01-01T00:00:00Z"}
    fixed = {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in identity.items()}
    for words in (
        ["add", "*.py", "*.cu", "*.ini"],
        ["commit", "-q", "--allow-empty", "-m", message],
    ):
        subprocess.run(["git", *words], cwd=project, env=os.environ | fixed, check=True)


def anonymise(store: Store, run_id: str) -> None:
    """Take out this machine's folders, its name and its cards' serial numbers."""
    run = store.record(run_id)
    for number, device in enumerate(run["devices"]):
        device["uuid"] = f"GPU-{number}"
    places = [HERE.parents[1], Path(sys.prefix), Path(sys.base_prefix), Path.home()]
    folders = sorted({str(path) for place in places for path in (place, place.resolve())}, key=len)
    patterns = [re.escape(tempfile.gettempdir()) + r"/\w+/ops", *map(re.escape, reversed(folders))]
    private = re.compile(
        "|".join(rf"(?:(?:\.\./)*\.\.)?{pattern}/" for pattern in patterns)
        + rf"|\b{re.escape(socket.gethostname())}\b"
    )

    def cleaned(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
        if column.type != pa.string():
            return column
        return pa.array(
            [text and private.sub("", text) for text in column.to_pylist()], pa.string()
        )

    tables = read_tables(store, run_id, dict.fromkeys(TABLES))
    tables = {k: pa.table(list(map(cleaned, t.columns)), t.column_names) for k, t in tables.items()}
    write_files(store.folder(run_id), run, tables)


def record(store: Store, project: Path) -> None:
    environ = {k: v for k, v in os.environ.items() if not k.startswith(("GITHUB_", "CI_"))}
    environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "gpu_suite.plugin"}
    options = ["--gpu-suite", "--gpu-require", "--gpu-mode=triage", f"--gpu-store={store.path}"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *options]
    known = store.finished_ids()
    subprocess.run(command, cwd=project, env=environ, check=False)
    if store.finished_ids() == known:
        sys.exit("record.py: pytest recorded no run")


def tidy(store: Store) -> None:
    """Make the store fit to commit."""
    for run_id in store.finished_ids():
        anonymise(store, run_id)
    for name in (".gitignore", "report.html"):
        (store.path / name).unlink(missing_ok=True)


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    store = Store(sys.argv[1])
    store.prepare()
    finished = store.finished_ids()
    for run_id in store.run_ids():
        if run_id not in finished or not store.record(run_id)["complete"]:
            store.remove(run_id)
    with tempfile.TemporaryDirectory() as folder:
        start_project(project := Path(folder, "ops"))
        runs = store.records(store.finished_ids())
        recorded = {run["commit"] for run in runs}
        for night, (message, edits) in enumerate(NIGHTS):
            for edit in edits:
                apply(project, edit)
            commit(project, message)
            if recorded:
                recorded.discard(git(project, "rev-parse", "HEAD"))
            else:
                print(f"\nRun {night + 1} of {len(NIGHTS)}: {message}", flush=True)
                record(store, project)
    if recorded:
        sys.exit(f"record.py: {store.path} holds runs of other commits; give a new folder")
    tidy(store)


if __name__ == "__main__":
    main()
