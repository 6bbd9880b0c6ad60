"""Opens the places where a run's trials go, and closes them."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from gpu_suite.device.context import cuda_started
from gpu_suite.device.health import joined
from gpu_suite.device.inventory import Card, Inventory
from gpu_suite.lab.slots import Host, Slot
from gpu_suite.lab.suite import Test
from gpu_suite.model.executions import WorkerError
from gpu_suite.model.records import Health
from gpu_suite.model.seeds import Seeds, all_from
from gpu_suite.model.trials import Origin, Trial, Watching
from gpu_suite.runner import compat
from gpu_suite.runner.matching import relative
from gpu_suite.runner.runner import Runner
from gpu_suite.session.settings import Settings
from gpu_suite.session.starting import Start

if TYPE_CHECKING:
    from gpu_suite.session.sequence import Sequencer

_DECIDED_ONCE = ("randomly_seed",)  # options that each process would otherwise draw for itself


def origin_of(config: pytest.Config, start: Start) -> Origin:
    invocation = config.invocation_params
    main = vars(sys.modules["__main__"])
    return Origin(
        directory=str(invocation.dir),
        args=tuple(map(os.fspath, invocation.args)),
        argv=tuple(sys.argv),
        sys_path=tuple(start.sys_path),
        environ=start.environ,
        hash_seed=start.hash_seed,
        seed=start.seed,
        plugins=tuple(name for name in invocation.plugins or () if isinstance(name, str)),
        options={name: config.getoption(name) for name in _DECIDED_ONCE if name in config.option},
        basetemp=compat.basetemp(config),
        main=(main.get("__file__"), getattr(main.get("__spec__"), "name", None)),
        roots={
            option: relative(path, str(invocation.dir))
            for option, path in (("--rootdir", config.rootpath), ("--config-file", config.inipath))
            if path is not None
        },
    )


def without_ourselves(machine: Inventory) -> Inventory:
    """A conftest may have given the main process a context. That makes it no other tenant."""

    def others(card: Card) -> Card:
        tenants = tuple(pid for pid in card.tenants if pid != os.getpid())
        if tenants == card.tenants and card is machine.cards[0] and cuda_started():
            tenants = tenants[1:]  # in a container, NVML knows this process by another number
        return replace(card, tenants=tenants)

    return replace(machine, cards=tuple(map(others, machine.cards)))


class Machines:
    """This machine, with one sequence at a time."""

    def __init__(self, config: pytest.Config, settings: Settings, origin: Origin) -> None:
        self.settings = settings
        self.hosts: list[Host] = []
        self.slots: list[Slot] = []
        self._opening: Trial | None = None  # what the workers that were sent ahead are ready for
        self._seeds: Seeds = {}  # of the next sequence. Only the first has the run's own
        try:
            self._open(config, origin)
            for host, machine in {slot.host: slot.machine for slot in self.slots}.items():
                host.watch(machine.cards)
        except BaseException:
            self.close()
            raise

    def _open(self, config: pytest.Config, origin: Origin) -> None:
        self._seeds = all_from(origin.seed)
        self.hosts.append(runner := Runner(origin, self.settings.forks))
        machine = without_ourselves(runner.inventory())
        self.slots.append(Slot(runner, machine, machine.together))

    def start_collecting(self) -> None:
        """The sequence's workers collect while the main process does."""
        self._opening = Trial(
            (),
            start="plain",
            official=True,
            watching=Watching(trace=self.settings.trace),
            seeds=self._seeds,
        )
        for slot in self.slots:
            slot.host.expect(slot.placed(self._opening), 1, begin=True)

    def start_loading(self) -> None:
        """Without a sequence, the first template loads its plugins meanwhile."""
        for host in self.hosts:
            host.expect(Trial((), official=True), 1, begin=False)

    def stop_collecting(self) -> bool:
        """End those workers. True if there were any."""
        return any([host.forget() for host in self.hosts])  # noqa: C419

    def collected(self, items: Sequence[pytest.Item]) -> None:
        """The main process has collected. Raises BadInput if these tests cannot run here."""

    def run_sequence(self, sequencer: "Sequencer", tests: Sequence[Test]) -> None:
        job, seeds, self._seeds = sequencer.job(tests, self.slots[0]), self._seeds, {}
        sequencer.run([replace(job, trial=replace(job.trial, seeds=seeds))])

    def health(self, ask: bool = True) -> list[Health]:
        """Of each card since the run began. Several hosts may watch one."""
        told: list[Health] = []
        for host in self.hosts if ask else ():
            with suppress(WorkerError):
                told += host.health()
        uuids = dict.fromkeys(card.uuid for slot in self.slots for card in slot.machine.cards)
        return [joined(uuid, [each for each in told if each["card"] == uuid]) for uuid in uuids]

    def rest(self) -> None:
        for host in self.hosts:
            host.rest()

    def close(self) -> None:
        while self.hosts:
            self.hosts.pop().close()
