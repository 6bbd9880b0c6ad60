"""Read each kernel's resources from a cubin, which is an ELF file with NVIDIA's own attributes.

A large library holds a million sections, so this unpacks the few tables that it needs in bulk:
a general ELF reader builds an object for each, and takes most of a minute.
"""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

_EM_CUDA = 190
_ET_REL = 1
_SHT_SYMTAB = 2
_STT_FUNC = 2
_STO_ENTRY = 0x10  # marks a __global__ function
_EXTENDED = 0xFFFF

# Attributes of .nv.info (by symbol), of .nv.info.NAME and of .nv.compat.
_REGISTERS, _FRAME, _STACK = 0x2F, 0x11, 0x12
_MAX_THREADS, _REQUIRED_THREADS = 0x05, 0x10
_ARCH_SPECIFIC = 0x09
_UNKNOWN = 0xFFFFFFFF  # the stack of a recursive kernel

# From sm_90 on, the linker counts the system's own shared memory into each kernel's.
_RESERVED_SHARED = 1024


class Damaged(Exception):
    """A binary is cut short or is not what it claims to be."""


class Resources(NamedTuple):
    """What one kernel was compiled to need."""

    symbol: str
    arch: str
    registers: int
    shared_bytes: int  # static, for a block
    local_bytes: int | None  # arrays, stack and spills, for a thread; None if recursive
    bound: int | None  # __launch_bounds__
    exact_block: bool  # the bound is the only block allowed, as in Triton's kernels
    linked: bool  # if not, linking may still raise the registers


class _Section(NamedTuple):
    name: int
    type: int
    offset: int
    size: int
    link: int
    info: int


def is_cubin(head: bytes) -> bool:
    return head[:4] == b"\x7fELF" and int.from_bytes(head[18:20], "little") == _EM_CUDA


def read_cubin(data: bytes, arch: str | None = None) -> list[Resources]:
    """List the kernels. A fatbin knows the architecture best, and passes it as `arch`."""
    if not is_cubin(data):
        raise Damaged("not a cubin")
    if data[4] != 2:
        raise Damaged("a 32-bit cubin, which no current driver loads")
    try:
        return list(_Cubin(data).kernels(arch))
    except (struct.error, LookupError, ValueError, OverflowError) as error:
        raise Damaged("the cubin is damaged or cut short") from error


class _Cubin:
    def __init__(self, data: bytes) -> None:
        self.data = data
        (start,) = struct.unpack_from("<Q", data, 40)
        count, names = struct.unpack_from("<HH", data, 60)
        layout = struct.Struct("<II16xQQII16x")
        first = _Section(*layout.unpack_from(data, start))  # holds what overflows the header
        table = self._slice(start, (count or first.size) * layout.size)
        self.sections = list(map(_Section._make, layout.iter_unpack(table)))
        strings = self._body(self.sections[first.link if names == _EXTENDED else names])
        self.named = {_string(strings, section.name): section for section in self.sections}

    def kernels(self, arch: str | None) -> Iterator[Resources]:
        symbols = next((s for s in self.sections if s.type == _SHT_SYMTAB), None)
        if symbols is None:
            return
        arch = arch or self._arch()
        strings = self._body(self.sections[symbols.link])
        linked = self.data[16] != _ET_REL
        reserved = _RESERVED_SHARED if linked and b".nv.reservedSmem" in strings else 0
        numbers = {}
        for attribute, value in self._attributes(b".nv.info"):
            if attribute in (_REGISTERS, _FRAME, _STACK):
                index, number = struct.unpack("<II", value)
                numbers[attribute, index] = number
        rows = struct.iter_unpack("<IBBH16x", self._body(symbols))
        for index, (name_at, info, other, home) in enumerate(rows):
            if info & 0xF != _STT_FUNC or not other & _STO_ENTRY or not home:
                continue
            name = _string(strings, name_at)
            registers = numbers.get((_REGISTERS, index))
            if registers is None:  # an old cubin
                registers = self.named[b".text." + name].info >> 24
            stack = numbers.get((_STACK, index), numbers.get((_FRAME, index), 0))
            yield Resources(
                name.decode(errors="replace"),
                arch,
                registers,
                max(0, self._size(b".nv.shared." + name) - reserved),
                None if stack == _UNKNOWN else stack + self._size(b".nv.local." + name),
                *self._bound(name),
                linked,
            )

    def _arch(self) -> str:
        (flags,) = struct.unpack_from("<I", self.data, 48)
        if self.data[8] < 8:  # the ABI's version
            number, specific = flags & 0xFF, bool(flags & 0x800)
        else:
            number = flags >> 8 & 0xFF
            specific = any(dict(self._attributes(b".nv.compat")).get(_ARCH_SPECIFIC, b"")[:1])
        if number < 10:
            raise ValueError("no architecture")
        return f"sm_{number}{'a' if specific else ''}"

    def _bound(self, name: bytes) -> tuple[int | None, bool]:
        bound = None
        for attribute, value in self._attributes(b".nv.info." + name):
            if attribute == _REQUIRED_THREADS:
                return math.prod(struct.unpack("<III", value)), True
            if attribute == _MAX_THREADS:
                bound = math.prod(struct.unpack("<III", value))
        return bound or None, False

    def _attributes(self, section: bytes) -> Iterator[tuple[int, bytes]]:
        """Each is a format, a number and two bytes: its value, or in format 4 its length."""
        body = self._body(self.named[section]) if section in self.named else b""
        at, end = 0, len(body) - 3
        while at < end:
            if body[at] == 4:
                after = at + 4 + body[at + 2] + (body[at + 3] << 8)
                yield body[at + 1], body[at + 4 : after]
            else:
                after = at + 4
                yield body[at + 1], body[at + 2 : after]
            at = after

    def _size(self, section: bytes) -> int:
        return self.named[section].size if section in self.named else 0

    def _body(self, section: _Section) -> bytes:
        return self._slice(section.offset, section.size)

    def _slice(self, start: int, size: int) -> bytes:
        if start + size > len(self.data):
            raise ValueError("past the end")
        return self.data[start : start + size]


def _string(table: bytes, start: int) -> bytes:
    return table[start : table.index(0, start)]
