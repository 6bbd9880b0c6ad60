"""Runs the tests that passed once more under each GPU state, one sequence for each."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpu_suite.device.states.base import Setting, State
from gpu_suite.device.states.kinds import Aimed, BuiltIn
from gpu_suite.device.states.sanitizers import Sanitizer
from gpu_suite.device.states.twice import Twice
from gpu_suite.diagnosis.evidence import Observation, Purpose
from gpu_suite.diagnosis.inquiry import OutOfTime
from gpu_suite.errors import BadInput
from gpu_suite.lab.jobs import Applied, Job, usage_of
from gpu_suite.lab.lab import Lab
from gpu_suite.lab.slots import Slot
from gpu_suite.lab.suite import Test
from gpu_suite.model.executions import UNAVAILABLE, Execution, WorkerError
from gpu_suite.model.steps import Under
from gpu_suite.model.text import count
from gpu_suite.model.trials import DUMPS, Trial
from gpu_suite.session.aiming import confined
from gpu_suite.session.context import Context

_WITHOUT_BAD_LUCK = (
    "it also fails with the state's bad luck left out, so it needs the library's own allocator "
    "or dispatch, or does not bear a second run"
)


class StateFailure(NamedTuple):
    """A test that failed under a state, and all that a replay of it needs."""

    test: Test
    applied: Applied
    slot: Slot
    execution: Execution

    def obstacle(self) -> str | None:
        """To a replay: somebody may have come to the card since."""
        state = self.applied.state
        if not state.exclusive:
            return None
        return state.unavailable(replace(self.applied.setting, tenants=_tenants(self.slot, state)))


def check_names(names: Iterable[str], known: dict[str, State], where: str) -> None:
    for name in names:
        if name not in known and name != "all":
            choices = ", ".join(known)
            raise BadInput(f"{where}: unknown state {name!r}; expected all, or any of {choices}")


def named(names: Collection[str], known: dict[str, State]) -> list[str]:
    """The states that these names stand for, in the order in which they run."""
    return [
        name
        for name, state in known.items()
        if name in names or ("all" in names and (not isinstance(state, BuiltIn) or state.in_all))
    ]


def fitted(state: State | None, trial: Trial) -> Trial:
    """The trial as it has to be under a state."""
    if isinstance(state, Sanitizer):
        watching = trial.watching._replace(sanitize=state.name)
        return replace(trial, watching=watching, limit=trial.limit and trial.limit * state.SLOWDOWN)
    if isinstance(state, Aimed) and DUMPS in trial.environ:  # the worker has to outlive a fault
        return replace(trial, environ={**trial.environ, DUMPS: ""})
    return trial


def states_for(test: Test, chosen: Sequence[str], known: dict[str, State]) -> list[str]:
    wanted = {*chosen, *test.wanted_states}
    if not wanted or "all" in test.spared_states:
        return []
    return [name for name in named(wanted, known) if name not in test.spared_states]


def _one_for_each_card(slots: Sequence[Slot]) -> list[Slot]:
    """A state may fill a card, so no two state trials share one."""
    firsts: dict[object, Slot] = {}
    for slot in slots:
        firsts.setdefault(slot.card.uuid if slot.card else slot, slot)
    return list(firsts.values())


def _tenants(slot: Slot, state: State) -> int:
    """Other processes on the card."""
    if slot.card is None:
        return 0
    # Somebody may have come since the run began.
    cards = slot.host.inventory().cards if state.exclusive else slot.cards
    pids = {pid for card in cards if card.uuid == slot.card.uuid for pid in card.tenants}
    return slot.host.strangers(pids) if pids else 0


def setting_for(slot: Slot, state: State, tests: Sequence[Test]) -> Setting:
    names = {name for test in tests for run in test.executions for name in run.libraries}
    return Setting(
        scratch=Path(),  # each trial gets its own
        cards=len(slot.cards),
        tenants=_tenants(slot, state),
        libraries=frozenset(names),
        usage=usage_of(tests),
    )


def prepare(context: Context, tests: Sequence[Test]) -> None:
    """Have the interpreter that the states' workers fork from start during the sequence."""
    for slot in _one_for_each_card(context.lab.slots):
        context.lab.expect(Job(context.trials.of(tests), tests, Purpose.STATE, slot=slot), 1)


def run_states(
    context: Context, plan: dict[str, list[Test]], known: dict[str, State], deadline: float | None
) -> list[StateFailure]:
    failures: list[StateFailure] = []
    for done, (name, tests) in enumerate(plan.items()):
        now = time.monotonic()
        share = None if deadline is None else now + (deadline - now) / (len(plan) - done)
        try:
            failures += _run_state(context, known[name], tests, share)
        except KeyboardInterrupt:
            for unfinished in list(plan)[done:]:
                context.lab.recorder.skip(unfinished, "the run was interrupted")
            raise
    return failures


def _places(lab: Lab, state: State, tests: list[Test]) -> list[tuple[Slot, Setting]]:
    """The cards on which the state can run. If there is none, the reason is recorded."""
    slots = _one_for_each_card(lab.slots)
    cards = max([2 if state.name == "other-device" else 1, *(test.cards for test in tests)])
    if cards > 1:
        slots = [slots[0].widened(cards)]
    places = [(slot, setting_for(slot, state, tests)) for slot in slots]
    reasons = [
        state.unavailable(setting)
        or (slot.host.lacks("sanitizer") if isinstance(state, Sanitizer) else None)
        for slot, setting in places
    ]
    if not tests and (reasons[0] is None or places[0][1].cards):
        lab.recorder.skip(state.name, "no test that it applies to passed without it")
    elif None not in reasons:
        lab.recorder.skip(state.name, str(reasons[0]))
    return [place for place, reason in zip(places, reasons, strict=True) if reason is None]


def _not_its_doing(
    lab: Lab,
    state: BuiltIn,
    failures: Sequence[StateFailure],
    job_of: Callable[[list[Test], Slot, Setting], Job],
) -> set[Test]:
    """The tests that also fail when the state is in place but brings no bad luck."""
    doubtful: dict[tuple[Slot, Test | None], list[StateFailure]] = defaultdict(list)
    for found in failures:
        assert found.execution.failure is not None
        if not state.is_proof(found.execution.failure):
            doubtful[found.slot, found.test if found.test.isolated else None].append(found)
    spared = set()
    for (slot, _), group in doubtful.items():
        job = confined(job_of([each.test for each in group], slot, group[0].applied.setting), ())
        for test, execution in zip(job.tests, lab.results([job])[0].executions, strict=False):
            if execution.failed or not execution.ran:
                spared.add(test)
                unrun = Execution(test.ref, UNAVAILABLE, {}, note=_WITHOUT_BAD_LUCK)
                test.evidence.add(Observation(Purpose.STATE, (Under(state.name),), False, unrun))
    return spared


def _run_state(
    context: Context, state: State, tests: list[Test], deadline: float | None
) -> list[StateFailure]:
    lab = context.lab
    places = _places(lab, state, tests)
    if not places or not tests:
        return []

    def job_of(part: list[Test], slot: Slot, setting: Setting) -> Job:
        trial = context.trials.of(part, (), "plain" if state.fresh else "fork")
        # A failure must be the state's doing, and not that of the test before.
        trial = replace(trial, restart=True, watching=trial.watching._replace(tidy=True))
        trial = fitted(state, trial)
        return Job(trial, part, Purpose.STATE, slot=slot, state=Applied(state, setting))

    together = [test for test in tests if not test.isolated]
    size = -(-len(together) // len(places))
    parts = [together[number * size : (number + 1) * size] for number in range(len(places))]
    sequences = [job_of(part, *place) for part, place in zip(parts, places, strict=True) if part]
    singles = [job_of([test], *places[0]) for test in tests if test.isolated]

    failures: list[StateFailure] = []
    refused: Counter[str] = Counter()
    heard = 0
    doubtful: list[Job] = []

    def each(job: Job, test: Test, execution: Execution) -> None:
        nonlocal heard
        if isinstance(state, Twice) and job.tests[1:] and (execution.failed or not execution.ran):
            # Other tests have run twice before it, so only a process of its own can tell.
            assert job.state is not None and job.slot is not None
            doubtful.append(job_of([test], job.slot, job.state.setting))
            return
        heard += 1
        lab.progress.step(execution.failed)
        if execution.failed:
            assert job.state is not None and job.slot is not None
            failures.append(StateFailure(test, job.state, job.slot, execution))
        elif not execution.ran:
            reason = execution.note if execution.outcome == UNAVAILABLE else "ids that differ"
            refused[str(reason)] += 1

    seconds = sum(test.seconds for test in tests) / len(places)
    lab.progress.begin(f"state {state.name}", len(tests), seconds=seconds)
    unheard = "the trial ended early"
    try:
        for jobs, width in ((sequences, len(sequences)), (singles, 1)):
            if jobs:
                lab.run(jobs, width, each, deadline=deadline)
    except OutOfTime:
        unheard = "the time budget ran out"
    except WorkerError as error:  # it has started without the state
        unheard = "under it, " + str(error).strip().partition("\n")[0]
    if doubtful:
        lab.run(doubtful, 1, each)
    spared: set[Test] = set()
    if isinstance(state, BuiltIn) and state.intrusive:
        spared = _not_its_doing(lab, state, failures, job_of)
    if spared:
        refused[_WITHOUT_BAD_LUCK] += len(spared)
        failures = [found for found in failures if found.test not in spared]
    if heard < len(tests):
        refused[unheard] += len(tests) - heard
    for reason, number in refused.items():
        scope = "" if number == len(tests) else f" for {count(number, 'test')}"
        lab.recorder.skip(state.name + scope, reason)
    return failures
