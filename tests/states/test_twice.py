"""The state `twice`, through `pytest --gpu-suite`."""

from support.gpu_runs import AS_THEY_COME
from support.hasty import hasten


def test_a_test_that_breaks_itself_is_confirmed_and_its_command_shows_it(suite):
    hasten(suite)
    suite.write(
        test_it="""
        seen = []
        def test_once(): seen.append(1); assert seen == [1]
        def test_fine(): pass
        """
    )
    result = suite.run("--gpu-mode=triage", "--gpu-states=twice")
    assert result.status == 1
    assert result.verdicts == {"test_once": "state-sensitive", "test_fine": "passed"}
    entry = result.tests["test_once"]
    assert (entry["states"], entry["confirmed"]) == (["twice"], True)
    shown = suite.shell(entry["reproduce"])
    assert shown.status == 1 and "assert [1, 1] == [1]" in shown.out


def test_the_second_run_starts_afresh_and_nobody_takes_the_blame_for_another(suite):
    suite.write(
        test_it='''
        import time, unittest, pytest
        from hypothesis import given, strategies

        LIMIT, taken, wide, instances = 3, [], [], []

        def double(x):
            """
            >>> double(LIMIT)
            6
            """
            return 2 * x

        @pytest.fixture
        def box(): return []
        @pytest.fixture(scope="module")
        def once(): wide.append(1)
        def test_fixtures(box, once, tmp_path):
            box.append(1); (tmp_path / "new").mkdir()
            assert box == wide == [1]

        class TestPlain:
            @pytest.fixture(autouse=True)
            def prepare(self): self.log = getattr(self, "log", []) + [1]
            def test_it(self):
                assert self.log == [1] and self not in instances
                instances.append(self)
            @given(strategies.booleans())
            def test_property(self, value): pass

        class Unit(unittest.TestCase):
            def test_it(self):
                assert not hasattr(self, "used")
                self.used = True

        def test_takes(): taken.append(1)
        def test_overflows_in_its_second_run(): taken.append(1); assert len(taken) <= LIMIT
        def test_broken_from_its_first_run(): assert len(taken) <= LIMIT
        def test_needs_another(): assert len(taken) == 2
        def test_hidden_by_others(): assert len(taken) <= LIMIT; taken.extend([1] * 4)
        def test_slow(): time.sleep(1.6)
        '''
    )
    result = suite.run(*AS_THEY_COME, "--gpu-states=twice", "--doctest-modules", "--gpu-timeout=3")
    found = {name for name, verdict in result.verdicts.items() if verdict != "passed"}
    assert found == {"test_hidden_by_others"} and len(result.tests) == 11
    assert "twice for 1 test (it did not pass its first run" in result.out


def test_it_is_not_part_of_all_and_a_projects_own_state_wins(suite):
    suite.write(
        test_it="""
        import os
        seen = []
        def test_once(): seen.append(1); assert seen == [1]
        def test_own(): assert "OWN" not in os.environ
        """
    )
    assert suite.run(*AS_THEY_COME, "--gpu-states=all").status == 0
    suite.write(
        conftest="""
        import gpu_suite
        class Own(gpu_suite.State):
            name = "twice"
            def environ(self, setting): return {"OWN": "1"}
        def pytest_gpu_states(): return [Own()]
        """
    )
    result = suite.run(*AS_THEY_COME, "--gpu-states=twice")
    assert result.verdicts == {"test_once": "passed", "test_own": "state-sensitive"}
