"""What the environment says of the launcher, the allocation and the cores, without starting MPI."""

import os
import re
from contextlib import suppress
from pathlib import Path

from hpc_lcc.errors import InputError

SERVICE_RANKS = 2
"""The master and fusion."""

# Innermost launcher first: an mpiexec may itself have reached the node through srun.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


def whole_number(variable: str) -> int | None:
    """The value of an environment variable, if it is set to a whole number."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None


def setting(variable: str, default: int) -> int:
    """The value of one of our own variables, which must be a positive whole number."""
    if not os.environ.get(variable):
        return default
    if not (value := whole_number(variable)):
        raise InputError(f"{variable} must be a positive whole number, such as {default}")
    return value


def _launched() -> tuple[int, int] | None:
    for size_variable, rank_variable in _LAUNCHERS:
        if size := whole_number(size_variable):
            # A step of one task (`srun --pty bash`, salloc's shell) only leads into the allocation.
            if size == 1 and whole_number("SLURM_STEP_NUM_TASKS") == 1:
                return None
            return size, whole_number(rank_variable) or 0
    return None


def under_launcher() -> bool:
    """Whether mpirun or srun started this process as one of a job's ranks."""
    return _launched() is not None


def launcher_size() -> int:
    """The number of ranks that the launcher promises; 1 in a plain process."""
    return (_launched() or (1, 0))[0]


def launcher_rank() -> int:
    """This process's rank according to the launcher; 0 in a plain process."""
    return (_launched() or (1, 0))[1]


def allocated_hosts() -> int:
    """The number of nodes in the SLURM allocation; 1 outside one."""
    return whole_number("SLURM_JOB_NUM_NODES") or 1


def usable_cores() -> set[int]:
    """The cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def default_workers() -> int:
    """The launcher's or the allocation's ranks less master and fusion, or else 6 to 32, by the cores."""
    if under_launcher():
        return max(launcher_size() - SERVICE_RANKS, 1)
    tasks = whole_number("SLURM_NTASKS") or allocated_hosts()
    if tasks > SERVICE_RANKS:
        return tasks - SERVICE_RANKS
    return min(max(len(usable_cores()) - SERVICE_RANKS, 6), 32)


def unlink_shared_memory(pid: int, alone: bool = False) -> None:
    """Remove the names of files that a rank has mapped, and that MPI would leave behind.

    MPICH removes its file only in Finalize. Open MPI leaves that to mpiexec, which a rank `alone` lacks.
    """
    kinds = rb"mpich_shm_|sm_segment|vader_segment" if alone else rb"mpich_shm_"
    with suppress(OSError):
        for name in re.findall(
            rb" (/\S+/(?:%s)[^/\s]+)$" % kinds, Path(f"/proc/{pid}/maps").read_bytes(), re.M
        ):
            os.unlink(name)


def startup_seconds(ranks: int) -> int:
    """How long to wait for every rank to start. MPI itself would wait for ever."""
    return setting("HPC_LCC_STARTUP_SECONDS", 120 + ranks // 4)


def chunk_bytes() -> int:
    """The most that one MPI call carries. Byte counts from 2^31 overflow in Open MPI."""
    return min(setting("HPC_LCC_CHUNK_BYTES", 1 << 24), 1 << 30)
