"""However the project is installed, Python in the worktree imports the worktree's code."""

import json
import os
import shutil
import subprocess
import sys
import venv

import pytest

from gpu_suite.bisecting import redirect

FINDER = """
import sys
from importlib.machinery import PathFinder
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name.startswith("ops"):
            return PathFinder.find_spec(name, [{source!r} + "/ops" * ("." in name)])
sys.meta_path.insert({position}, Finder())
"""
PROBE = """
import ops.tuning, ops._version
print(ops.tuning.BLOCK, ops._version.NUMBER)
try:
    import ops.newer
except ModuleNotFoundError as error:
    print(error.name)
"""


@pytest.mark.parametrize("how", ["pythonpath", "pth", "first finder", "last finder", "copy"])
def test_the_worktrees_code_is_imported(tmp_path, how):
    checkout, worktree, site = (tmp_path / name for name in ("checkout", "worktree", "site"))
    tracked = {"__init__.py": "", "tuning.py": "BLOCK = 512", "newer.py": ""}
    for root, files in (
        (checkout, tracked | {"_version.py": "NUMBER = 7"}),
        (worktree, {"__init__.py": "", "tuning.py": "BLOCK = 256"}),
    ):
        (root / "src/ops").mkdir(parents=True)
        for name, text in files.items():
            (root / "src/ops" / name).write_text(text)

    venv.create(checkout / ".venv", symlinks=True)
    packages = checkout / ".venv/lib/python{}.{}/site-packages".format(*sys.version_info)
    source = str(checkout / "src")
    if how == "pth":
        (packages / "ops.pth").write_text(source)
    elif how.endswith("finder"):
        position = 0 if how == "first finder" else 99
        (packages / "finder.py").write_text(FINDER.format(source=source, position=position))
        (packages / "ops.pth").write_text("import finder")
    elif how == "copy":
        shutil.copytree(checkout / "src/ops", packages / "ops")

    site.mkdir()
    shutil.copyfile(redirect.__file__, site / "sitecustomize.py")
    plan = {
        "checkout": str(checkout),
        "worktree": str(worktree),
        "tracked": [f"src/ops/{name}" for name in tracked],
        "packages": {"ops": "src/ops"},
        "harness": {},
        "borrowed": str(tmp_path / "borrowed"),
    }
    (site / "redirect.json").write_text(json.dumps(plan))
    path = f"{site}:{source}" if how == "pythonpath" else str(site)
    output = subprocess.check_output(
        [checkout / ".venv/bin/python", "-c", PROBE],
        cwd=worktree,
        env={**os.environ, "PYTHONPATH": path},
        text=True,
    )
    assert output.split() == ["256", "7", "ops.newer"]
    assert (tmp_path / "borrowed").read_text() == "ops._version\n"
