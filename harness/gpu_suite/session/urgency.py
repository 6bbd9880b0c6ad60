"""Which tests a time budget goes to first."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpu_suite.errors import BadInput
from gpu_suite.history import recall
from gpu_suite.history.choosing import baseline_runs, standard_for
from gpu_suite.history.describe import changed_files
from gpu_suite.lab.suite import Test
from gpu_suite.session.context import Context
from gpu_suite.session.publishing import Publisher


def urgency(
    context: Context, publisher: Publisher, root: Path
) -> Callable[[Test], tuple[bool, bool, str]]:
    """A key: files that differ from the baseline's, recent findings, the longest unchecked."""
    store, run, hide = publisher.store, publisher.run, context.lab.recorder.mask.nodeid
    earlier = []
    with suppress(BadInput):  # it names a run of a store that was lost
        earlier = standard_for(run, baseline_runs(store, run, context.settings.baseline, []))
    changed: set[Path] | None = set()
    if commit := next((each["commit"] for each in earlier[::-1] if each.get("commit")), None):
        changed = changed_files(root, commit)
        if changed is None:
            publisher.remarks.append(
                f"Changed files did not go first: git cannot compare with the baseline's commit "
                f"{commit[:8]}. Fetch it."
            )
    troubled, checked = recall.recent_findings(store), recall.last_checked(store)

    def key(test: Test) -> tuple[bool, bool, str]:
        nodeid, same = hide(test.nodeid), test.item.path not in (changed or ())
        return same, nodeid not in troubled, checked.get(nodeid, "")

    return key
