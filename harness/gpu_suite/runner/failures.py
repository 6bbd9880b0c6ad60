"""Says what kind of failure a worker's account describes, and when two are the same."""

import re
import signal
from collections.abc import Mapping
from typing import Any

from gpu_suite.launch.catalogue import from_code
from gpu_suite.launch.reader import root_error
from gpu_suite.model.records import Error
from gpu_suite.runner.model import Failure

# Frames below the test, which are the same in every dump.
_MACHINERY = re.compile(
    r'^  File "(<string>|.*[/\\](_pytest|pluggy|gpu_suite[/\\]runner)[/\\][^"]*)".*\n'
    r"|^Extension modules: .*\n?",
    re.MULTILINE,
)


def _error(kind: str, message: str) -> Error:
    return {"kind": kind, "code": None, "sticky": False, "kernel": None, "message": message}


def reported(account: Mapping[str, Any], fatal: int | None) -> Failure:
    """A failure that the worker lived to tell."""
    name, text, places = account["type"], account["message"], account["places"]
    message = f"{name}: {text}" if name and text else name or text
    gpu = root_error("\n".join(account.get("chain", ())))
    if fatal is not None and (gpu is None or not gpu["sticky"]):
        gpu = from_code(fatal, message)
    if gpu is not None:
        # Launches are asynchronous and memory runs out where it will, so the place means little.
        error, signature = gpu, (gpu["kind"], gpu["code"] if gpu["kind"] == "other" else None)
    else:
        error = _error(account.get("kind", "exception"), message)
        signature = (account["when"], name, *places)
    if places:
        own = [place for place in places if place[0] == places[0][0]]  # in the test's file
        error.setdefault("source", "{}:{}".format(*own[-1]))
    return Failure(error, signature, account["details"], account["shared"], "kind" in account)


def uncollected(text: str) -> Failure:
    """The test's file cannot be imported without the others."""
    lines = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    message = "its file failed to import: " + (lines[-1] if lines else text)
    return Failure(_error("exception", message), ("collect",), text)


def ending(status: int | None) -> str:
    if status is None or status >= 0:
        return "ended" if status is None else f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    except ValueError:
        return f"was killed by signal {-status}"


def _details(message: str, stack: str, printed: str) -> str:
    parts = [message, _MACHINERY.sub("", stack).strip()]
    if printed.strip():
        parts.append("--- what the process printed ---\n" + printed.strip())
    return "\n\n".join(filter(None, parts))


def crashed(status: int | None, stack: str, printed: str) -> Failure:
    message = f"the process {ending(status)}"
    if status == -9:
        message += ", which is how the system ends a process when host memory runs out"
    if status == 1 and re.search(r"^\++ Timeout \++\s*\Z", printed, re.MULTILINE):
        message += ", which is how pytest-timeout's thread method ends a test"
    details = _details(message, stack, printed)
    error = root_error(printed) or _error("crash", "\n".join(printed.strip().splitlines()[-3:]))
    if error["message"]:
        message += f". It printed: {error['message'][-1000:]}"
    error["message"] = message
    return Failure(error, ("crash", status), details)


def timed_out(limit: float, stack: str, printed: str) -> Failure:
    message = f"timeout: still running after {limit:g} s"
    details = _details(message, stack, printed)
    return Failure(_error("timeout", message), ("timeout",), details, ours=True)
