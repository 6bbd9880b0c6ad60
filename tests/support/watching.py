"""A pytest plugin that drives a Watcher as a worker does, and writes down what it saw."""

import json
import os
from pathlib import Path

import pytest

from gpu_suite.device import problems
from gpu_suite.watch.changes import Watcher


class Watching:
    def __init__(self, config):
        self.config = config
        self.deep = os.environ["WATCH_DEPTH"] == "deep"
        self.watcher = None
        self.seen = {"changes": {}, "read": {}}

    def start(self):
        def extra():
            found = self.config.hook.pytest_gpu_watch(config=self.config)
            return {key: value for values in found for key, value in values.items()}

        self.watcher = Watcher(self.config.rootpath, self.deep, extra)

    def note(self, name, near=None):
        changes = self.watcher.changes(near)
        self.seen["changes"][name] = {c["what"]: [c["before"], c["after"]] for c in changes}
        self.seen["read"][name] = self.watcher.files_read()

    def pytest_collection(self):
        if self.deep:
            self.start()

    def pytest_collectreport(self, report):
        if self.deep and report.nodeid.endswith(".py"):
            self.note(report.nodeid)

    def pytest_collection_finish(self):
        if not self.deep:
            self.start()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        value = yield
        if fixturedef.scope != "function":
            self.watcher.watch_fixture(fixturedef.argname, value)
        return value

    def pytest_fixture_post_finalizer(self, fixturedef):
        self.watcher.forget_fixture(fixturedef.argname)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item):
        result = yield
        self.note(item.name, item.module)
        return result

    def pytest_sessionfinish(self):
        self.seen["problem"] = [*problems.take(), None][0]
        Path(self.config.rootpath, "seen.json").write_text(json.dumps(self.seen))


def pytest_configure(config):
    config.pluginmanager.register(Watching(config))
