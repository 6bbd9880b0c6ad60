"""Run a suite under plain pytest: in the sequence, and each test alone."""

import sys
from dataclasses import dataclass, field

from support.differential.runs import Outcome, Run


@dataclass
class Reference:
    """In `isolated` mode, `runs` is one session that collects and runs nothing."""

    known: list[str]
    selected: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    sequence: list[Outcome] = field(default_factory=list)
    alone: dict[int, Run] = field(default_factory=dict)  # by index in `selected`
    after_failure: Run | None = None  # runs nothing and counts a failure, for hooks that ask


def known_ids(case, launcher, folder):
    if not case.known:
        return []
    ids = launcher.plain(folder, "collect", (*case.settings, "--collect-only")).collected
    return [nodeid for n, nodeid in enumerate(ids) if case.known >> n % 8 & 1]


def _mark_crash(run, nodeid):
    """If the process died, the test that it was running takes the failure."""
    if run.events("finish") or not run.events("step"):
        return False
    if not run.outcomes or run.outcomes[-1].ended:
        run.outcomes.append(Outcome(nodeid(len(run.outcomes))))
    run.outcomes[-1].crashed = True
    return True


def _run_sequence(case, reference, plain):
    """Difference.CRASH: after a crash, a new pytest goes on with the tests left, if any."""
    resume, failures = {}, 0
    while True:
        run = plain(f"plain-{len(reference.runs)}", case.options, **resume)
        reference.runs.append(run)
        reference.selected = run.collected
        crashed = _mark_crash(run, lambda n: reference.selected[len(reference.sequence) + n])
        reference.sequence += run.outcomes
        if not crashed:
            return
        failures = failures if resume else len(run.events("collection error"))
        failures += sum(each["outcome"] == "failed" for each in run.events("report"))
        failures += run.outcomes[-1].id not in reference.known
        start = len(run.collected) if 0 < case.maxfail <= failures else len(reference.sequence)
        resume = {"start": start, "failures": failures}


def _run_alone(case, reference, plain, index):
    """By its id, or where the command line cannot name it, picked from its file."""
    nodeid, name = reference.selected[index], f"alone-{index}"
    run = plain(name, (*case.settings, nodeid))
    if run.collected != [nodeid] or reference.selected.count(nodeid) > 1:
        only = nodeid, reference.selected[:index].count(nodeid)
        run = plain(f"{name}-picked", (*case.settings, nodeid.partition("::")[0]), only=only)
    _mark_crash(run, lambda n: nodeid)
    return run


def gather(case, launcher, folder, known, colours, isolated):
    """`isolated` has the ids that the other side ran alone. Difference.KNOWN is the recorder's."""
    reference = Reference(known)

    def plain(name, args, **steering):
        return launcher.plain(folder, name, args, known=known, colours=colours, **steering)

    options = (*case.selection, *case.settings, f"--maxfail={case.maxfail}")
    if case.mode == "isolated":
        reference.runs = [plain("plain-0", options, start=sys.maxsize, failures=0)]
        reference.selected = reference.runs[0].collected
    else:
        _run_sequence(case, reference, plain)
    failed = {each.id for each in reference.sequence if each.fails_itself or each.word == "failed"}
    for index, nodeid in enumerate(reference.selected):
        if case.mode in ("both", "isolated") or (
            case.mode == "triage" and nodeid in failed | isolated
        ):
            reference.alone[index] = _run_alone(case, reference, plain, index)
    if reference.alone and "exit status" in case.parts:
        reference.after_failure = plain("after-failure", options, start=sys.maxsize, failures=1)
    return reference
