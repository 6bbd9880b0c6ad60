"""Shortens every series of replays, for suites that leave nothing to chance.

The new interpreters that rule chance out are most of what a finding costs.
"""

import os

_PLUGIN = """
from gpu_suite.gating import WORKER

def pytest_configure(config):
    if config.pluginmanager.has_plugin(WORKER):
        return
    from gpu_suite.bisecting import narrowing
    from gpu_suite.diagnosis import inquiry, statistics
    from gpu_suite.session import conclusions, detective

    statistics.FEWEST_PAIRS, statistics.SIGNIFICANCE, statistics.WEAKEST = 2, 0.2, 0.95
    inquiry.Case.patience = inquiry._PLANNING_RUNS = inquiry._RATE_RUNS = inquiry._LASTING = 3
    inquiry._DOUBTS = detective._SECOND_OPINIONS = 1
    conclusions._FEWEST_REPEATS = conclusions._MOST_REPEATS = 2
    statistics.MOST_PAIRS = 6
    narrowing._FAILURES_AT_HEAD = narrowing._MOST_TRIES = 1
"""


def hasten(suite):
    folder = suite.path.parent / "plugins"
    folder.mkdir()
    (folder / "hasty.py").write_text(_PLUGIN, encoding="utf-8")
    paths = [str(folder), *filter(None, [suite.environ.get("PYTHONPATH")])]
    suite.environ["PYTHONPATH"] = os.pathsep.join(paths)
    suite.plugins.append("hasty")
