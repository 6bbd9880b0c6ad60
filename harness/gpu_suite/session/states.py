"""Runs the tests that passed once more under each GPU state, one sequence for each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_suite.commands.common import count
from gpu_suite.device.states.base import Setting, State
from gpu_suite.diagnosis.inquiry import OutOfTime
from gpu_suite.errors import BadInput
from gpu_suite.session.lab import Job, Lab, usage_of
from gpu_suite.session.phases import share_of
from gpu_suite.session.seats import Seat
from gpu_suite.session.suite import Test
from gpu_suite.trials.model import UNAVAILABLE, Execution


class Upset(NamedTuple):
    """A test that failed under a state. It is no finding until a replay agrees."""

    test: Test
    state: tuple[State, Setting]
    seat: Seat
    execution: Execution


def check_names(names: Iterable[str], known: dict[str, State], where: str) -> None:
    for name in names:
        if name not in known and name != "all":
            raise BadInput(f"{where}: unknown state {name!r}; expected all, or of: {', '.join(known)}")


def states_for(test: Test, chosen: Sequence[str], known: dict[str, State]) -> list[str]:
    wanted = {*chosen, *test.wanted_states}
    if not wanted or "all" in test.spared_states:
        return []
    return [name for name in known if {name, "all"} & wanted and name not in test.spared_states]


def _one_for_each_card(seats: Sequence[Seat]) -> list[Seat]:
    """A state may fill a card, so no two state trials share one."""
    return list({seat.card.uuid if seat.card else id(seat): seat for seat in seats[::-1]}.values())[::-1]


def _setting(lab: Lab, seat: Seat, tests: Sequence[Test]) -> Setting:
    imported = lab.files.libraries({test.ref.path for test in tests})
    return Setting(
        scratch=Path(),  # each trial gets its own
        cards=len(seat.cards),
        tenants=len(seat.card.tenants) if seat.card else 0,
        libraries=frozenset({library.name for library in imported} & {"cupy", "torch"})
        | frozenset(name for test in tests for run in test.executions for name in run.libraries),
        usage=usage_of(tests),
    )


def run_states(
    lab: Lab, plan: dict[str, list[Test]], known: dict[str, State], deadline: float | None
) -> list[Upset]:
    upsets: list[Upset] = []
    for number, (name, tests) in enumerate(plan.items()):
        upsets += _run_state(lab, known[name], tests, share_of(deadline, len(plan) - number))
    return upsets


def _run_state(lab: Lab, state: State, tests: list[Test], deadline: float | None) -> list[Upset]:
    seats = _one_for_each_card(lab.seats)
    if state.name == "other-device" or any(test.cards > 1 for test in tests):
        seats = [seats[0].widened(max([2, *(test.cards for test in tests)]))]
    size = -(-len(tests) // len(seats)) or 1
    jobs = []
    for number, seat in enumerate(seats):
        part = tests[number * size : (number + 1) * size]
        setting = _setting(lab, seat, part)
        if part or not number:
            if (reason := state.unavailable(setting)) is not None:
                lab.skip(state.name, reason)
                return []
            jobs.append(lab.job(part, (), seat, (state, setting), restart=True, exact=True))
    if not tests:
        lab.skip(state.name, "no test that it applies to passed without it")
        return []
    upsets: list[Upset] = []
    refused: dict[str, int] = defaultdict(int)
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

    seconds = sum(test.seconds for test in tests) / len(jobs)
    lab.progress.begin(f"state {state.name}", len(tests), seconds=seconds)
    with suppress(OutOfTime):
        lab.run("state", jobs, each, len(jobs), deadline)
    if heard < len(tests):
        refused["the time budget ran out" if deadline else "the trial ended early"] += len(tests) - heard
    for reason, number in refused.items():
        lab.skip(state.name if number == len(tests) else f"{state.name} for {count(number, 'test')}", reason)
    return upsets
