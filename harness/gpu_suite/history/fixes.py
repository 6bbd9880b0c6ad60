"""The patches that are on offer: the last run's, and those that `bisect` has found since."""

import hashlib
import json
from contextlib import suppress
from datetime import UTC, datetime

from gpu_suite.errors import BadInput
from gpu_suite.files import replace_file
from gpu_suite.history.describe import new_run_id
from gpu_suite.history.store import Damaged, Store

_FOLDER = "fixes"


def keep_patch(store: Store, nodeid: str, patch: str) -> None:
    """For a search, which is no run. It replaces that test's earlier one."""
    name = hashlib.sha256(ascii(nodeid).encode()).hexdigest()[:16]
    record = {"id": new_run_id(datetime.now(UTC)), "nodeid": nodeid, "patch": patch}
    (store.path / _FOLDER).mkdir(exist_ok=True)
    replace_file(store.path / _FOLDER / f"{name}.json", json.dumps(record).encode())


def last_patches(store: Store) -> list[tuple[str, str | None]]:
    """Each test's id, and its patch if it has one."""
    from gpu_suite.history.tables import collected_id, read_tables

    last = max(store.run_ids(), default="")
    found: list[tuple[str, str | None]] = []
    try:
        if last:
            tests = read_tables(store, last, {"tests": ("nodeid", "fix")})["tests"].to_pylist()
            for test in tests:
                fix = json.loads(test["fix"] or "null")
                found.append((collected_id(test["nodeid"]), str(fix["patch"]) if fix else None))
    except Damaged as damage:
        raise BadInput(str(damage)) from damage
    except (ValueError, LookupError, TypeError) as error:
        raise BadInput(str(Damaged(store.folder(last), error))) from error
    for path in sorted((store.path / _FOLDER).glob("*.json")):
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads(path.read_bytes())
            if record["id"] > last:
                later = str(record["nodeid"]), str(record["patch"])
                found = [*(each for each in found if each[0] != later[0]), later]
    return found
