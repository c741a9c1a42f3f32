"""Rounds of a plan on real MPI ranks: rank 0 is the master, 1..P are workers, and P + 1 is fusion.

The runtime knows nothing of codes. To it a share or a reply is a buffer, which the engine fills or reads.

    session, attached, remote                what callers see, under a launcher and in a plain process
    master, worker, fusion                   the three roles
    jobs, readiness, outcome, faults         the master's bookkeeping
    messages, post, doorbell, buffers, mpi   how messages travel
    environment, ranks, roster               how a rank starts and ends
    launcher, supervisor, launched, channel  ranks started from a plain process
"""

from hpc_lcc.runtime.environment import default_workers, launcher_rank, under_launcher
from hpc_lcc.runtime.faults import Fault, parse_faults
from hpc_lcc.runtime.outcome import Outcome
from hpc_lcc.runtime.session import Session, open_session

__all__ = [
    "Fault",
    "Outcome",
    "Session",
    "default_workers",
    "launcher_rank",
    "open_session",
    "parse_faults",
    "under_launcher",
]
