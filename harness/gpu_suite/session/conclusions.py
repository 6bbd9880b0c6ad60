"""Words an inquiry's conclusion as a test's entry."""

from collections.abc import Sequence
from math import ceil, log

from gpu_suite.diagnosis import statistics, suspects
from gpu_suite.diagnosis.inquiry import Answer, Conclusion, Count
from gpu_suite.model.records import Holder, Tally
from gpu_suite.model.text import count
from gpu_suite.runner.model import Execution
from gpu_suite.session import forensics
from gpu_suite.session.benches import OrderBench, Subject, hang_limit, replay_limit, trace_of
from gpu_suite.session.lab import Lab
from gpu_suite.session.reproduce import Commands
from gpu_suite.session.states import Upset
from gpu_suite.session.suite import Test
from gpu_suite.session.verdicts import decide, tally

_FEWEST_REPEATS, _MOST_REPEATS = 5, 100  # in the command for a failure that takes luck


def _failures(hits: Count, brittle: bool = False) -> Tally:
    return {"failed": hits.runs - hits.hits if brittle else hits.hits, "runs": hits.runs}


def _tries(conclusion: Conclusion) -> int:
    return statistics.tries_for(conclusion.after.hits / conclusion.after.runs)


def _repeats(seen: Tally) -> int:
    """Enough runs to show it 99 times in 100, were it a little rarer than it seemed."""
    rate = 0.75 * max(seen["failed"], 1) / max(seen["runs"], 1)
    return max(_FEWEST_REPEATS, min(ceil(log(0.01) / log(1 - rate)), _MOST_REPEATS))


def flaky(commands: Commands, test: Test, shown: Execution, alone: Tally) -> None:
    evidence = {"alone": alone}
    if test.turns:
        evidence["suite"] = tally(turn.execution for turn in test.turns)
    rate = f"{alone['failed']} of {alone['runs']} runs ({alone['failed'] / alone['runs']:.0%})"
    summary = f"Fails by chance: {rate} alone. No other test is to blame."
    command = commands.showing([test], shown.failure, repeat=_repeats(alone))
    decide(test, "flaky", shown, summary=summary, evidence=evidence, reproduce=command)


def _listed(tests: Sequence[Test], files: Sequence[str]) -> str:
    parts = [f"importing {path}" for path in files] + [test.nodeid for test in tests]
    return " and ".join(parts) if len(parts) <= 3 else f"{len(parts)} others together"


def of_order(
    lab: Lab, commands: Commands, bench: OrderBench, subject: Subject, found: Conclusion
) -> None:
    test, brittle = subject.test, subject.brittle
    shown = test.alone if brittle else subject.turn.execution
    assert shown is not None and test.alone is not None
    tests, files = bench.tests(found.steps), bench.imports(found.steps)
    names = [*map(lab.files.nodeid, files), *(other.nodeid for other in tests)]
    after, alone = _failures(found.after, brittle), _failures(found.alone, brittle)
    if found.answer is not Answer.CONFIRMED:  # its first run alone is evidence as well
        alone = {"failed": alone["failed"] + brittle, "runs": alone["runs"] + 1}
    outcomes = [turn.execution.failed for turn in test.turns]
    recovered = True in outcomes and False in outcomes[outcomes.index(True) :]
    if found.answer is Answer.CHANCE or (found.answer is Answer.OUTSIDE and recovered):
        flaky(commands, test, shown, alone)
        return
    verdict = "brittle" if brittle else "victim"
    command = commands.showing(
        [test] if brittle else [*tests, test], shown.failure, () if brittle else files
    )
    entry = decide(
        test, verdict, shown, evidence={"with": after, "without": alone}, reproduce=command
    )
    opening = "Fails alone. Passes after" if brittle else "Passes alone. Fails after"
    eased = subject.squeezed(lab.seats) and after["runs"] and not after["failed"]
    varied = len(set(outcomes)) > 1
    if found.answer is Answer.CONFIRMED:
        entry.update(
            {"culprits": names, "confirmed": True, "cause": "tests" if tests else "import"}
        )
        sometimes = ", some of the time" if found.after.hits < found.after.runs else ""
        entry["summary"] = f"{opening} {_listed(tests, names[: len(files)])}{sometimes}."
        _weigh(bench, subject, found)
    elif found.answer is Answer.OUTSIDE and not brittle:
        entry.update({"verdict": "failed", "cause": "outside", "evidence": {"alone": alone}})
        entry["summary"] = forensics.OUTSIDE
        entry["reproduce"] = commands.showing([test], shown.failure)
    elif found.answer is Answer.ORDER:
        entry["summary"] = f"{opening} other tests; no culprit is confirmed."
    elif not brittle and (found.answer is Answer.VANISHED or varied or eased or not found.steps):
        _vanished(lab, commands, subject, after, alone, found.answer is Answer.VANISHED)
    elif brittle and found.answer in (Answer.VANISHED, Answer.OUTSIDE):
        entry["verdict"] = "unresolved"
        entry["summary"] = (
            "Its outcome changed for good during the run, whatever the order. "
            "Look for something outside the process, such as a file that it leaves behind."
        )
    else:
        entry["verdict"] = "unresolved"
        entry["summary"] = "Outcomes differed, and replays could not tell order from chance."
    if found.answer in (Answer.ORDER, Answer.UNKNOWN) and (
        entry["verdict"] != "flaky" or (found.unfinished and found.after.hits)
    ):
        # Until the search has narrowed the imports down, they are no lead.
        entry["suspects"] = (
            names[len(files) :] if tests and len(files) == len(bench.files) else names
        )
        entry["resume"] = commands.resume([*tests, test])
        if found.unfinished:
            stopped = lab.interrupts.reason or "out of time (--gpu-bisect-time)"
            test.note(f"The search was {stopped if lab.settings.bisect_time else 'off'}.")


def _vanished(
    lab: Lab, commands: Commands, subject: Subject, after: Tally, alone: Tally, settled: bool
) -> None:
    test, seat = subject.test, subject.turn.stretch.seat
    assert test.entry is not None
    suite = tally(turn.execution for turn in test.turns)
    suite = {"failed": suite["failed"] + after["failed"], "runs": suite["runs"] + after["runs"]}
    summary = (
        f"Failed {suite['failed']} of {count(suite['runs'], 'run')} in the same order, "
        f"and none of {alone['runs']} alone. "
    ) + ("No other test is to blame." if settled else "No culprit was found.")
    test.entry.update({"verdict": "flaky", "evidence": {"suite": suite, "alone": alone}})
    test.entry["reproduce"] = commands.up_to(subject.turn, _repeats(suite))
    if len(lab.seats) > 1 and not after["failed"]:
        if subject.squeezed(lab.seats):
            test.entry.update({"cause": "neighbour", "reproduce": commands.whole_run()})
            summary = (
                "Ran out of memory beside other xdist workers. Its own worker's order passes with "
                "the card to itself, so this is no pollution: use fewer workers for each card."
            )
        else:
            test.note(f"It failed on worker gw{seat.lane} while others ran, and never on its own.")
    test.entry["summary"] = summary


def _weigh(bench: OrderBench, subject: Subject, found: Conclusion) -> None:
    """Say so if it is the number of culprits that matters, and not which they are."""
    entry, turns = subject.test.entry, bench.turns_of(found.steps)
    assert entry is not None
    traces = [trace_of(turn.execution) for turn in turns]
    if not subject.brittle and suspects.by_amount(traces, subject.failure.error["kind"]):
        holders = [
            Holder(nodeid=turn.test.nodeid, bytes=trace.retained or None)
            for turn, trace in zip(turns, traces, strict=True)
        ]
        entry["holders"] = sorted(holders, key=lambda holder: -(holder["bytes"] or 0))
        entry["cause"] = "amount"
        entry["summary"] = (
            f"Passes alone. It is a matter of amount: {len(turns)} tests each keep something, "
            "and together they keep too much."
        )


def complete(
    lab: Lab, commands: Commands, bench: OrderBench, group: Sequence[tuple[Subject, Conclusion]]
) -> None:
    """Add to confirmed entries what the culprits changed, and a command that was seen to work."""
    _, found = group[0]
    tests, files = bench.tests(found.steps), bench.imports(found.steps)
    changed = forensics.changed_by(lab, bench, found.steps)
    plain_will_do = False
    for subject, conclusion in group:
        test = subject.test
        assert test.entry is not None
        test.entry["changed"] = changed
        shown, imported = ([test], []) if subject.brittle else ([*tests, test], files)
        certain = subject.brittle or conclusion.after.hits == conclusion.after.runs
        repeat = 1 if certain else _repeats(_failures(conclusion.after))
        likeliest = commands.showing(shown, subject.failure, imported, repeat=repeat)
        test.entry["reproduce"] = likeliest
        if plain_will_do and not subject.failure.ours:
            continue  # the same command but for the last id, and that pair was replayed
        # The command has one limit for all its tests.
        limits = [hang_limit(other.seconds) for other in shown[:-1]]
        command = commands.checked(
            bench.seat,
            shown,
            subject.failure,
            imported,
            tries=2,
            limit=max([replay_limit(lab, test) or 0, *limits]),
            repeat=repeat,
        )
        plain_will_do = command == likeliest
        test.entry["reproduce"] = command


def under_state(
    lab: Lab, commands: Commands, upset: Upset, found: Conclusion | None, shown: Execution | None
) -> None:
    """`found` is None where the run's mode takes outcomes as they come."""
    test, name = upset.test, upset.state[0].name
    assert test.entry is not None
    shown = shown or upset.execution
    assert shown.failure is not None
    if found is not None and found.answer in (Answer.CHANCE, Answer.OUTSIDE):
        if test.entry["verdict"] == "passed":
            flaky(commands, test, shown, _failures(found.alone))
        return
    if found is not None and found.answer not in (Answer.CONFIRMED, Answer.ORDER):
        seen = f"{found.after.hits} of {count(found.after.runs, 'run')}"
        test.note(f"It failed under {name} in sequence, and then in {seen} alone under it.")
        if found.after.hits and test.entry["verdict"] == "passed":
            summary = f"Fails now and then under {name}; replays could not tell that from chance."
            command = commands.showing([test], shown.failure, state=name)
            decide(test, "unresolved", shown, summary=summary, reproduce=command)
        elif not found.after.hits:
            lab.remarks.append(f"Not confirmed alone, so no finding: {test.nodeid} under {name}")
        return
    confirmed = found is not None and found.answer is Answer.CONFIRMED
    if test.entry["verdict"] == "state-sensitive":
        entry = test.entry
        entry["states"].append(name)
        entry["confirmed"] &= confirmed
    else:
        command = commands.showing([test], shown.failure, state=name)
        entry = decide(
            test, "state-sensitive", shown, states=[name], cause="state", reproduce=command
        )
        entry["confirmed"] = confirmed
        if found is not None:
            entry["evidence"] = {"with": _failures(found.after), "without": _failures(found.alone)}
    entry["summary"] = f"Passes normally. Fails under {', '.join(entry['states'])}."
    if confirmed and found is not None and entry["states"] == [name]:
        entry["reproduce"] = commands.checked(
            upset.seat, [test], shown.failure, state=name, tries=_tries(found)
        )
