"""Whether a launcher such as torchrun, mpirun or srun has started several of this process."""

import os
from typing import NamedTuple

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # SLURM_NTASKS is also set for a lone batch script
)


class Rank(NamedTuple):
    number: int
    of: int
    variable: str  # that gives their number


def rank() -> Rank | None:
    for own, size in _LAUNCHERS:
        number, of = os.environ.get(own, ""), os.environ.get(size, "")
        if number.isdecimal() and of.isdecimal() and int(of) > 1:
            return Rank(int(number), int(of), size)
    return None
