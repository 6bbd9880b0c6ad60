"""Plain pytest and `--gpu-suite` agree. `benchmarks/differential.py` tries many more suites."""

from contextlib import closing

import pytest

from support.differential.checking import check
from support.differential.composing import Case, numbered
from support.differential.launching import Launcher

SEED = 0
NUMBERS = (0, 8, 12, 13, 15, 16, 23, 50, 104, 196)


@pytest.fixture(scope="module")
def launcher():
    with closing(Launcher()) as launcher:
        yield launcher


@pytest.mark.parametrize("number", NUMBERS)
def test_both_sides_agree(number, launcher, tmp_path):
    assert check(numbered(SEED, number), launcher, tmp_path) == []


def test_a_suite_depends_only_on_its_seed_and_number():
    assert numbered(SEED, 1) == numbered(SEED, 1)
    assert numbered(SEED, 2) != numbered(SEED, 1) != numbered(SEED + 1, 1)


@pytest.mark.parametrize(
    ("mode", "kinds"),
    [
        ("sequence", {"outcome in the sequence", "JUnit", "testsfailed in the worker"}),
        ("isolated", {"outcome alone"}),
    ],
)
def test_a_planted_disagreement_is_reported(mode, kinds, launcher, tmp_path):
    passes_only_for_us = "import os\ndef test(): assert 'REFERENCE' not in os.environ"
    found = check(Case({"test_a.py": passes_only_for_us}, mode), launcher, tmp_path)
    always = {"green where pytest is red", "reported outcome", "verdict"}
    assert {each.kind for each in found} >= kinds | always


def test_the_plain_side_runs_exit_handlers(launcher, tmp_path):
    text = "import atexit, os\ndef test(): atexit.register(os._exit, 9)"
    Case({"test_a.py": text}).write(tmp_path / "suite")
    assert launcher.plain(tmp_path, "plain", ()).status == 9
