"""Carries to the main process what tests write straight into the JUnit XML, past their reports.

That is `record_testsuite_property` and `record_xml_attribute`.
"""

from typing import Any

import pytest

from gpu_suite.runner import compat

_FIELD = "gpu_suite_junit"
_KEY = compat.junit_key()


def stand_in(config: pytest.Config, path: str) -> None:
    """Give a worker's fixtures an XML log to write to. It hears no hook, so it saves no file."""
    config.stash[_KEY] = compat.junit_log(config, path)
    # pytest unregisters whatever it finds there when it ends.
    config.pluginmanager.register(_Withdrawal())


class _Withdrawal:
    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self, config: pytest.Config) -> None:
        del config.stash[_KEY]


def attach(config: pytest.Config, report: pytest.TestReport) -> None:
    """In a worker: move what the last test recorded onto one of its reports."""
    xml = config.stash.get(_KEY, None)
    if xml is not None and (xml.global_properties or xml.node_reporters):
        attributes = [pair for case in xml.node_reporters.values() for pair in case.attrs.items()]
        setattr(report, _FIELD, (xml.global_properties, attributes))
        xml.global_properties, xml.node_reporters, xml.node_reporters_ordered = [], {}, []


def deliver(config: pytest.Config, report: pytest.TestReport) -> None:
    """In the main process, just before pytest hears the report."""
    recorded: Any = vars(report).pop(_FIELD, None)
    xml = config.stash.get(_KEY, None)
    if recorded is not None and xml is not None:
        properties, attributes = recorded
        # A session fixture records the same thing once in each process.
        xml.global_properties += [pair for pair in properties if pair not in xml.global_properties]
        xml.node_reporter(report).attrs.update(attributes)
