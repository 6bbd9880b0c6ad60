"""A `Runner` behind an execnet gateway. `serve` is the far side, and `Gateway` the near one.

The near side makes one call at a time. While a trial runs, the far side sends what its listener
hears, and the near side may answer with more tests or cancel it.
"""

import io
import os
import pickle
import queue
import sys
import tempfile
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any, cast

import execnet

from gpu_suite.device.inventory import Card, Inventory, unusable_reason
from gpu_suite.errors import BadInput
from gpu_suite.model.executions import Ending, Execution, Halt, Problem, TrialResult, WorkerError
from gpu_suite.model.failures import Failure, Signature
from gpu_suite.model.interventions import RECORDS
from gpu_suite.model.records import Health
from gpu_suite.model.steps import Ref
from gpu_suite.model.trials import Conditions, Origin, Trial, Watching
from gpu_suite.runner.following import Listener
from gpu_suite.runner.runner import Runner
from gpu_suite.runner.sightings import Command, Seen, Sighting

_DISTRIBUTION = "pytest-gpu-suite"
_BOOT = f"""
import importlib.metadata, os
try:
    channel.send((importlib.metadata.version({_DISTRIBUTION!r}), os.getcwd()))
except importlib.metadata.PackageNotFoundError:
    channel.send((None, None))
if channel.receive():
    from gpu_suite.runner.remote import serve
    serve(channel)
"""
_GLANCE = 0.1
_RECORDS: tuple[type, ...] = (
    *(Card, Inventory, Command, Seen, Sighting, Origin, Ref, Trial, Watching, Conditions),
    *(TrialResult, Execution, Failure, Signature, Halt, Ending, Problem, *RECORDS),
)
_SENDING = threading.Lock()  # gateways behind one proxy write to the same stream


class _Reader(pickle.Unpickler):
    """Builds our records and nothing else."""

    def find_class(self, module: str, name: str) -> type:
        for record in _RECORDS:
            if (record.__module__, record.__name__) == (module, name):
                return record
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _send(channel: execnet.Channel, kind: str, *content: Any) -> None:
    data = pickle.dumps(content, protocol=5)
    with _SENDING:
        channel.send((kind, data))


def _read(data: bytes) -> Any:
    return _Reader(io.BytesIO(data)).load()


def name_of(spec: execnet.XSpec) -> str:
    """A gateway's id, and its specification as the user wrote it."""
    return f"{spec.id} ({str(spec).removeprefix('execmodel=main_thread_only//')})"


class Gateway:
    """A host on the far side of one of xdist's gateways."""

    def __init__(self, gateway: execnet.Gateway) -> None:
        self.name = name_of(gateway.spec)
        self._calling = threading.Lock()
        self._channel = gateway.remote_exec(_BOOT)
        theirs, folder = self._channel.receive()
        self.folder: str = folder  # where the gateway stands
        ours = version(_DISTRIBUTION)
        self._channel.send(theirs == ours)
        if theirs != ours:
            has = f"has {theirs}" if theirs else "does not have it"
            raise BadInput(f"{self.name} needs {_DISTRIBUTION} {ours}, and its Python {has}")

    def _call(
        self,
        method: str,
        *args: Any,
        listener: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> Any:
        with self._calling:
            try:
                _send(self._channel, "call", method, args)
                return self._await(listener, cancel)
            except (EOFError, OSError, execnet.RemoteError) as error:
                raise WorkerError(f"lost the gateway {self.name}: {error}") from None

    def _await(self, listener: Listener | None, cancel: threading.Event | None) -> Any:
        while True:
            if cancel is not None and cancel.is_set():
                _send(self._channel, "cancel")
                cancel = None
            try:
                kind, data = self._channel.receive(_GLANCE)
            except execnet.TimeoutError:
                continue
            content = _read(data)
            if kind == "returned":
                return content[0]
            if kind == "failed":
                raise WorkerError(f"on {self.name}, {content[0]}")
            assert listener is not None
            if kind == "more":
                _send(self._channel, "tests", *listener.more())
            else:
                getattr(listener, kind)(*content)

    def lacking(self, paths: Sequence[str]) -> list[str]:
        """Those of the paths that do not exist there."""
        return cast(list[str], self._call("lacking", paths))

    def unusable(self) -> str | None:
        """Why tests could not use a GPU there."""
        return cast(str | None, self._call("unusable"))

    def settle(self, origin: Origin, forks: bool) -> None:
        """Workers there start like `origin`, but with that side's environment and packages."""
        self._call("settle", replace(origin, environ={}), forks)

    def inventory(self) -> Inventory:
        return cast(Inventory, self._call("inventory"))

    def watch(self, cards: Sequence[Card]) -> None:
        self._call("watch", cards)

    def health(self) -> list[Health]:
        return cast(list[Health], self._call("health"))

    def allow(self, seconds: float | None) -> None:
        self._call("allow", seconds)

    def expect(self, trial: Trial, count: int, begin: bool) -> None:
        self._call("expect", trial, count, begin)

    def forget(self) -> bool:
        return cast(bool, self._call("forget"))

    def new_folder(self) -> str:
        return cast(str, self._call("new_folder"))

    def lacks(self, tool: str) -> str | None:
        return cast(str | None, self._call("lacks", tool))

    def strangers(self, pids: Collection[int]) -> int:
        return cast(int, self._call("strangers", list(pids)))

    def run(
        self, trial: Trial, listener: Listener, cancel: threading.Event, open_ended: bool = False
    ) -> TrialResult:
        heard = _Keeping(listener)
        result: TrialResult = self._call("run", trial, open_ended, listener=heard, cancel=cancel)
        result.executions = heard.executions
        return result

    def try_command(self, command: Command, seconds: float, cancel: threading.Event) -> Seen:
        return cast(Seen, self._call("try_command", command, seconds, cancel=cancel))

    def rest(self) -> None:
        self._call("rest")

    def close(self) -> None:
        with suppress(OSError), _SENDING:
            self._channel.close()


class _Keeping:
    """Executions cross once, as they happen."""

    def __init__(self, listener: Listener) -> None:
        self.executions: list[Execution] = []
        self._listener = listener
        self.printed, self.learned, self.more = listener.printed, listener.learned, listener.more

    def executed(self, execution: Execution) -> None:
        self.executions.append(execution)
        self._listener.executed(execution)


class _FarSide:
    def __init__(self, channel: execnet.Channel, scratch: str) -> None:
        self._channel = channel
        self._scratch = scratch
        self._runner: Runner | None = None
        self._cancel = threading.Event()
        self._inbox: queue.Queue[bytes | None] = queue.Queue()
        channel.setcallback(self._arrived, endmarker=("end", None))

    def _arrived(self, message: tuple[str, bytes | None]) -> None:
        kind, data = message
        if kind == "call":
            self._cancel.clear()
        elif kind != "tests":
            self._cancel.set()
        if kind != "cancel":
            self._inbox.put(data)

    def _tell(self, kind: str, *content: Any) -> None:
        with suppress(OSError):  # the near side has gone, which also cancels the trial
            _send(self._channel, kind, *content)

    def attend(self) -> None:
        while (data := self._inbox.get()) is not None:
            method, args = _read(data)
            own = getattr(self, f"_{method}", None)
            try:
                self._tell("returned", (own or getattr(self._runner, method))(*args))
            except WorkerError as error:
                self._tell("failed", str(error))

    def close(self) -> None:
        if self._runner is not None:
            self._runner.close()

    def _lacking(self, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if not os.path.exists(path)]

    def _unusable(self) -> str | None:
        return unusable_reason()

    def _settle(self, origin: Origin, forks: bool) -> None:
        origin = replace(
            origin,
            directory=os.path.normpath(origin.directory),
            sys_path=(*map(os.path.normpath, origin.sys_path), *filter(None, sys.path)),
            environ=dict(os.environ),
            basetemp=self._scratch,
        )
        self._runner = Runner(origin, forks)

    def _run(self, trial: Trial, open_ended: bool) -> TrialResult:
        assert self._runner is not None
        return replace(self._runner.run(trial, self, self._cancel, open_ended), executions=[])

    def _try_command(self, command: Command, seconds: float) -> Seen:
        assert self._runner is not None
        return self._runner.try_command(command, seconds, self._cancel)

    def learned(self, secrets: Mapping[str, str]) -> None:
        self._tell("learned", secrets)

    def executed(self, execution: Execution) -> None:
        self._tell("executed", execution)

    def printed(self, stream: str, data: bytes) -> None:
        self._tell("printed", stream, data)

    def more(self) -> Sequence[Ref]:
        self._tell("more")
        if (data := self._inbox.get()) is None:
            self._inbox.put(None)
            return ()
        return cast(Sequence[Ref], _read(data))


def serve(channel: execnet.Channel) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="gpu-suite-tmp-", ignore_cleanup_errors=True) as scratch,
        closing(_FarSide(channel, scratch)) as side,
    ):
        side.attend()
