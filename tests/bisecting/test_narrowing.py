"""The search over commits, against simulated histories. Commit n has the parent n - 1."""

import random

import pytest

from gpu_suite.bisecting.narrowing import Attempt, Fault, Narrowing, NotBad, NotGood
from gpu_suite.diagnosis.policy import Policy
from gpu_suite.model.failures import Signature

FAILS = Attempt(Fault(Signature("exception", "AssertionError")))


class Line:
    def between(self, goods, bad):
        return [str(n) for n in range(max(map(int, goods)) + 1, int(bad) + 1)]

    def parents(self, commit):
        return [str(int(commit) - 1)]


def search(attempt, head=64, expected=None):
    def propose(bad, goods, skipped):
        return str((int(bad) + max(map(int, goods))) // 2)

    narrowing = Narrowing(
        Line(), propose, lambda c: attempt(int(c)), len, "0", str(head), Policy(), expected
    )
    narrowing.run()
    return [int(commit) for commit in narrowing.candidates()]


@pytest.mark.parametrize("rate", [1, 0.9, 0.7, 0.5, 0.3])
def test_a_flaky_failure_rarely_blames_the_wrong_commit(rate):
    rng = random.Random(rate)
    wrong = 0
    for _ in range(1000):
        first = rng.randint(1, 64)
        try:
            found = search(
                lambda n, k=first: FAILS if n >= k and rng.random() < rate else Attempt()
            )
        except NotBad:
            continue
        wrong += found != [first]
    assert wrong <= (0 if rate == 1 else 10)


def test_a_certain_failure_costs_a_logarithm():
    tried = []
    assert search(lambda n: tried.append(n) or (FAILS if n >= 700 else Attempt()), 1024) == [700]
    assert len(tried) <= 20


@pytest.mark.parametrize("other", [Attempt(obstacle="broken"), Attempt(Fault(Signature("crash")))])
@pytest.mark.slow
def test_commits_that_cannot_answer_stay_candidates(other):
    assert search(lambda n: FAILS if n >= 32 else other if n >= 30 else Attempt()) == [30, 31, 32]


def test_the_premises_are_checked():
    with pytest.raises(NotGood):
        search(lambda n: FAILS)
    with pytest.raises(NotBad):
        search(lambda n: Attempt())
    with pytest.raises(NotBad, match="another way"):
        search(lambda n: FAILS, expected=Fault(Signature("launch-resources")))


def test_a_reworded_line_is_the_same_failure_but_another_line_is_not():
    def fault(line, *others):
        return Fault(Signature("exception", "AssertionError", lines=(line,)), {line, *others})

    assert fault("assert (a)").repeats(fault("assert a"))
    assert not fault("assert b", "assert a").repeats(fault("assert a"))
