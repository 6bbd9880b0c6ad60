"""The search and its statistics, against simulated suites with noise."""

import random
from functools import cache
from itertools import cycle
from math import comb

import pytest

from gpu_suite.diagnosis import statistics
from gpu_suite.diagnosis.inquiry import Answer, Case, Inquiry, OutOfTime


class Simulation:
    """`rate(steps)` is the chance that the effect shows after them.

    Forks share their random state, so the same steps always get the same draw there.
    """

    def __init__(self, rate, rng, trials=None):
        self.rate, self.rng, self.trials = rate, rng, trials
        self.executions = 0
        self.forks_draw = cache(lambda steps: rng.random())
        if rng.random() < 0.5:  # no step draws but the cause
            self.forks_draw = lambda steps, draw=rng.random(): draw  # noqa: B008

    def _run(self, steps, fresh=True):
        if self.trials is not None:
            self.trials -= 1
            if self.trials < 0:
                raise OutOfTime
        assert list(steps) == sorted(set(steps))
        self.executions += len(steps) + 1
        return (self.rng.random() if fresh else self.forks_draw(steps)) < self.rate(steps)

    def explore(self, sets, fresh=False):
        return [self._run(steps, fresh) for steps in sets]

    def replay(self, sets, confirming=False):
        return map(self._run, sets)

    def lift_deadline(self):
        self.trials = None


def inquire(rate, size, seed, trials=None, **case):
    rng = random.Random(seed)
    bench = Simulation(rate, rng, trials)
    case.setdefault("costs", [rng.uniform(0.5, 1.5) for _ in range(size)])
    return Inquiry(Case(**case), bench, rng).conclude(), bench.executions


def needs(*cause, rate=1.0):
    return lambda steps: rate * set(cause).issubset(steps)


@pytest.mark.parametrize("members", [1, 2, 3])
@pytest.mark.parametrize("width", [1, 4])
def test_a_certain_cause_is_always_found(members, width):
    for seed in range(100):
        rng = random.Random(seed)
        size = rng.randint(members, 200)
        cause = tuple(sorted(rng.sample(range(size), members)))
        wrong_hints = [(rng.randrange(size),) for _ in range(rng.randrange(3))]
        found, _ = inquire(needs(*cause), size, seed, width=width, hints=wrong_hints)
        assert (found.answer, found.steps) == (Answer.CONFIRMED, cause), seed


def test_one_polluter_costs_about_one_run_and_a_hint_makes_it_constant():
    size = 1000
    costs = [inquire(needs(seed * 25), size, seed)[1] for seed in range(40)]
    assert max(costs) < 1.3 * size
    assert inquire(needs(3), size, 0, hints=[(3,)])[1] <= 30


def test_the_polluter_that_a_cleaner_undid_is_not_the_culprit():
    for seed in range(200):
        rng = random.Random(seed)
        size = rng.randint(3, 30)
        undone, cleaner, culprit = sorted(rng.sample(range(size), 3))

        def rate(steps, roles={undone: 1, cleaner: 0, culprit: 1}):  # noqa: B006
            return [0, *(roles[step] for step in steps if step in roles)][-1]

        found, _ = inquire(rate, size, seed, hints=[(culprit,)] * (seed % 2))
        assert (found.answer, found.steps) == (Answer.CONFIRMED, (culprit,)), seed


def test_however_far_away_the_cleaner_is_and_whichever_polluter_comes_first():
    for seed in range(300):
        rng = random.Random(seed)
        size = rng.randint(5, 300)
        cause, *pair = rng.sample(range(size), 3)

        def rate(steps, cause=cause, pair=pair):
            return cause in steps or (min(pair) in steps and max(pair) not in steps)

        everyone = [tuple(range(size))] * (seed % 2)  # as when every test writes to one log
        found, _ = inquire(rate, size, seed, width=1 + seed % 3, hints=everyone)
        assert (found.answer, found.steps) == (Answer.CONFIRMED, (cause,)), seed


def test_a_test_that_fails_every_other_time_blames_nobody():
    for seed in range(3000):
        turns = cycle([1, 0])
        found, _ = inquire(lambda _, turns=turns: next(turns), 5, seed, hints=[(0,)])
        assert found.answer is Answer.CHANCE


def test_the_import_behind_a_test_is_followed_up_to_its_conftest():
    conftest, file, test = 0, 2, 5
    implies = {test: file, file: conftest}
    found, _ = inquire(
        lambda steps: bool({conftest, file, test} & set(steps)),
        8,
        0,
        imports=3,
        implies=implies,
        hints=[(test,)],
    )
    assert (found.answer, found.steps) == (Answer.CONFIRMED, (conftest,))


def test_a_matter_of_amount_gives_a_set_from_which_none_can_go():
    for seed in range(20):
        rng = random.Random(seed)
        kept = [rng.choice([0, 1, 1, 3]) for _ in range(80)]
        limit = sum(kept) * 3 // 4

        def rate(steps, kept=kept, limit=limit):
            return sum(kept[step] for step in steps) > limit

        found, _ = inquire(rate, len(kept), seed, width=2)
        assert found.answer is Answer.CONFIRMED and rate(found.steps)
        assert not any(rate(set(found.steps) - {step}) for step in found.steps)


@pytest.mark.parametrize("rate", [0.3, 0.5, 0.8, 0.9])
def test_a_cause_that_works_some_of_the_time(rate):
    right = 0
    for seed in range(200):
        cause = random.Random(seed).randrange(60)
        found, _ = inquire(needs(cause, rate=rate), 60, seed)
        right += (found.answer, found.steps) == (Answer.CONFIRMED, (cause,))
        assert found.answer is not Answer.CONFIRMED or found.steps == (cause,), seed
        assert found.answer is not Answer.CHANCE
    assert right >= 185


def test_flaky_tests_blame_nobody():
    blamed = 0
    for seed in range(10_000):
        rng = random.Random(seed)
        chance, size = rng.choice([0.02, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9]), rng.randint(1, 20)
        found, _ = inquire(lambda _, chance=chance: chance, size, seed, hints=[(0,)] * (seed % 2))
        blamed += found.answer is Answer.CONFIRMED
    assert blamed <= 3


def test_out_of_time_the_cause_is_still_among_the_suspects():
    for trials in range(30):
        found, _ = inquire(needs(17, 90), 128, trials, trials=trials)
        assert found.answer is not Answer.CONFIRMED and found.unfinished
        assert {17, 90} <= set(found.steps)
    assert len(found.steps) < 128


def test_what_never_shows_again_is_replayed_only_as_often_as_can_be_afforded():
    assert inquire(lambda _: 0, 1000, 0)[0].answer is Answer.VANISHED
    found, executions = inquire(lambda _: 0, 1000, 0, affordable=3)
    assert (found.answer, found.unfinished) == (Answer.UNKNOWN, True) and executions < 4100


def test_an_effect_that_now_always_shows_alone_is_outside_the_process():
    assert inquire(lambda _: 1, 10, 0)[0].answer is Answer.OUTSIDE


def test_fishers_test():
    assert statistics.fisher(8, 8, 0, 8) == 1 / comb(16, 8)
    assert statistics.fisher(3, 4, 1, 4) == pytest.approx(17 / 70)  # the lady tasting tea
    assert statistics.significant(8, 8, 0, 8) and not statistics.significant(7, 7, 0, 7)
    assert statistics.pairs_for(1) == 8
    assert 50 <= statistics.pairs_for(0.3) <= 70
