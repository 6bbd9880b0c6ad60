import json
from collections import namedtuple
from textwrap import dedent

import pytest

Run = namedtuple("Run", "nodeid worker pid cards")

# Every test notes where it ran. `runs` reads the notes.
RECORDER = """
import json, os, pytest

@pytest.fixture(autouse=True)
def noted(request, worker_id):
    note = [request.node.nodeid, worker_id, os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")]
    with open(os.environ["NOTES"], "a") as file:
        file.write(json.dumps(note) + "\\n")
"""


@pytest.fixture
def suite(suite):
    suite.plugins.append("xdist.plugin")
    suite.write(conftest=RECORDER)
    suite.environ["NOTES"] = str(suite.path.parent / "notes")
    return suite


@pytest.fixture
def hooks(suite):
    """Adds to the suite's conftest."""
    return lambda text: suite.write(conftest=RECORDER + dedent(text))


@pytest.fixture
def runs(suite):
    """Takes the notes so far: each execution's test, worker, process and cards."""

    def take():
        path = suite.path.parent / "notes"
        lines = path.read_text().splitlines()
        path.unlink()
        return [Run(*json.loads(line)) for line in lines]

    return take
