"""What a finding's `why` and `fix` must be, for suites that mark their guilty line."""


def named_line(suite, entry):
    why = entry["why"]
    assert why is not None, entry
    return (suite.path / why["file"]).read_text().splitlines()[why["line"] - 1]


def proved(entry):
    return [change["what"] for change in entry["changed"] if change["proved"]]


def assert_explained(suite, entry, state, kind="cure"):
    assert named_line(suite, entry).endswith("# guilty"), entry["why"]
    assert entry["why"]["state"] == state
    assert proved(entry) == [state] * (state is not None)
    assert (entry["fix"] or {}).get("kind") == kind
