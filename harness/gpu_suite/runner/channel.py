"""Carries messages between the main process and a worker, over a socket pair.

Everything used here is bound at import, because tests patch `socket`, `json` and `os` freely.
"""

import os
from _socket import socket as raw_socket
from marshal import dumps, loads
from struct import Struct
from typing import Any

from gpu_suite.runner.messages import Message, flatten, restore

_LENGTH = Struct("<Q")
_DESCRIPTOR = Struct("i")
_CHUNK = 1 << 16
_SIMPLE = (str, int, float, bool, bytes, type(None), type(...))


class Closed(Exception):
    """The other side has gone."""


def plain(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Reduce a value to exact built-in types. What has no such form becomes its text."""
    if type(value) in _SIMPLE:
        return value
    if id(value) in within:
        return "..."
    within = (*within, id(value))
    if isinstance(value, dict):
        return {plain(key, within): plain(item, within) for key, item in value.items()}
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return kind(plain(item, within) for item in value)
    if isinstance(value, float):
        return float(value)
    try:
        return "".join(str(value))
    except Exception:
        return f"<{type(value).__name__}>"


def pack(value: Any) -> bytes:
    try:
        return dumps(value)
    except ValueError:
        return dumps(plain(value))


def unpack(data: bytes) -> Any:
    return loads(data)


class Channel:
    def __init__(self, descriptor: int, read_ahead: bool = False) -> None:
        """Reading ahead keeps a quick worker from waiting for a busy reader. It is not for a side
        that receives descriptors: the next byte may be the one that carries one."""
        self._least = _CHUNK if read_ahead else 0
        self._socket = raw_socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._pending = bytearray()

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def drained(self) -> bool:
        """Whether all that was read ahead has been taken."""
        return not self._pending

    def close(self) -> None:
        self._socket.close()

    def send(self, message: Message) -> None:
        data = pack(flatten(message))
        try:
            self._wait_at_most(None)
            self._socket.sendall(_LENGTH.pack(len(data)) + data)
        except OSError as error:
            raise Closed from error

    def receive(self, timeout: float | None = None) -> Message:
        """The next message. After a TimeoutError the call can be repeated and nothing is lost."""
        try:
            self._fill(_LENGTH.size, timeout)
            self._fill(end := _LENGTH.size + _LENGTH.unpack_from(self._pending)[0], timeout)
        except TimeoutError:
            raise
        except OSError as error:
            raise Closed from error
        message: Message = restore(loads(self._pending[_LENGTH.size : end]))
        del self._pending[:end]
        return message

    def _fill(self, size: int, timeout: float | None) -> None:
        while len(self._pending) < size:
            self._wait_at_most(timeout)
            data = self._socket.recv(max(min(size - len(self._pending), _CHUNK), self._least))
            if not data:
                raise Closed
            self._pending += data

    def _wait_at_most(self, seconds: float | None) -> None:
        if self._socket.gettimeout() != seconds:  # setting it takes a system call
            self._socket.settimeout(seconds)

    def send_descriptor(self, descriptor: int) -> None:
        from _socket import SCM_RIGHTS, SOL_SOCKET

        try:
            self._socket.sendmsg([b"."], [(SOL_SOCKET, SCM_RIGHTS, _DESCRIPTOR.pack(descriptor))])
        except OSError as error:
            raise Closed from error

    def receive_descriptor(self) -> int:
        from _socket import CMSG_SPACE

        _, extras, _, _ = self._socket.recvmsg(1, CMSG_SPACE(_DESCRIPTOR.size))
        if not extras:
            raise Closed
        return int(_DESCRIPTOR.unpack_from(extras[0][2])[0])

    def become(self, descriptor: int) -> None:
        """Talk through `descriptor` from now on, as a forked child must."""
        os.dup2(descriptor, self.fileno(), inheritable=False)
        self._socket.setblocking(True)
        os.close(descriptor)
