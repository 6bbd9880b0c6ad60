"""The judge and the gate, by tables and by properties. No process is started."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_suite.diagnosis.evidence import Circumstance, Evidence, Lead, LeftOver, Purpose, Series
from gpu_suite.diagnosis.gate import after_hooks, exit_code
from gpu_suite.diagnosis.judge import judge
from gpu_suite.diagnosis.policy import Mode
from gpu_suite.diagnosis.wording import entry_of
from gpu_suite.model.excuses import Excuse
from gpu_suite.model.executions import MISSING, Ending
from gpu_suite.model.findings import Finding, Reason
from gpu_suite.model.records import VERDICTS
from gpu_suite.model.steps import Ref, Under
from support.evidence import POLICY, failure, seen

CULPRIT = (Ref("test_a.py", "test_culprit"),)
STORM = (Under("gc-storm"),)
OTHER = failure("KeyError")
RESULTS = {"P": False, "F": True, "O": OTHER, "S": "skipped", "M": MISSING}


def runs(purpose, results, after=(), **how):
    """One for each letter: Passed, Failed, failed in anOther way, Skipped or Missing."""
    return [seen(purpose, RESULTS[letter], after, **how) for letter in results]


def suite(results, **how):
    return runs(Purpose.SEQUENCE, results, CULPRIT, **how)


def alone(results, **how):
    return runs(Purpose.ALONE, results[:1], **how) + runs(Purpose.REPLAY, results[1:], **how)


def quiet(results, after=()):
    return runs(Purpose.REPLAY, results, after)


def order(results):
    return runs(Purpose.ORDER, results, CULPRIT)


def series(after, without, cause=CULPRIT, planned=None, minimal=True, **how):
    plan = Series(cause, planned or len(after + without), minimal)
    first = runs(Purpose.CONFIRM, after, cause, series=plan, **how)
    return first + runs(Purpose.CONFIRM, without, series=plan, **how)


F8, P8 = "F" * 8, "P" * 8
DIFFERS = suite("F") + alone("P")
NEEDS = suite("P") + alone("FF")
UPSET = suite("P") + runs(Purpose.STATE, "F", STORM)
TABLE = {
    "nothing ran": ([], Reason.NOT_RUN),
    "healthy": (suite("P") + alone("P"), Reason.PASSED),
    "fails everywhere": (suite("F") + alone("F"), Reason.FAILS_EVERYWHERE),
    "another error alone": (suite("F") + alone("O"), Reason.FAILS_EVERYWHERE),
    "stopped before isolation": (suite("F"), Reason.NOT_ISOLATED),
    "skipped alone": (suite("F") + alone("S"), Reason.NOT_ISOLATED),
    "missing alone": (suite("F") + alone("M"), Reason.NOT_ISOLATED),
    "missing from the sequence": (suite("M") + alone("P"), Reason.NOT_COLLECTED),
    "missing only alone": (suite("P") + alone("M"), Reason.PASSED),
    "not replayed": (DIFFERS, Reason.ORDER_OR_CHANCE),
    "three replays": (DIFFERS + order("FFF") + quiet("PPPP"), Reason.ORDER_OR_CHANCE),
    "a series": (DIFFERS + series(F8, P8), Reason.VICTIM),
    "a short series": (DIFFERS + series(F8[1:], P8[1:]), Reason.ORDER_OR_CHANCE),
    "a series cut short": (DIFFERS + series(F8, P8, planned=40), Reason.ORDER_OR_CHANCE),
    "another error after it": (DIFFERS + series("O" * 8, P8), Reason.ORDER_OR_CHANCE),
    "skips are no passes": (DIFFERS + series(F8, "S" * 8), Reason.ORDER_OR_CHANCE),
    "a failure without it": (DIFFERS + series(F8, P8) + quiet("FP"), Reason.VARIES_ALONE),
    "only under load": (DIFFERS + series(F8, P8, crowded=True), Reason.ORDER_OR_CHANCE),
    "under load and quietly": (
        DIFFERS + series(F8, P8, crowded=True) + quiet("F", CULPRIT),
        Reason.VICTIM,
    ),
    "never again": (DIFFERS + order(P8), Reason.VARIES_IN_ORDER),
    "nothing came before": ([*DIFFERS, Lead(())], Reason.VARIES_IN_ORDER),
    "a neighbour": ([*DIFFERS, Circumstance.SHARED_CARD, *order("P")], Reason.NEIGHBOUR),
    "for good, after the suite": (DIFFERS + quiet(F8), Reason.OUTSIDE),
    "a file": ([*suite("F"), *alone("F"), LeftOver(CULPRIT, ())], Reason.OUTSIDE),
    "brittle": (NEEDS + series(P8, F8), Reason.BRITTLE),
    "not replayed, alone": (NEEDS, Reason.ORDER_OR_CHANCE),
    "it gave up in the suite": (suite("S", gave_up=True) + alone("F"), Reason.SKIPPED),
    "beside others": (suite("P") + alone("F", crowded=True) + quiet("PP"), Reason.PASSED),
    "with no others beside it": (suite("P") + alone("FPP"), Reason.VARIES_ALONE),
    "only at first": (alone("FPP"), Reason.FAILED_AT_FIRST),
    "in one fork": (
        suite("P") + alone("F", forked=True) + quiet("P") + alone("P", forked=True),
        Reason.VARIES_ALONE,
    ),
    "in every fork": (suite("P") + alone("FF", forked=True) + quiet("P"), Reason.PASSED),
    "for good": (suite("P") + alone("P" + F8), Reason.CHANGED_FOR_GOOD),
    "a wide teardown": ([seen(Purpose.SEQUENCE, failure("E", True))], Reason.WIDE_TEARDOWN),
    "a state": (UPSET + series(F8, P8, STORM), Reason.STATE),
    "a state, not replayed": (UPSET, Reason.STATE_OR_CHANCE),
    "a state, never again": (UPSET + quiet("PPP", STORM), Reason.PASSED),
    "as a step of another's": (suite("P") + runs(Purpose.COMPANY, "F"), Reason.PASSED),
}


@pytest.mark.parametrize("name", TABLE)
def test_the_verdict(name):
    facts, reason = TABLE[name]
    assert judge(Evidence(facts), POLICY).reason is reason


def test_one_phase_takes_outcomes_as_they_come():
    policy = replace(POLICY, mode=Mode.SEQUENCE, search_seconds=0)
    found = [judge(Evidence(facts), policy) for facts in (suite("F"), suite("PF"), UPSET)]
    assert [each.verdict for each in found] == ["failed", "flaky", "state-sensitive"]
    assert not any(each.confirmed for each in found)


def test_only_a_finished_search_names_a_culprit():
    named = judge(Evidence(DIFFERS + series(F8, P8)), POLICY)
    unnamed = judge(Evidence(DIFFERS + series(F8, P8, minimal=False)), POLICY)
    assert (named.culprits, named.suspects) == (CULPRIT, ())
    assert (unnamed.verdict, unnamed.culprits, unnamed.suspects) == ("victim", (), CULPRIT)


def words(facts):
    evidence = Evidence(facts)
    entry = entry_of("it", judge(evidence, POLICY), evidence, str)
    return entry, " ".join([entry.get("summary", ""), *entry.get("notes", ())])


def test_the_words_claim_only_what_the_runs_show():
    assert "beside other trials" in words(TABLE["beside others"][0])[1]
    assert "beside" not in words(TABLE["with no others beside it"][0])[1]
    assert "by chance" not in words(TABLE["for good"][0])[1]
    entry, text = words(DIFFERS + order("OOOO"))
    assert entry["evidence"]["suite"] == {"failed": 5, "runs": 5} and "KeyError" in text


letters = st.text("PPFFOS", max_size=4)
pieces = st.one_of(
    st.builds(alone, letters, crowded=st.booleans(), forked=st.booleans()),
    st.builds(order, letters),
    st.builds(quiet, letters, st.sampled_from([(), CULPRIT, STORM])),
    st.builds(runs, st.sampled_from([Purpose.EXPLORE, Purpose.COMPANY]), letters),
    st.builds(runs, st.just(Purpose.STATE), letters, st.just(STORM)),
    st.builds(
        series,
        st.sampled_from([F8, P8, "FFFP" * 2]),
        st.sampled_from([F8, P8, "PPPF" * 2]),
        st.sampled_from([CULPRIT, STORM]),
        crowded=st.booleans(),
    ),
    st.sampled_from([[Lead(CULPRIT, "off")], [Circumstance.SHARED_CARD]]),
)
histories = st.builds(
    lambda first, rest: suite(first) + [fact for piece in rest for fact in piece],
    st.text("PFOSM", max_size=2),
    st.lists(pieces, max_size=5),
)


@settings(derandomize=True, max_examples=600, deadline=None, database=None)
@given(histories, st.sampled_from(Mode))
def test_whatever_the_evidence(facts, mode):
    policy, evidence = replace(POLICY, mode=mode), Evidence(facts)
    finding = judge(evidence, policy)
    entry = entry_of("it", finding, evidence, str)
    assert finding.verdict in VERDICTS and len(evidence) == len(facts)
    observed = [fact for fact in facts if hasattr(fact, "execution")]
    if any(
        run.purpose is Purpose.SEQUENCE and run.execution.outcome in ("failed", MISSING)
        for run in observed
    ):
        assert exit_code([finding], [], policy) == 1  # never green where plain pytest is red
    told = " ".join([str(entry["error"]), *entry.get("notes", ())])
    for run in observed:
        assert run.execution.failure is None or run.execution.failure.error["message"] in told
    if finding.verdict in ("victim", "brittle") or finding.confirmed:
        assert sum(run.purpose is Purpose.CONFIRM for run in observed) >= 16
    if finding.verdict == "failed" and mode.compares:
        assert any(run.execution.failed for run in evidence.alone())


FAILED = Finding(Reason.FAILS)


@pytest.mark.parametrize(
    ("findings", "endings", "fail_on", "code"),
    [
        ([Finding(Reason.PASSED)], [Ending(0, 0)], None, 0),
        ([FAILED], [Ending(1, 1)], None, 1),
        ([FAILED], [Ending(1, 1)], {"victim"}, 0),
        ([FAILED._replace(excused=True)], [Ending(0, 0)], None, 0),
        ([FAILED._replace(excused=True)], [Ending(1, 0)], None, 1),
        ([], [Ending(-6, 0)], None, 1),
        ([FAILED], [Ending(7, 1)], None, 7),
        ([], [Ending(7, 0)], {"none"}, 0),
    ],
)
def test_the_exit_code(findings, endings, fail_on, code):
    policy = replace(POLICY, fail_on=fail_on or POLICY.fail_on)
    assert exit_code(findings, endings, policy) == code


def test_a_hook_forgives_in_the_main_process_only_what_it_forgave_in_the_worker():
    assert after_hooks(1, 0, [Ending(0, 1)]) == 0
    assert after_hooks(1, 0, [Ending(1, 1)]) == 1
    assert after_hooks(7, 0, [Ending(7, 0)]) == 7
    assert after_hooks(0, 3, [Ending(0, 0)]) == 3


def test_quarantine_excuses_no_wide_teardown():
    assert judge(Evidence(suite("F"), [Excuse("known")]), POLICY).excused
    assert not judge(Evidence(suite("F", wide_error=True), [Excuse("known")]), POLICY).excused
