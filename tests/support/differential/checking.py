"""Run a suite on both sides, and list where they disagree."""

import json
from collections import Counter, defaultdict
from itertools import permutations
from typing import NamedTuple

import gpu_suite
from support.differential.differences import Difference
from support.differential.expecting import expect
from support.differential.reference import gather, known_ids

# Under these, pytest's reports are no longer those of one plain run.
_OTHER_REPORTS = {Difference.CRASH, Difference.ONE_PHASE, Difference.BRITTLE, Difference.KNOWN}


class Disagreement(NamedTuple):
    kind: str
    detail: str


def _unless(agree, kind, plain, ours, about=""):
    if not agree:
        yield Disagreement(kind, f"{about}{': ' * bool(about)}expected {plain}, got {ours}")


def _same(kind, plain, ours, about=""):
    return _unless(plain == ours, kind, plain, ours, about)


def _grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def _each_test(kind, allowed, answers):
    """Both are pairs with an id. Tests that share one may answer in any order."""
    allowed, answers = _grouped(allowed), _grouped(answers)
    for nodeid in dict.fromkeys([*allowed, *answers]):
        sets, got = allowed[nodeid], answers[nodeid]
        got = got + [None] * (len(sets) - len(got))
        agree = len(got) == len(sets) and any(
            all(answer in right for answer, right in zip(order, sets, strict=True))
            for order in permutations(got)
        )
        yield from _unless(agree, kind, [sorted(each, key=str) for each in sets], got, nodeid)


def _executions(store):
    """For each phase, its ids and outcomes in order."""
    frame = gpu_suite.load(store).executions if any(store.glob("runs/*")) else None
    rows = () if frame is None else frame.itertuples()
    return _grouped((row.phase, (row.nodeid, row.outcome)) for row in rows)


def _tests(expected, ours, executions, entries):
    tests = expected.tests
    heard = [each for each in ours.outcomes if each.ended]
    for kind, name, answers in (
        ("outcome in the sequence", "sequence", executions["sequence"]),
        ("outcome alone", "alone", executions["isolated"]),
        ("reported outcome", "reported", [(each.id, each.word) for each in heard]),
    ):
        yield from _each_test(kind, [(each.id, getattr(each, name)) for each in tests], answers)
    counts = Counter(each.id for each in tests)
    phases = {each.id: each.phases for each in tests if counts[each.id] == 1}
    for each in heard:
        if phases.get(each.id):
            yield from _same("reports of a test", phases[each.id], each.phases, each.id)
    if entries or any(None not in each.reported for each in tests):
        verdicts = [(each["nodeid"], each["verdict"]) for each in entries]
        yield from _each_test("verdict", [(each.id, each.verdict) for each in tests], verdicts)


def _session(case, reference, expected, ours):
    first, last = reference.runs[0], reference.runs[-1]
    statuses = sorted(expected.statuses)
    kind = "green where pytest is red" if ours.status == 0 else "exit code"
    yield from _unless(ours.status in statuses, kind, statuses, ours.status)
    if not expected.differences & {Difference.ONE_PHASE, Difference.BRITTLE}:
        counts = last.failures(last.main), ours.failures(ours.main)
        if not (case.dist and {Difference.CRASH, Difference.KNOWN} <= expected.differences):
            yield from _same("testsfailed in the main process", *counts)
    if case.mode != "isolated" and not case.dist and first.first_to_test:
        yield from _same("order of tests and fixtures", first.steps, ours.steps)
        counts = first.failures(first.pid), ours.failures(ours.first_to_test)
        yield from _same("testsfailed in the worker", *counts)
    if not expected.differences & _OTHER_REPORTS:
        plain, own = first.junit_cases, ours.junit_cases
        yield from _same("JUnit", list(plain - own), list(own - plain))
    if "from a set" in case.parts:
        runs = [ours, first] if case.fixed_hash_seed else [ours]
        first_two = slice(None if case.mode == "sequence" else 2)  # replays draw their own
        hashes = {each["hash"] for run in runs for each in run.events("collected")[first_two]}
        yield from _unless(len(hashes) <= 1, "hash seed", "one seed", len(hashes))


def check(case, launcher, folder):
    """Writes the suite and all that both sides leave into `folder`."""
    case.write(folder / "suite")
    known = known_ids(case, launcher, folder)
    options = [f"--gpu-mode={case.mode}", f"--gpu-jobs={case.jobs}", "--gpu-bisect-time=0"]
    options += ["--gpu-store=../store", "--gpu-json=../ours.json"]
    if known:
        (folder / "known.txt").write_text("\n".join(known) + "\n", encoding="utf-8")
        options.append("--gpu-known=../known.txt")
    ours = launcher.ours(folder, (*options, *case.options), case.fixed_hash_seed)
    result = folder / "ours.json"
    entries = json.loads(result.read_bytes())["tests"] if result.exists() else []
    executions = _executions(folder / "store")

    # Plain pytest follows, so that it can be given the order that our side's set had.
    collections = ours.events("collected", ours.main) or ours.events("collected")
    colours = collections[-1]["colours"] if collections else None
    isolated = {nodeid for nodeid, _ in executions["isolated"]}
    reference = gather(case, launcher, folder, known, colours, isolated)
    expected = expect(case, reference)
    return [
        *_session(case, reference, expected, ours),
        *_tests(expected, ours, executions, entries),
    ]
