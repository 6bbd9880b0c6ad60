"""Runs the tests that passed once more under each GPU state, one sequence for each."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_suite.device.states.base import Setting, State
from gpu_suite.diagnosis.inquiry import OutOfTime
from gpu_suite.errors import BadInput
from gpu_suite.model.text import count
from gpu_suite.runner.model import UNAVAILABLE, Execution
from gpu_suite.session.lab import Job, Lab, usage_of
from gpu_suite.session.phases import share_of
from gpu_suite.session.seats import Seat
from gpu_suite.session.suite import Test


class Upset(NamedTuple):
    """A test that failed under a state. It is no finding until a replay agrees."""

    test: Test
    state: tuple[State, Setting]
    seat: Seat
    execution: Execution


def check_names(names: Iterable[str], known: dict[str, State], where: str) -> None:
    for name in names:
        if name not in known and name != "all":
            choices = ", ".join(known)
            raise BadInput(f"{where}: unknown state {name!r}; expected all, or any of {choices}")


def states_for(test: Test, chosen: Sequence[str], known: dict[str, State]) -> list[str]:
    wanted = {*chosen, *test.wanted_states}
    if not wanted or "all" in test.spared_states:
        return []
    return [name for name in known if {name, "all"} & wanted and name not in test.spared_states]


def _one_for_each_card(seats: Sequence[Seat]) -> list[Seat]:
    """A state may fill a card, so no two state trials share one."""
    firsts: dict[object, Seat] = {}
    for seat in seats:
        firsts.setdefault(seat.card.uuid if seat.card else seat, seat)
    return list(firsts.values())


def _tenants(seat: Seat, state: State) -> int:
    """Other processes on the card. Collection may have given this one a context, which is idle,
    as are those of the processes that wait for it."""
    if seat.card is None:
        return 0
    import psutil

    # Somebody may have come since the run began.
    cards = seat.host.inventory().cards if state.exclusive else seat.cards
    pids = {pid for card in cards if card.uuid == seat.card.uuid for pid in card.tenants}
    if pids:
        with suppress(psutil.Error):
            pids -= {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    return len(pids)


def _setting(lab: Lab, seat: Seat, state: State, tests: Sequence[Test]) -> Setting:
    names = {library.name for library in lab.files.libraries({test.ref.path for test in tests})}
    names.update(name for test in tests for run in test.executions for name in run.libraries)
    return Setting(
        scratch=Path(),  # each trial gets its own
        cards=len(seat.cards),
        tenants=_tenants(seat, state),
        libraries=frozenset(names & {"cupy", "torch"}),
        usage=usage_of(tests),
    )


def prepare(lab: Lab, tests: Sequence[Test]) -> None:
    """Have the interpreter that the states' workers fork from start during the sequence."""
    for seat in _one_for_each_card(lab.seats):
        lab.expect(lab.job(tests, (), seat), 1)


def run_states(
    lab: Lab, plan: dict[str, list[Test]], known: dict[str, State], deadline: float | None
) -> list[Upset]:
    upsets: list[Upset] = []
    for number, (name, tests) in enumerate(plan.items()):
        try:
            upsets += _run_state(lab, known[name], tests, share_of(deadline, len(plan) - number))
        except KeyboardInterrupt:
            for unfinished in list(plan)[number:]:
                lab.skip(unfinished, "the run was interrupted")
            for test, (state, _), _, _ in upsets:
                lab.remarks.append(f"Failed under {state.name}, and not replayed: {test.nodeid}")
            raise
    return upsets


def _places(lab: Lab, state: State, tests: list[Test]) -> list[tuple[Seat, Setting]]:
    """The cards on which the state can run. If there is none, the reason is recorded."""
    seats = _one_for_each_card(lab.seats)
    cards = max([2 if state.name == "other-device" else 1, *(test.cards for test in tests)])
    if cards > 1:
        seats = [seats[0].widened(cards)]
    places = [(seat, _setting(lab, seat, state, tests)) for seat in seats]
    reasons = [state.unavailable(setting) for _, setting in places]
    if not tests and (reasons[0] is None or places[0][1].cards):
        lab.skip(state.name, "no test that it applies to passed without it")
    elif None not in reasons:
        lab.skip(state.name, str(reasons[0]))
    return [place for place, reason in zip(places, reasons, strict=True) if reason is None]


def _run_state(lab: Lab, state: State, tests: list[Test], deadline: float | None) -> list[Upset]:
    places = _places(lab, state, tests)
    if not places or not tests:
        return []

    def job(part: list[Test], seat: Seat, setting: Setting) -> Job:
        return lab.job(part, (), seat, (state, setting), restart=True, exact=True)

    together = [test for test in tests if not test.isolated]
    size = -(-len(together) // len(places))
    parts = [together[number * size : (number + 1) * size] for number in range(len(places))]
    sequences = [job(part, *place) for part, place in zip(parts, places, strict=True) if part]
    singles = [job([test], *places[0]) for test in tests if test.isolated]

    upsets: list[Upset] = []
    refused: Counter[str] = Counter()
    heard = 0

    def each(job: Job, test: Test, execution: Execution) -> None:
        nonlocal heard
        heard += 1
        lab.progress.step(execution.failed)
        if execution.failed:
            assert job.state is not None and job.seat is not None
            upsets.append(Upset(test, job.state, job.seat, execution))
        elif not execution.ran:
            reason = execution.note if execution.outcome == UNAVAILABLE else "ids that differ"
            refused[str(reason)] += 1

    seconds = sum(test.seconds for test in tests) / len(places)
    lab.progress.begin(f"state {state.name}", len(tests), seconds=seconds)
    unheard = "the trial ended early"
    try:
        for jobs, width in ((sequences, len(sequences)), (singles, 1)):
            if jobs:
                lab.run("state", jobs, each, width, deadline)
    except OutOfTime:
        unheard = "the time budget ran out"
    if heard < len(tests):
        refused[unheard] += len(tests) - heard
    for reason, number in refused.items():
        scope = "" if number == len(tests) else f" for {count(number, 'test')}"
        lab.skip(state.name + scope, reason)
    return upsets
