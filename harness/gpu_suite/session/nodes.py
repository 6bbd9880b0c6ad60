"""What xdist's hooks, its schedulers and pytest's reports know as a worker's `node`."""

import os
import platform
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pytest

from gpu_suite.runner import compat


@dataclass
class LocalGateway(compat.AnswersRemoteInfo):
    """Stands for the gateway of a plain `popen` worker, which needs none here."""

    id: str
    spec: Any

    def __post_init__(self) -> None:
        self.info = SimpleNamespace(
            executable=sys.executable,
            version_info=tuple(sys.version_info),
            platform=sys.platform,
            cwd=os.getcwd(),
            pid=os.getpid(),
        )


class Node:
    """One of xdist's workers, for the whole run. A crash does not give it another name."""

    def __init__(self, config: pytest.Config, manager: Any, gateway: Any) -> None:
        self.config = config
        self.nodemanager = manager
        self.gateway = gateway
        self.workerinput: dict[str, Any] = {
            "workerid": gateway.id,
            "workercount": len(manager.specs),
            "testrunuid": manager.testrunuid,
            "mainargv": sys.argv,
        }
        info = compat.remote_info(gateway)
        self.workerinfo = {
            "id": gateway.id,
            "spec": gateway.spec,
            "version": ".".join(map(str, info.version_info[:3])),
            "version_info": info.version_info,
            "sysplatform": info.platform,
            "platform": platform.platform() if gateway.spec.popen else info.platform,
            "executable": info.executable,
            "cwd": info.cwd,
        }
        self.outputs: list[dict[str, Any]] = []  # one from each process that ended in good order
        self.begin()
        config.hook.pytest_configure_node(node=self)

    def __repr__(self) -> str:
        return f"<WorkerController {self.gateway.id}>"

    @property
    def environ(self) -> dict[str, str]:
        return {
            "PYTEST_XDIST_WORKER": self.workerinput["workerid"],
            "PYTEST_XDIST_WORKER_COUNT": str(self.workerinput["workercount"]),
            "PYTEST_XDIST_TESTRUNUID": self.workerinput["testrunuid"],
        }

    def begin(self) -> None:
        """Be ready for another scheduler."""
        self.queue: deque[int] = deque()  # scheduled here, and not yet with the worker
        self.steal: Sequence[int] | None = None  # a request that awaits its answer
        self.shutting_down = False

    def send_runtest_some(self, indices: Sequence[int]) -> None:
        self.queue.extend(indices)

    def send_steal(self, indices: Sequence[int]) -> None:
        self.steal = list(indices)

    def shutdown(self) -> None:
        self.shutting_down = True

    def go_down(self) -> None:
        """Call when no trial is left to run: the hook may remove what the worker was given.

        As under xdist, each process that replaced another comes and goes as a node of its own.
        """
        if not self.outputs:
            self.config.hook.pytest_testnodedown(node=self, error="Not properly terminated")
        for number, output in enumerate(self.outputs):
            node = Node(self.config, self.nodemanager, self.gateway) if number else self
            ending = {"exitstatus": 0, "shouldfail": False, "shouldstop": False}
            vars(node)["workeroutput"] = ending | output
            self.config.hook.pytest_testnodedown(node=node, error=None)
