"""Words a finding as an entry of the JSON. Nothing here decides anything."""

from collections.abc import Callable, Iterator, Sequence

from gpu_suite.diagnosis import statistics
from gpu_suite.diagnosis.evidence import (
    Changes,
    Circumstance,
    Closer,
    Command,
    Evidence,
    Explained,
    Lead,
    LeftOver,
    Mended,
    Note,
    Observation,
    Purpose,
)
from gpu_suite.diagnosis.evidence import count as tally
from gpu_suite.model.executions import MISSING
from gpu_suite.model.failures import Signature, plain_error
from gpu_suite.model.findings import Finding, Reason
from gpu_suite.model.records import Entry, Error, Holder
from gpu_suite.model.seeds import RANDOMLY, by_library
from gpu_suite.model.steps import Import, Step, Under, state_in, tests_in
from gpu_suite.model.text import count, percent

Names = Callable[[Step], str]

_MOST_OTHER_FAILURES = _MOST_IMPORTS = 3
_SUMMARIES = {
    Reason.WIDE_TEARDOWN: "A fixture of wider scope failed in its teardown, after this test.",
    Reason.NEIGHBOUR: (
        "Ran out of memory beside other xdist workers. Its own worker's order passes with the "
        "card to itself, so this is no pollution: use fewer workers for each card."
    ),
    Reason.NOT_COLLECTED: (
        "Did not run as pytest collected it: a worker's collection lacks this test. Give it the "
        "same id and values in every process."
    ),
    Reason.CHANGED_FOR_GOOD: (
        "Its outcome changed for good during the run, whatever the order. "
        "Look for something outside the process, such as a file that it leaves behind."
    ),
}
_NOTHING_DELETED = "Nothing was deleted to find out."


def entry_of(nodeid: str, finding: Finding, evidence: Evidence, name: Names) -> Entry:
    """All of an entry but its commands."""
    entry: Entry = {
        "nodeid": nodeid,
        "verdict": finding.verdict,
        "culprits": _named(finding.culprits, name),
        "confirmed": finding.confirmed,
        "suspects": _named(_narrowed(finding.suspects), name),
        "states": list(finding.states),
        "evidence": {arm: {"failed": n.failed, "runs": n.runs} for arm, n in finding.counts},
        "error": None,
        "changed": [],
        "reproduce": None,
        "why": None,
        "fix": None,
        "new": None,
    }
    if evidence.only_a_pass() is not None:
        return entry
    if finding.is_finding:
        _describe(entry, finding, evidence, name)
        _explain(entry, finding, evidence)
    elif finding.shown is not None and finding.shown.reason is not None:
        entry["reason"] = finding.shown.reason
    if finding.reason is Reason.PASSED and (reruns := evidence.reruns()):
        entry["reruns"] = reruns
    if notes := list(dict.fromkeys(_notes(finding, evidence))):
        entry["notes"] = notes
    if finding.excused and finding.quarantine is not None:
        entry["quarantined"] = finding.quarantine
    return entry


def _named(steps: Sequence[Step], name: Names) -> list[str]:
    return [name(step) for step in steps if not isinstance(step, Under)]


def _narrowed(suspects: Sequence[Step]) -> Sequence[Step]:
    """Among tests, many imports are no lead: the search has not come to them."""
    tests = tests_in(suspects)
    return tests if tests and len(suspects) - len(tests) > _MOST_IMPORTS else suspects


def error_of(finding: Finding, evidence: Evidence) -> Error:
    assert finding.shown is not None
    if (closer := evidence.last(Closer)) is not None:
        return closer.error.copy()
    if (failure := finding.shown.failure) is not None:
        return failure.error.copy()
    return plain_error("exception", f"not run: {finding.shown.note}")


def _describe(entry: Entry, finding: Finding, evidence: Evidence, name: Names) -> None:
    assert finding.shown is not None
    entry["error"] = error = error_of(finding, evidence)
    error.setdefault("kernel_source", None)
    if finding.shown.failure is not None:
        entry["failure_id"] = finding.shown.failure.id_in(entry["nodeid"], error)
    entry["details"] = finding.shown.failure.details if finding.shown.failure else error["message"]
    entry["summary"] = _summary(finding, evidence, name)
    if finding.reason in (Reason.STATE, Reason.RACE):
        entry["cause"] = "state"
    elif finding.reason is Reason.SEED:
        entry["cause"], entry["seeds"] = "seed", by_library(finding.seeds)
    elif finding.reason is Reason.MACHINE:
        entry["cause"], error["advice"] = "machine", "See to the card, then run the test again."
    elif finding.reason is Reason.NEIGHBOUR:
        entry["cause"] = "neighbour"
    elif finding.reason is Reason.OUTSIDE:
        left = evidence.last(LeftOver)
        entry["cause"], entry["changed"] = "outside", list(left.changes) if left else []
    elif finding.confirmed:
        entry["cause"] = "tests" if tests_in(finding.culprits) else "import"
        if (changes := evidence.last(Changes)) is not None:
            entry["changed"] = list(changes.changes)
            if changes.holders:
                holders = sorted(changes.holders, key=lambda holder: -holder[1])
                entry["holders"] = [Holder(nodeid=name(r), bytes=n or None) for r, n in holders]
                entry["cause"] = "amount"
                entry["summary"] = (
                    f"Passes alone. It is a matter of amount: {len(holders)} tests each keep "
                    "something, and together they keep too much."
                )


def _explain(entry: Entry, finding: Finding, evidence: Evidence) -> None:
    explained = evidence.last(Explained) if finding.confirmed else None
    tried = {change["what"]: change for change in explained.tried} if explained else {}
    changed = {each["what"]: each | {"proved": None} for each in entry["changed"]}
    for what, change in tried.items():
        if what in changed or change["proved"]:
            changed[what] = changed.get(what, change) | {"proved": change["proved"]}
    entry["changed"] = sorted(changed.values(), key=lambda change: not change["proved"])
    if explained is not None:
        entry["why"] = explained.why
        entry["fix"] = mended.fix if (mended := evidence.last(Mended)) else None


def listed(steps: Sequence[Step], name: Names) -> str:
    parts = [f"importing {name(s)}" if isinstance(s, Import) else name(s) for s in steps]
    return " and ".join(parts) if len(parts) <= 3 else f"{len(parts)} others together"


def _summary(finding: Finding, evidence: Evidence, name: Names) -> str:
    suite, alone, after = map(finding.counted, ("suite", "alone", "with"))
    normal = evidence.runs(Purpose.SEQUENCE, Purpose.ALONE)
    alone_first = bool(normal) and normal[0].purpose is Purpose.ALONE and normal[0].execution.failed
    match finding.reason:
        case Reason.FAILS:
            return "Fails in the suite." if suite.runs else "Fails alone."
        case Reason.FAILS_EVERYWHERE if alone_first:
            return "Fails alone, before any other test has run here."
        case Reason.FAILS_EVERYWHERE:
            return "Fails in the suite, and alone after the suite ran."
        case Reason.OUTSIDE if alone_first:
            return (
                "Fails alone, before any other test has run here. It uses a file that another "
                "test writes, so an earlier run of the suite may have left the cause outside the "
                f"process. {_NOTHING_DELETED}"
            )
        case Reason.OUTSIDE:
            return (
                "It failed alone only after the suite ran, so the cause may be outside the "
                f"process, such as a file or a kernel cache. {_NOTHING_DELETED}"
            )
        case Reason.VARIES_ALONE:
            return f"Fails by chance: {_rate(finding, evidence)}. No other test is to blame."
        case Reason.SEED:
            seeds = by_library(finding.seeds).items()
            names = {RANDOMLY: "pytest-randomly"}
            named = " and ".join(f"the {names.get(of, of)} seed {number}" for of, number in seeds)
            return f"Fails every time with {named}. By chance: {_rate(finding, evidence)}."
        case Reason.RACE:
            rate = _rate(finding, evidence)
            return f"Fails every time under {finding.states[0]}. By chance: {rate}."
        case Reason.FAILED_AT_FIRST:
            return (
                f"Failed at first and passed from then on: {alone.failed} of {alone.runs} runs "
                "alone. That can be luck, or something that a first run leaves, such as a cache."
            )
        case Reason.VARIES_IN_ORDER:
            apart = f", and {alone.failed or 'none'} of {alone.runs} alone" * bool(alone.runs)
            order = f"Failed {suite.failed} of {count(suite.runs, 'run')} in the same order"
            return f"{order}{apart}. In all: {_rate(finding, evidence)}."
        case Reason.VICTIM | Reason.BRITTLE:
            victim = finding.reason is Reason.VICTIM
            opening = "Passes alone. Fails after" if victim else "Fails alone. Passes after"
            if not finding.confirmed:
                return f"{opening} other tests; no culprit is confirmed."
            sometimes = ", some of the time" * after.varies
            return f"{opening} {listed(finding.culprits, name)}{sometimes}."
        case Reason.MACHINE if finding.shown is not None:
            return f"Failed during a fault of its card. {finding.shown.card_fault}"
        case Reason.STATE:
            doubt = " No replay has told that from chance." * (not finding.confirmed)
            return f"Passes normally. Fails under {', '.join(finding.states)}.{doubt}"
        case Reason.NOT_ISOLATED if Circumstance.NOT_SAMPLED in evidence:
            return (
                "Failed in the suite. Not run alone: --gpu-sample-failures chose other tests "
                "that fail in the same way."
            )
        case Reason.NOT_ISOLATED:
            return "Failed in the suite, and has no outcome alone to compare with."
        case Reason.ORDER_OR_CHANCE:
            first = "Failed alone and passed" if alone.failed else "Passed alone and failed"
            if evidence.runs(Purpose.ORDER, Purpose.CONFIRM):
                return f"{first} in the suite; replays could not tell order from chance."
            return f"{first} in the suite; too few replays ran to tell order from chance."
        case Reason.STATE_OR_CHANCE:
            state = state_in(finding.suspects)
            return f"Failed under {state}; replays did not tell that from chance."
    return _SUMMARIES[finding.reason]


def _rate(finding: Finding, evidence: Evidence) -> str:
    failed, runs = tally(evidence.left_to_chance(seeds_matter=bool(finding.seeds)))
    low, high = map(percent, statistics.interval(failed, runs))
    return (
        f"{failed} of {count(runs, 'run')} ({percent(failed / runs)}; 95% interval {low} to {high})"
    )


def _notes(finding: Finding, evidence: Evidence) -> Iterator[str]:
    for run in evidence.all(Observation):
        note = run.execution.note
        if note and run.purpose is Purpose.ALONE and run.execution.outcome == MISSING:
            yield f"Not isolated: {note}"
        elif note and run.purpose is Purpose.SEQUENCE and run.execution.outcome == MISSING:
            yield f"Not run in sequence: {note}"
    if finding.shown is not None and finding.shown.ran and finding.shown.note:
        yield finding.shown.note
    for run in evidence.all(Observation) if finding.reason is not Reason.MACHINE else ():
        if fault := run.execution.card_fault:
            yield f"A failure during a fault of its card is not counted. {fault}"
            break
    yield from (note.text for note in evidence.all(Note))
    if finding.reason is Reason.PASSED and (reruns := evidence.reruns()):
        yield f"It is flaky: it failed {count(reruns, 'time')}, and then passed on a rerun."
    if Circumstance.TOLD_ALREADY in evidence:
        yield "A wide fixture's teardown failed after it; that is reported once."
    if finding.quarantine is not None and not finding.excused:
        yield "Quarantine does not excuse the teardown of a wide fixture, which failed after it."
    elif evidence.excuses and finding.is_finding and not finding.excused:
        known = (" on ".join(filter(None, map(", ".join, each[1:]))) for each in evidence.excuses)
        yield f"The known list excuses it only for {' and for '.join(known)}."
    if finding.confirmed and finding.shown and (failure := finding.shown.failure):
        if failure.signature.drifts:
            yield (
                "A finaliser raises this error, in whichever test meets the garbage collector. "
                "The replays had the collector run in this one."
            )
        if any(command == (finding.culprits, None) for command in evidence.all(Command)):
            yield "There is no command to reproduce it: none of those tried showed the failure."
    elif finding.is_finding and (lead := evidence.last(Lead)) and lead.stopped:
        yield f"The search was {lead.stopped}."
    yield from other_failures(finding, evidence)


def other_failures(finding: Finding, evidence: Evidence) -> list[str]:
    """Each failure that a trial saw and that the finding does not show."""
    shown = finding.shown.failure if finding.shown is not None else None
    runs = evidence.unaltered()
    kinds: dict[Signature, list[Observation]] = {}
    for run in runs:
        if (failure := run.execution.failure) is None:
            continue
        if finding.is_finding and run.purpose is Purpose.INSPECT:
            continue  # such a replay is meant to move the error
        told = finding.is_finding or Circumstance.TOLD_ALREADY in evidence
        if not (told and shown is not None and shown.signature == failure.signature):
            kinds.setdefault(failure.signature, []).append(run)
    notes = []
    for failed in list(kinds.values())[:_MOST_OTHER_FAILURES]:
        assert failed[0].execution.failure is not None
        message = failed[0].execution.failure.error["message"].strip().partition("\n")[0]
        how = " in another way" * finding.is_finding
        if failed[0].execution.failure.shared:  # that is for being last, wherever it ran
            notes.append(f"A wide fixture's teardown failed after it: {message}")
        else:
            notes.append(f"It failed{how} in {_where(failed, runs)}: {message}")
    if more := len(kinds) - len(notes):
        notes.append(f"It failed in {count(more, 'further way')}.")
    return notes


def _where(failed: Sequence[Observation], runs: Sequence[Observation]) -> str:
    """How often, out of the narrowest kind of run that has all these failures."""
    state = state_in(failed[0].after)
    kinds: dict[str, Callable[[Observation], bool]] = {
        f" under {state}": lambda run: state is not None and state_in(run.after) == state,
        " made for other tests": lambda run: run.purpose in (Purpose.COMPANY, Purpose.ORDER),
        " with CUDA_DEVICE_MAX_CONNECTIONS=1": lambda run: run.purpose is Purpose.SHORTCUT,
        " beside other trials": lambda run: run.crowded and not run.after,
        " forked from a template": lambda run: run.execution.forked and not run.after,
        " alone": lambda run: not run.after and run.purpose is not Purpose.SEQUENCE,
        "": lambda run: True,
    }
    quiet = tally(run for run in runs if not (run.crowded or run.after or run.execution.forked))
    for words, belongs in kinds.items():
        ours = "beside" in words or "forked" in words
        if all(map(belongs, failed)) and (not ours or (quiet.runs and not quiet.failed)):
            break
    text = f"{len(failed)} of {count(sum(map(belongs, runs)), 'run')}{words}"
    return text + f", and in none of {quiet.runs} in a quiet new interpreter" * ours
