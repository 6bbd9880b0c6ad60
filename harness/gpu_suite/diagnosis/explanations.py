"""Words what the experiments showed, and no more."""

from collections.abc import Sequence

from gpu_suite.model.interventions import Candidate, Site
from gpu_suite.model.records import Why

UNWRITTEN = (
    "makes an array that the test reads before it has written all of it, so it sees what an "
    "earlier test left there. With the array filled with zeros, the test passes."
)
BEFORE_ITS_BODY = (
    "does the harm before its first statement: in a decorator, a plugin or a library's fixture."
)
_SENTENCES = {
    "gpu:queued-work": "leaves work queued on the GPU",
    "garbage": "leaves garbage in a cycle, such as a caught exception's traceback and its frames",
}


def _leaves(candidate: Candidate) -> str:
    what = candidate.change["what"]
    name = what.removeprefix("global:").removeprefix("jax:")
    before, after = (
        "unset" if value is None else value
        for value in (candidate.change["before"], candidate.change["after"])
    )
    if candidate.handle.grows and before.isdecimal() and after.isdecimal():
        return f"takes the count of {name} from {before} to {after}"
    return _SENTENCES.get(what, f"leaves {name} {after}; it was {before}")


def of_state(state: Sequence[Candidate], brittle: bool) -> str:
    that = "that" if len(state) == 1 else "all that"
    outcome = "fails" if brittle else "passes"
    return f"{', and '.join(map(_leaves, state))}. With {that} undone, the test {outcome}."


def of_statement(brittle: bool, seen: bool) -> str:
    """`seen`: changes were seen, and undoing them showed nothing."""
    effect = "is what the test needs: stopped before it, the test fails"
    if not brittle:
        effect = "does the harm: stopped before it, the test no longer fails in this way"
    state = "No change that could be seen and undone accounts for that"
    return f"{effect}. {state if seen else 'No changed state could be seen'}."


def why(site: Site, stack: Sequence[Site], state: Sequence[Candidate], explanation: str) -> Why:
    return {
        "file": site.place.path,
        "line": site.place.line,
        "code": site.code,
        "calls": [str(each.place) for each in reversed(stack)],
        "state": state[0].change["what"] if state else None,
        "explanation": explanation,
        "during": site.during,
    }
