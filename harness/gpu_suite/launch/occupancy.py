"""How many threads fit in a block, by the rules of CUDA's ``cuda_occupancy.h``.

Imported in workers: standard library only.
"""

import re
from functools import cache

from gpu_suite.errors import BadInput

MAX_THREADS = 1024
MAX_REGISTERS = 255
WARP = 32
_REGISTER_UNIT = 256  # a warp's registers are handed out in units of this many
# A block is checked as if it had warps on all four quarters of a multiprocessor. sm_60 has two
# halves, but refuses what the rest of its family would, so the same number holds for it.
_WARP_UNIT = 4


@cache
def arch_number(arch: str) -> int:
    """Return 90 for "sm_90", "sm_90a", "compute_90", "90" or "9.0"."""
    match = re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?", arch.strip().lower())
    if not match:
        raise BadInput(f"{arch!r} is not an architecture: write it like sm_90")
    return int(match[1] + match[2])


def block_registers(arch: str) -> int:
    """The registers that one block may have."""
    number = arch_number(arch)
    return 32768 if number in (32, 53, 62) or number < 30 else 65536


def max_block(registers: int, arch: str) -> int:
    """The largest block that a kernel with so many registers a thread can launch."""
    if registers <= 0:
        return MAX_THREADS
    warps = block_registers(arch) // _round_up(registers * WARP, _REGISTER_UNIT)
    return min(MAX_THREADS, warps // _WARP_UNIT * _WARP_UNIT * WARP)


def max_registers(block: int, arch: str) -> int:
    """The most registers a thread with which a block of this size still launches."""
    warps = _round_up(_round_up(block, WARP) // WARP, _WARP_UNIT)
    a_warp = block_registers(arch) // warps // _REGISTER_UNIT * _REGISTER_UNIT
    return min(MAX_REGISTERS, a_warp // WARP)


def launch_sum(registers: int, block: int, arch: str) -> str:
    """The sum behind a refused launch, in one line."""
    fit = max_block(registers, arch)
    return f"{registers} registers \N{MULTIPLICATION SIGN} {block:,} threads; at most {fit:,} fit"


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
